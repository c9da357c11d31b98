"""Connections for one event loop.

psycopg_pool connects in background tasks, so a wrong password would surface as a timeout, and a
loop that ends without closing the pool would leave tasks behind.
"""

import asyncio
import selectors
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from fedify_netlify.backends.postgres.failures import connection_failure, unreadable_address

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# For one look, poll takes a single system call, and epoll three.
_Selector = getattr(selectors, "PollSelector", selectors.DefaultSelector)
# A database that sleeps when idle, or a NAT, may drop a connection without a word.
_LONGEST_IDLE = 60.0
_DEFAULTS: dict[str, Any] = {
    "application_name": "fedify-netlify",
    "connect_timeout": 15,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}


class Pool:
    def __init__(self, address: Callable[[], str], size: int) -> None:
        self._address = address
        self._free = asyncio.Semaphore(size)
        self._idle: list[tuple[Connection, float]] = []
        self._closed = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        async with self._free:
            connection = await self._reuse() or await self._connect()
            try:
                yield connection
            finally:
                if self._closed or connection.pgconn.transaction_status != TransactionStatus.IDLE:
                    await connection.close()
                else:
                    self._idle.append((connection, time.time()))

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop()[0].close()

    async def _reuse(self) -> Connection | None:
        while self._idle:
            connection, since = self._idle.pop()
            if time.time() - since < _LONGEST_IDLE and not _has_hung_up(connection):
                return connection
            await connection.close()
        return None

    async def _connect(self) -> Connection:
        try:
            given = conninfo_to_dict(self._address())
        except (psycopg.Error, UnicodeError):
            raise unreadable_address() from None
        try:
            connection = await psycopg.AsyncConnection.connect(
                autocommit=True,
                # A pooler in transaction mode may give each statement another session.
                prepare_threshold=None,
                cursor_factory=psycopg.AsyncRawCursor,
                **{**_DEFAULTS, **given, "client_encoding": "UTF8"},
            )
        except (psycopg.Error, UnicodeError) as error:
            raise connection_failure(error) from None
        await connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        return connection


def _has_hung_up(connection: Connection) -> bool:
    """The server says nothing to an idle connection, except goodbye."""
    with _Selector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
