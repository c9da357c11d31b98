"""The atomic store on Cloudflare D1."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from fedify_netlify.backends.cloudflare import d1_schema
from fedify_netlify.backends.cloudflare.client import (
    CloudflareClient,
    answer,
    check_id,
    outcome_unknown,
    resolve_id,
)
from fedify_netlify.backends.cloudflare.d1_sql import READ_BYTES, D1Sql, Statement, bounds
from fedify_netlify.backends.cloudflare.keys import decode_key, decode_value, encode_key, utf8_size
from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.atomic import AtomicKvStore, TextSwap, TextWrite
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import Expired, Expiry, KvEntry, KvKey, Ttls, as_key, instant_of
from fedify_netlify.core.runtime import Setting
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.errors import PayloadTooLargeError, ServiceError, StoredFormatError
from fedify_netlify.generated.clients.cloudflare_d1 import D1Api
from fedify_netlify.generated.models.cloudflare import D1Batch, D1Meta, D1Result, D1Statement
from fedify_netlify.generated.models.cloudflare_formats import D1Entry, D1Tally

MAX_SNAPSHOT_KEYS = 256
MAX_MUTATION_ENTRIES = 128
MAX_MUTATION_BYTES = 16 * 1024 * 1024
MAX_TEXT_BYTES = 1_999_000


class _Change(NamedTuple):
    key: KvKey
    expected: str | None
    new: str | None
    expiry: Expiry


class WorkersD1KvStore(AtomicKvStore):
    """Shares its tables with the WorkersD1KvStore of @fedify/cfworkers. Each call is one request.

    Unless `initialized` is set, the first call also creates the tables and checks them.
    """

    _admin = "fedify_netlify.backends.cloudflare.kv_admin:D1Admin"

    def __init__(
        self,
        database_id: Setting,
        *,
        client: CloudflareClient | None = None,
        table_name: str = "fedify_kv",
        initialized: bool = False,
        ttls: Ttls | None = None,
    ) -> None:
        check_id(database_id, "database_id")
        d1_schema.check_table_name(table_name)
        self.client = client or CloudflareClient()
        super().__init__(ttls=ttls, runtime=self.client.runtime)
        self.table_name = table_name
        self._database_id = database_id
        self._sql = D1Sql(table_name)
        self._initialized = initialized
        self._initializing = PerLoop(asyncio.Lock)

    def __repr__(self) -> str:
        return f"<WorkersD1KvStore {self.table_name!r}>"

    def check_key(self, key: Sequence[str]) -> KvKey:
        key = as_key(key)
        _limit(utf8_size(encode_key(key)), MAX_TEXT_BYTES, "bytes in an encoded key")
        return key

    async def initialize(self) -> None:
        """Creates the tables and the index if they are missing, and checks them."""
        async with self._initializing.get():
            if self._initialized:
                return
            table = self.table_name
            statements = [*d1_schema.creation(table), *d1_schema.inspection(table)]
            *_, indexed, guard = await self._query([Statement(sql) for sql in statements])
            d1_schema.check_schema(table, _rows(indexed), _rows(guard))
            self._initialized = True

    async def count_expired(self, prefix: Sequence[str] = ()) -> Expired:
        """The rows that are hidden but not yet removed, and the size of their values."""
        return await self._tally(self._sql.count_expired(*_bounds(prefix)), write=False)

    async def purge_expired(self, prefix: Sequence[str] = ()) -> Expired:
        """Removes up to 1,000 expired rows. It is safe while others write."""
        return await self._tally(self._sql.purge_expired(*_bounds(prefix)), write=True)

    async def aclose(self) -> None:
        await self.client.aclose()

    async def _get(self, key: KvKey) -> KvEntry | None:
        rows = await self._select(self._sql.get(encode_key(key)))
        return _entry(key, rows[0]) if rows else None

    async def _get_many(self, keys: Sequence[KvKey]) -> Sequence[KvEntry | None]:
        _limit(len(keys), MAX_SNAPSHOT_KEYS, "keys in one get_many")
        names = [encode_key(key) for key in keys]
        rows = {row.key: row for row in await self._select(self._sql.snapshot(_array(names)))}
        if any(row.value is None for row in rows.values()):
            raise PayloadTooLargeError(
                f"These entries take more than the {READ_BYTES:,} bytes that one get_many may "
                "read from D1. Ask for fewer keys."
            )
        return [
            _entry(key, rows[name]) if name in rows else None
            for key, name in zip(keys, names, strict=True)
        ]

    async def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        after, before = _bounds(prefix)
        while rows := await self._select(self._sql.page(after, before)):
            for row in rows:
                if key := decode_key(row.key):
                    yield _entry(key, row)
            if rows[-1].found == len(rows):
                return
            after = rows[-1].key

    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None:
        await self._mutate([_Change(key, None, text, expiry)], compare=False)

    async def _set_many(self, writes: Sequence[TextWrite]) -> None:
        await self._mutate([_Change(w.key, None, w.text, w.ttl) for w in writes], compare=False)

    async def _cas(self, key: KvKey, expected: str | None, new: str | None, expiry: Expiry) -> bool:
        return await self._mutate([_Change(key, expected, new, expiry)], compare=True)

    async def _cas_many(self, swaps: Sequence[TextSwap]) -> bool:
        return await self._mutate([_Change(*swap) for swap in swaps], compare=True)

    async def _delete(self, key: KvKey) -> None:
        await self._run([self._sql.delete(encode_key(key))], write=True)

    async def _delete_many(self, keys: Sequence[KvKey]) -> None:
        _limit(len(keys), MAX_MUTATION_ENTRIES, "keys in one delete_many")
        names = _array([encode_key(key) for key in keys])
        await self._run([self._sql.delete_many(names)], write=True)

    async def _mutate(self, changes: Sequence[_Change], *, compare: bool) -> bool:
        _limit(len(changes), MAX_MUTATION_ENTRIES, "entries in one write")
        expectations, writes, total = [], [], 0
        for key, expected, new, expiry in changes:
            name = encode_key(key)
            key_size, expected_size, new_size = (utf8_size(t or "") for t in (name, expected, new))
            _limit(key_size + new_size, MAX_TEXT_BYTES, "bytes in a key with its value")
            _limit(expected_size, MAX_TEXT_BYTES, "bytes in an expected value")
            total += key_size + expected_size + new_size
            if compare:
                expectations.append(self._sql.expect(name, expected))
            writes.append(self._sql.write(name, new, expiry))
        _limit(total, MAX_MUTATION_BYTES, "bytes in one write")
        results = await self._run(self._sql.guarded(expectations + writes), write=True)
        outcome = [given(result.meta, D1Meta()).changes for result in results[-2:]]
        if outcome == [1, 0] or (compare and outcome == [0, 1]):
            return outcome == [1, 0]
        raise outcome_unknown(f"{self.table_name}_atomic was changed by something else")

    async def _select(self, statement: Statement) -> list[D1Entry]:
        (result,) = await self._run([statement], write=False)
        return [read_stored(D1Entry, row, f"A row of {self.table_name}") for row in _rows(result)]

    async def _tally(self, statement: Statement, *, write: bool) -> Expired:
        (result,) = await self._run([statement], write=write)
        parts = [read_stored(D1Tally, row, "A count of expired rows") for row in _rows(result)]
        return Expired(sum(part.rows for part in parts), sum(part.size for part in parts))

    async def _run(self, statements: list[Statement], *, write: bool) -> list[D1Result]:
        if write:
            self._check_writable()
        if not self._initialized:
            await self.initialize()
        return await self._query(statements, write=write)

    async def _query(self, statements: list[Statement], *, write: bool = False) -> list[D1Result]:
        api = D1Api(self.client.send_once if write else self.client.send_repeatable)
        batch = [D1Statement.model_construct(sql=s.sql, params=[*s.params]) for s in statements]
        try:
            reply = await api.query(
                account_id=self.client.account_id,
                database_id=resolve_id(self._database_id, "database_id"),
                body=D1Batch.model_construct(batch=batch),
            )
            results = answer(reply).result
            if len(results) != len(batch) or any(r.success is False for r in results):
                raise StoredFormatError("D1 did not report success for each statement.")
        except StoredFormatError as error:
            raise (outcome_unknown(str(error)) if write else error) from None
        except ServiceError as error:
            if remedy := self._remedy(str(error)):
                raise ServiceError(f"{error} {remedy}", status=error.status) from None
            raise
        return results

    def _remedy(self, failure: str) -> str | None:
        guard = f"{self.table_name}_atomic"
        if "no such table" in failure:
            return "Apply the exported migration, or leave `initialized` off."
        if f"{guard}.singleton" in failure:
            return (
                f"{guard} holds a row, so an earlier batch did not run as one transaction. Check "
                f"the entries that it wrote, run DELETE FROM {guard}, and use the proxy Worker."
            )
        if "no such column" in failure or "has no column" in failure:
            return f"{self.table_name} is not a Fedify table: choose another table name."
        return None


def _rows(result: D1Result) -> d1_schema.Rows:
    return given(result.results, None) or []


def _entry(key: KvKey, row: D1Entry) -> KvEntry:
    expires_at = None if row.expires is None else instant_of(row.expires)
    return KvEntry(key, decode_value(key, row.value or ""), expires_at)


def _bounds(prefix: Sequence[str]) -> tuple[str, str]:
    after, before = bounds(as_key(prefix, empty=True))
    _limit(utf8_size(after), MAX_TEXT_BYTES, "bytes in an encoded prefix")
    return after, before


def _array(names: list[str]) -> str:
    _limit(sum(map(utf8_size, names)), MAX_TEXT_BYTES, "bytes in one call's encoded keys")
    text = stringify([*dict.fromkeys(names)])
    _limit(utf8_size(text), MAX_TEXT_BYTES, "bytes in one call's keys, as a JSON array")
    return text


def _limit(amount: int, most: int, what: str) -> None:
    if amount > most:
        raise PayloadTooLargeError(
            f"D1 allows {most:,} {what}, and this has {amount:,}. Nothing was sent."
        )
