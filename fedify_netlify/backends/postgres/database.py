"""Runs statements on one table: its set-up, retries, and what a lost connection means."""

import enum
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import errors

from fedify_netlify.backends.postgres.failures import missing_table, statement_failure
from fedify_netlify.backends.postgres.pool import Connection, Pool
from fedify_netlify.backends.postgres.statements import Statements
from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import OutcomeUnknownError, ServiceError
from fedify_netlify.text.logs import get_logger

logger = get_logger()

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

_MAX_TRIES = 5
_ROLLED_BACK = (errors.DeadlockDetected, errors.SerializationFailure)
_CREATED_BY_A_RIVAL = (errors.UniqueViolation, errors.DuplicateObject, errors.DuplicateTable)


class Table(NamedTuple):
    qualified_name: str
    logged: bool
    inherited: bool
    owned: bool


class _Repeat(enum.Enum):
    """What may follow a lost connection."""

    READ = enum.auto()
    WRITE = enum.auto()
    NEVER = enum.auto()


class Database:
    def __init__(
        self,
        address: Callable[[], str],
        sql: Statements,
        runtime: Runtime,
        *,
        initialized: bool,
        unlogged: bool,
        max_connections: int,
        check_writable: Callable[[], None],
    ) -> None:
        self._check_writable = check_writable
        self._table: Table | None = None
        self._is_set_up = False
        self._sql = sql
        self._runtime = runtime
        self._initialized = initialized
        self._unlogged = unlogged
        self._pools = PerLoop(lambda: Pool(address, max_connections))

    async def ready(self, *, look_again: bool = False) -> Table:
        """The table, set up for writing."""
        self._check_writable()
        if self._table is None or not self._is_set_up or look_again:
            self._table = await self._run(self._set_up, _Repeat.READ)
            self._is_set_up = True
        return self._table

    async def look(self) -> Table | None:
        """The table as it is, or None if the first write has yet to create it."""
        if self._table is None:
            found = await self._run(self._describe, _Repeat.READ)
            if found is None and self._initialized:
                raise missing_table(self._sql.table)
            # A write may have set the table up meanwhile.
            self._table = self._table or found
        return self._table

    async def will_be_logged(self) -> bool:
        """What `ready` would find, without its changes."""
        table = await self.look()
        if table is None:
            return not self._unlogged
        may_alter = table.owned and not (self._is_set_up or self._initialized)
        return not self._unlogged and (table.logged or may_alter)

    async def read(self, statement: str, *parameters: object) -> Rows:
        """Changes nothing: a table that is missing has no rows."""
        if await self.look() is None:
            return []
        return await self._run(lambda c: _fetch(c, statement, parameters), _Repeat.READ)

    async def write(
        self, statement: str, *parameters: object, conditional: bool = False, lock: bool = False
    ) -> Rows:
        """With `lock`, other writers wait meanwhile, even for keys that do not exist yet."""

        async def work(connection: Connection) -> Rows:
            if not lock:
                return await _fetch(connection, statement, parameters)
            async with connection.transaction():
                await _fetch(connection, self._sql.lock_table)
                return await _fetch(connection, statement, parameters)

        await self.ready()
        return await self._run(work, _Repeat.NEVER if conditional else _Repeat.WRITE)

    async def rehearse(self, statement: str, *parameters: object) -> None:
        """Raises what the statement would, and changes nothing."""

        async def work(connection: Connection) -> None:
            async with connection.transaction(force_rollback=True):
                if table is None:
                    await self._create(connection)
                await _fetch(connection, statement, parameters)

        table = await self.look()
        await self._run(work, _Repeat.READ)

    async def drop(self) -> None:
        self._check_writable()
        await self._run(lambda c: _fetch(c, self._sql.drop_table), _Repeat.WRITE)
        self._table, self._is_set_up, self._initialized = None, False, False

    async def aclose(self) -> None:
        if pool := self._pools.pop():
            await pool.aclose()

    async def _run(self, work: Callable[[Connection], Awaitable[T]], repeat: _Repeat) -> T:
        lost = False
        for failures in range(_MAX_TRIES):
            if failures:
                await self._runtime.back_off(failures, first=0.05, longest=1)
            try:
                async with self._pools.get().connection() as connection:
                    try:
                        return await work(connection)
                    except psycopg.Error as error:
                        if connection.closed:
                            lost = True
                        elif not isinstance(error, _ROLLED_BACK) or failures == _MAX_TRIES - 1:
                            raise statement_failure(error, self._sql.table) from None
            except ServiceError as error:
                if lost and repeat is _Repeat.WRITE:
                    raise self._in_doubt() from error
                raise
            if lost and repeat is _Repeat.NEVER:
                break
        if repeat is _Repeat.READ:
            raise ServiceError("The connection to PostgreSQL kept breaking. Try again later.")
        raise self._in_doubt()

    def _in_doubt(self) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"It is unknown whether a write to {self._sql.table} was applied: the connection to "
            "PostgreSQL was lost before its answer. Read the entry before you try again."
        )

    async def _set_up(self, connection: Connection) -> Table:
        """A table that is in order needs no DDL, so a read-only user can open it."""
        table = await self._describe(connection)
        if table is None and not self._initialized:
            try:
                await self._create(connection)
            except _CREATED_BY_A_RIVAL:
                logger.debug("A writer that takes no lock has created %s.", self._sql.table)
            table = await self._describe(connection)
        if table is None:
            raise missing_table(self._sql.table)
        if table.logged or self._unlogged or self._initialized:
            return table
        try:
            await _fetch(connection, self._sql.set_logged)
        except (errors.InsufficientPrivilege, errors.ReadOnlySqlTransaction):
            logger.warning("%s is unlogged, and this user cannot change that.", self._sql.table)
        return await self._describe(connection) or table

    async def _create(self, connection: Connection) -> None:
        async with connection.transaction():
            await _fetch(connection, self._sql.lock_set_up)
            if await self._describe(connection):
                return
            await _fetch(connection, self._sql.create_table(unlogged=self._unlogged))
            if table := await self._describe(connection):
                await _fetch(connection, self._sql.create_index(table.qualified_name))

    async def _describe(self, connection: Connection) -> Table | None:
        rows = await _fetch(connection, self._sql.describe, [self._sql.table])
        return Table(*rows[0]) if rows else None


async def _fetch(connection: Connection, statement: str, parameters: Sequence[object] = ()) -> Rows:
    cursor = await connection.execute(statement, parameters or None, binary=bool(parameters))
    return [] if cursor.rownumber is None else await cursor.fetchall()
