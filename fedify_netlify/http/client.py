"""Sends requests to a back end, many at once."""

import asyncio
import os
import sys
from collections.abc import Mapping
from urllib.parse import urlencode

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.calls import HttpCall
from fedify_netlify.http.messages import Response
from fedify_netlify.http.outgoing import Origin, Outgoing, TakesOutgoing, fits_a_header, split_url

MAX_CONNECTIONS = 64
# httpx sends what is larger: only it can tell a slow upload from one that has stalled.
_LARGEST_DIRECT_BODY = 262_144


class Http:
    """Follows no redirect and keeps no cookie.

    If it `streams`, the body of a 200 may go on as `stream`, which the caller reads and closes.
    """

    def __init__(self, runtime: Runtime, *, timeout: float = 30, streams: bool = False) -> None:
        self._streams = streams
        self._runtime = runtime
        self._timeout = timeout
        self._connections = PerLoop(_Connections)

    async def call(self, base_url: str, call: HttpCall, headers: Mapping[str, str]) -> Response:
        """Sends an operation of a generated client."""
        headers = {**call.headers, **headers}
        content = call.content
        if call.json is not None:
            headers["content-type"] = "application/json"
            content = stringify(call.json).encode()
        origin, base = split_url(base_url)
        target = _with_query(base.rstrip("/") + call.path, call.query)
        return await self._send(call.method, origin, target, headers, content)

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        content: bytes | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Response:
        """Returns the answer, whatever its status."""
        origin, target = split_url(url)
        return await self._send(method, origin, _with_query(target, query), headers, content)

    async def aclose(self) -> None:
        if connections := self._connections.pop():
            await connections.aclose()

    async def _send(
        self,
        method: str,
        origin: Origin,
        target: str,
        headers: Mapping[str, str],
        content: bytes | None,
    ) -> Response:
        if not all(map(fits_a_header, headers.values())):
            # The HTTP library's own error would quote the value, which may be a token.
            raise ServiceError("A credential holds a line break or other stray text. Set it again.")
        headers = {"user-agent": "fedify-netlify", **headers}
        outgoing = Outgoing(method, origin, target, headers, content, self._timeout)
        given = self._runtime.transport
        if isinstance(given, TakesOutgoing):
            return await given.send(outgoing)
        if not given and not self._streams:
            return await self._connections.get().send(outgoing)
        from fedify_netlify.http.through_httpx import HttpxTransport, transport_to

        if given:
            return await HttpxTransport(given).send(outgoing)
        return await HttpxTransport(transport_to(origin)).stream(outgoing)


def _with_query(path: str, query: Mapping[str, str] | None) -> str:
    return f"{path}?{urlencode(query)}" if query else path


class _Connections:
    """A transport for each connection, since one of httpx's slows down as its pool grows."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: dict[tuple[Origin, bool], list[TakesOutgoing]] = {}
        self._closed = False

    async def send(self, outgoing: Outgoing) -> Response:
        needs_httpx = len(outgoing.content or b"") > _LARGEST_DIRECT_BODY or _is_httpx_mocked()
        async with self._free:
            idle = self._idle.setdefault((outgoing.origin, needs_httpx), [])
            connection = idle.pop() if idle else _connection_to(outgoing.origin, needs_httpx)
            response = None
            try:
                response = await connection.send(outgoing)
                return response
            finally:
                # A cancelled request can leave its connection busy for ever.
                if self._closed or response is None:
                    await connection.aclose()
                else:
                    idle.append(connection)

    async def aclose(self) -> None:
        self._closed = True
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()


def _connection_to(origin: Origin, needs_httpx: bool) -> TakesOutgoing:
    """Each is imported when first needed, since that is much of a function's start."""
    if needs_httpx or _may_have_a_proxy():
        from fedify_netlify.http.through_httpx import HttpxTransport, proxy_for, transport_to

        if needs_httpx or proxy_for(origin):
            return HttpxTransport(transport_to(origin))
    from fedify_netlify.http.direct import DirectTransport

    return DirectTransport()


def _may_have_a_proxy() -> bool:
    """Other systems also keep one in their own settings."""
    return sys.platform != "linux" or any(name.lower().endswith("_proxy") for name in os.environ)


def _is_httpx_mocked() -> bool:
    """respx, pytest-httpx and their kind replace one method. Their tests must reach no back end."""
    for library, name in (("httpcore", "AsyncConnectionPool"), ("httpx", "AsyncHTTPTransport")):
        if sender := getattr(sys.modules.get(library), name, None):
            defined_in = getattr(sender.handle_async_request, "__globals__", {}).get("__name__", "")
            if not defined_in.startswith(f"{library}."):
                return True
    return False
