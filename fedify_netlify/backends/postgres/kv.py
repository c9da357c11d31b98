"""The store's operations, each as one statement."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from fedify_netlify.backends.postgres import rows
from fedify_netlify.backends.postgres.rows import array_literal, expiry_parameters
from fedify_netlify.backends.postgres.statements import PAGE_ROWS, PURGE_ROWS, Statements
from fedify_netlify.concurrency.loops import PerLoop, detach
from fedify_netlify.core.addresses import outside_hosts
from fedify_netlify.core.atomic import AtomicKvStore, TextSwap, TextWrite
from fedify_netlify.core.kv import (
    SHARED_ORDERING_PREFIX,
    Expired,
    Expiry,
    KvEntry,
    KvKey,
    Ttls,
    as_key,
    starts_with,
    value_text,
)
from fedify_netlify.core.runtime import (
    LIVE_DATABASES_VARIABLE,
    LOCAL_URL_VARIABLE,
    Runtime,
    Setting,
    resolve,
)
from fedify_netlify.errors import ConfigError, FedifyNetlifyError, MissingCredentialsError
from fedify_netlify.ordering.ledger import PARKED_PREFIX, RECORD_PREFIX
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_ORDERING_PREFIXES = (SHARED_ORDERING_PREFIX, RECORD_PREFIX, PARKED_PREFIX)
_PURGE_EVERY = 60.0
# Up to here a key fits the index uncompressed, with 8 bytes of overhead for each part.
_SURELY_SHORT_KEY = 2600


class PostgresKvStore(AtomicKvStore):
    """Shares its rows with the TypeScript class of the same name.

    `url` is a connection string, or a function that gives one; by default, NETLIFY_DB_URL. The
    table is set up at the first write, unless `initialized` says that it exists. Expiry goes by the
    server's clock.
    """

    _admin = "fedify_netlify.backends.postgres.kv_admin:PostgresAdmin"

    def __init__(
        self,
        url: Setting | None = None,
        *,
        table_name: str = "fedify_kv_v2",
        initialized: bool = False,
        unlogged: bool = False,
        max_connections: int = 10,
        ttls: Ttls | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(ttls=ttls, runtime=runtime)
        if not (url is None or isinstance(url, str) or callable(url)):
            raise TypeError("url is a connection string, or a function that returns one.")
        if not isinstance(max_connections, int) or max_connections < 1:
            raise ValueError("max_connections is an integer from 1.")
        try:
            from fedify_netlify.backends.postgres.database import Database
        except ImportError as error:
            raise ConfigError(
                "A PostgreSQL store needs psycopg. Install it with: "
                "pip install 'fedify-netlify[postgres]'"
            ) from error
        self.table_name = table_name
        self.crash_safe = not unlogged
        self._url = url
        self._unlogged = unlogged
        self._sql = Statements(table_name)
        self._database = Database(
            self._address,
            self._sql,
            self._runtime,
            initialized=initialized,
            unlogged=unlogged,
            max_connections=max_connections,
            check_writable=self._check_writable,
        )
        self._next_purge = 0.0
        self._purges: PerLoop[set[asyncio.Task[None]]] = PerLoop(set)

    def __repr__(self) -> str:
        return f"<PostgresKvStore {self.table_name!r}>"

    async def initialize(self) -> None:
        """Sets the table up now, not at the first write, and brings `crash_safe` up to date."""
        table = await self._database.ready(look_again=True)
        self.crash_safe = table.logged and not self._unlogged

    async def drop(self) -> None:
        """Removes the table with every entry. A later write sets it up again."""
        await self._finish_purges()
        await self._database.drop()

    def check_key(self, key: Sequence[str]) -> KvKey:
        return rows.check_parts(as_key(key))

    async def check_entry(self, entry: KvEntry) -> None:
        """Raises ValueError if the table cannot hold the entry. Nothing is written."""
        key = self.check_key(entry.key)
        rows.check_text(value_text(entry.value))
        if _is_ordering(key) and not await self._database.will_be_logged():
            raise self._unfit_for_ordering()
        # Only the server knows how well a long key compresses.
        if sum(len(part.encode()) + 8 for part in key) > _SURELY_SHORT_KEY:
            await self._database.rehearse(self._sql.set, array_literal(key), "null", None, None)

    async def count_expired(self, prefix: Sequence[str] = ()) -> Expired:
        """The rows that are hidden but not yet removed, and the stored size of their values."""
        found = await self._database.read(self._sql.count_expired, _prefix(prefix))
        return Expired(*found[0]) if found else Expired(0, 0)

    async def purge_expired(self, prefix: Sequence[str] = ()) -> Expired:
        """Removes up to 1,000 expired rows. It is safe while others write."""
        return Expired(*(await self._database.write(self._sql.purge, _prefix(prefix)))[0])

    async def aclose(self) -> None:
        await self._finish_purges()
        await self._database.aclose()

    async def _finish_purges(self) -> None:
        if purges := self._purges.pop():
            await asyncio.wait(purges)

    async def _get(self, key: KvKey) -> KvEntry | None:
        found = await self._database.read(self._sql.get, array_literal(key))
        return rows.entry_of(key, *found[0]) if found else None

    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None:
        row = (array_literal(key), rows.check_text(text), *expiry_parameters(expiry))
        await self._admit([key])
        await self._database.write(self._sql.set, *row)
        self._purge_if_due()

    async def _delete(self, key: KvKey) -> None:
        await self._database.write(self._sql.delete, array_literal(key))

    async def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        after: KvKey = ()
        more = rows.is_storable_key(prefix)
        while more:
            page = await self._database.read(self._sql.page, _prefix(prefix), array_literal(after))
            more = False
            for key, text, expires_ms, found in page:
                after, more = tuple(key), found == PAGE_ROWS or found > len(page)
                yield rows.entry_of(after, text, expires_ms)

    async def _cas(self, key: KvKey, expected: str | None, new: str | None, expiry: Expiry) -> bool:
        name = array_literal(key)
        row = () if new is None else (name, rows.check_text(new), *expiry_parameters(expiry))
        if not _can_match(expected):
            return False
        if new is None and expected is None:
            return not await self._database.read(self._sql.get, name)
        write = self._database.write
        if new is None:
            return bool(await write(self._sql.delete_if, name, expected, conditional=True))
        await self._admit([key])
        if expected is None:
            changed = await write(self._sql.create, *row, conditional=True)
        else:
            changed = await write(self._sql.swap, *row, expected, conditional=True)
        self._purge_if_due()
        return bool(changed)

    async def _get_many(self, keys: Sequence[KvKey]) -> Sequence[KvEntry | None]:
        table = await self._database.look()
        if table is None:
            return [None] * len(keys)
        if table.inherited:
            raise self._unfit_for_batches()
        found = await self._database.read(self._sql.get_many, [array_literal(k) for k in keys])
        return [
            None if text is None else rows.entry_of(key, text, expires_ms)
            for key, (text, expires_ms) in zip(keys, found, strict=True)
        ]

    async def _set_many(self, writes: Sequence[TextWrite]) -> None:
        columns = (
            [array_literal(write.key) for write in writes],
            [rows.check_text(write.text) for write in writes],
            [expiry_parameters(write.ttl)[0] for write in writes],
        )
        await self._admit_batch([write.key for write in writes])
        await self._database.write(self._sql.set_many, *columns)
        self._purge_if_due()

    async def _delete_many(self, keys: Sequence[KvKey]) -> None:
        await self._admit_batch([])
        names = [array_literal(key) for key in keys]
        await self._database.write(self._sql.delete_many, names, lock=len(keys) > 1)

    async def _cas_many(self, swaps: Sequence[TextSwap]) -> bool:
        columns = (
            [array_literal(swap.key) for swap in swaps],
            [swap.expected for swap in swaps],
            [swap.new and rows.check_text(swap.new) for swap in swaps],
            [expiry_parameters(swap.ttl)[0] for swap in swaps],
        )
        if not all(_can_match(swap.expected) for swap in swaps):
            return False
        await self._admit_batch([swap.key for swap in swaps if swap.new is not None])
        found = await self._database.write(
            self._sql.cas_many, *columns, conditional=True, lock=True
        )
        self._purge_if_due()
        return bool(found[0][0])

    async def _admit(self, written: Sequence[KvKey]) -> None:
        """Keeps ordering out of a table that a crash empties. Reading it out stays possible."""
        self.crash_safe = (await self._database.ready()).logged and not self._unlogged
        if self.crash_safe or not any(map(_is_ordering, written)):
            return
        await self.initialize()
        if not self.crash_safe:
            raise self._unfit_for_ordering()

    async def _admit_batch(self, written: Sequence[KvKey]) -> None:
        if (await self._database.ready()).inherited:
            raise self._unfit_for_batches()
        await self._admit(written)

    def _unfit_for_ordering(self) -> ConfigError:
        return ConfigError(
            f"Ordering cannot use the unlogged table {self._sql.table}: a crash of PostgreSQL "
            "empties it, and waiting messages would be lost. Leave out `unlogged` and run "
            f"`{self._sql.set_logged}`, or give ordering another store."
        )

    def _unfit_for_batches(self) -> ConfigError:
        return ConfigError(
            f"Other tables inherit from {self._sql.table}, so a key may stand in it twice and "
            "a batch cannot be atomic. Use a plain or partitioned table."
        )

    def _address(self) -> str:
        address, environ = self._given_address(), self._runtime.environ
        if environ.get(LOCAL_URL_VARIABLE):
            live = outside_hosts(environ.get("NETLIFY_DB_URL", ""))
            if outside_hosts(address) & {*live, *environ.get(LIVE_DATABASES_VARIABLE, "").split()}:
                raise MissingCredentialsError(
                    "The PostgreSQL store's address is a real site's, which local work never "
                    "reaches. Give it a database on this machine."
                )
        return address

    def _given_address(self) -> str:
        if self._url is None:
            return self._runtime.require(
                "NETLIFY_DB_URL", "it is the PostgreSQL store's address, unless `url` gives one"
            )
        # libpq would take an empty address to mean a server on this machine.
        if address := (resolve(self._url) or "").strip():
            return address
        raise MissingCredentialsError("The PostgreSQL store's `url` is empty. Give its address.")

    def _purge_if_due(self) -> None:
        now = self._runtime.clock.now()
        if now >= self._next_purge:
            self._next_purge = now + _PURGE_EVERY
            running = self._purges.get()
            if not running:
                running.add(task := detach(self._purge()))
                # A cancelled task's traceback would keep its loop's connections open.
                task.add_done_callback(running.discard)

    async def _purge(self) -> None:
        try:
            if (await self.purge_expired()).rows == PURGE_ROWS:
                self._next_purge = self._runtime.clock.now() + 1
        except FedifyNetlifyError as error:
            logger.warning("Expired rows were not removed: %s", error)


def _prefix(prefix: Sequence[str]) -> str:
    return array_literal(rows.check_parts(as_key(prefix, empty=True)))


def _can_match(expected: str | None) -> bool:
    return expected is None or rows.is_storable_text(expected)


def _is_ordering(key: KvKey) -> bool:
    return any(starts_with(key, prefix) for prefix in _ORDERING_PREFIXES)
