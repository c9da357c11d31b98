"""The default resolver and transport. A connection goes only to an address that was checked."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.http.addresses import Target, parse_target
from fedify_netlify.http.connection import Connection, HungUpError
from fedify_netlify.http.messages import PinnedRequest, Response
from fedify_netlify.http.tls import ssl_context

_MAX_IDLE_CONNECTIONS = 128
# Shorter than the five seconds after which many servers hang up.
_KEEP_ALIVE_SECONDS = 4


async def resolve(host: str) -> Sequence[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


class PinnedTransport:
    """Keeps connections alive, and uses no proxy: a proxy would resolve the name again."""

    def __init__(self) -> None:
        self._idle = PerLoop(_IdleConnections)

    async def __call__(self, request: PinnedRequest) -> Response:
        target = parse_target(request.url)
        if connection := self._idle.get().take(target.origin, request.addresses):
            # The server may have hung up just now. A new connection tells.
            with suppress(HungUpError):
                return await self._send(connection, target, request)
        return await self._send(await _connect(target, request), target, request)

    async def aclose(self) -> None:
        if idle := self._idle.pop():
            idle.close()
            # The loop releases the sockets on its next turn.
            await asyncio.sleep(0)

    async def _send(
        self, connection: Connection, target: Target, request: PinnedRequest
    ) -> Response:
        try:
            return await connection.send(target.path + target.query, request)
        finally:
            if connection.is_open():
                self._idle.get().keep(target.origin, connection)


async def _connect(target: Target, request: PinnedRequest) -> Connection:
    """To the given addresses, so that a second DNS answer cannot differ from the first."""
    *others, last = request.addresses or [target.host]
    for address in others:
        # Each gets a share of the time, so that a dead IPv6 route leaves some for IPv4.
        with suppress(OSError):
            async with asyncio.timeout(request.timeout / (len(others) + 2)):
                return await _open(target, address)
    return await _open(target, last)


async def _open(target: Target, address: str) -> Connection:
    secure = target.scheme == "https"
    _, connection = await asyncio.get_running_loop().create_connection(
        lambda: Connection(address),
        address,
        target.port,
        ssl=ssl_context() if secure else None,
        server_hostname=target.host.rstrip(".") if secure else None,
    )
    return connection


class _IdleConnections:
    def __init__(self) -> None:
        self._by_origin: dict[str, dict[Connection, asyncio.TimerHandle]] = {}
        self._count = 0

    def keep(self, origin: str, connection: Connection) -> None:
        if self._count == _MAX_IDLE_CONNECTIONS:
            connection.close()
            return
        loop = asyncio.get_running_loop()
        expiry = loop.call_later(_KEEP_ALIVE_SECONDS, self._discard, origin, connection)
        self._by_origin.setdefault(origin, {})[connection] = expiry
        self._count += 1

    def take(self, origin: str, addresses: Sequence[str]) -> Connection | None:
        for connection in reversed(self._by_origin.get(origin, {})):
            if connection.is_open() and (not addresses or connection.address in addresses):
                self._remove(origin, connection)
                return connection
        return None

    def close(self) -> None:
        for origin, connections in list(self._by_origin.items()):
            for connection in list(connections):
                self._discard(origin, connection)

    def _discard(self, origin: str, connection: Connection) -> None:
        self._remove(origin, connection)
        connection.close()

    def _remove(self, origin: str, connection: Connection) -> None:
        self._by_origin[origin].pop(connection).cancel()
        self._count -= 1
        if not self._by_origin[origin]:
            del self._by_origin[origin]
