"""Sends requests to a back end, many at once.

httpx is imported at the first request: a function whose task makes none starts sooner.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlencode

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.calls import Call
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.outgoing import Outgoing, TakesOutgoing

if TYPE_CHECKING:
    import httpx

MAX_CONNECTIONS = 64
_sending = ContextVar("sending", default=False)


class Http:
    """Follows no redirect and keeps no cookie."""

    def __init__(self, runtime: Runtime, *, timeout: float = 30) -> None:
        self._runtime = runtime
        self._timeout = dict.fromkeys(("read", "write", "pool"), timeout) | {
            "connect": min(timeout, 10)
        }
        self._lanes = PerLoop(_Lanes)

    async def call(self, base_url: str, call: Call, headers: Mapping[str, str]) -> httpx.Response:
        """Sends an operation of a generated client."""
        headers = {**call.headers, **headers}
        content = call.content
        if call.json is not None:
            headers["content-type"] = "application/json"
            content = stringify(call.json).encode()
        base = _parsed_base(base_url)
        path = base.raw_path.rstrip(b"/") + call.path.encode()
        return await self._send(call.method, base, _with_query(path, call.query), headers, content)

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        content: bytes | None = None,
        query: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """Returns the answer, whatever its status, with the body read to its end."""
        parsed = _parsed(url)
        target = _with_query(parsed.raw_path, query)
        return await self._send(method, parsed, target, headers, content)

    async def aclose(self) -> None:
        if lanes := self._lanes.pop():
            await lanes.aclose()

    async def _send(
        self,
        method: str,
        origin: httpx.URL,
        target: bytes,
        headers: Mapping[str, str],
        content: bytes | None,
    ) -> httpx.Response:
        import httpx

        if not all(map(fits_a_header, headers.values())):
            # The HTTP library's own error would quote the value, which may be a token.
            raise ServiceError("A credential holds a line break or other stray text. Set it again.")
        headers = {"user-agent": "fedify-netlify", **headers}
        outgoing = Outgoing(method, origin, target, headers, content, self._timeout)
        try:
            if isinstance(transport := self._runtime.transport, TakesOutgoing):
                return await transport.send(outgoing)
            if transport:
                response = await transport.handle_async_request(outgoing.for_httpx())
                await response.aread()
                return response
            return await self._lanes.get().send(outgoing)
        except (httpx.RequestError, ssl.SSLError) as error:
            unconnected = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
            never_sent = (*unconnected, httpx.ProxyError, httpx.UnsupportedProtocol)
            raise NoResponseError(
                f"no answer from {origin.host}: {str(error) or type(error).__name__}",
                maybe_received=not isinstance(error, never_sent),
            ) from None


def _parsed(url: str) -> httpx.URL:
    import httpx

    try:
        return httpx.URL(url)
    except httpx.InvalidURL as error:
        raise ServiceError(f"An address is not a valid URL: {error}") from None


_parsed_base = lru_cache(maxsize=16)(_parsed)


def _with_query(path: bytes, query: Mapping[str, str] | None) -> bytes:
    return b"%s?%s" % (path, urlencode(query).encode()) if query else path


class _Lane(Protocol):
    async def send(self, outgoing: Outgoing) -> httpx.Response: ...

    async def aclose(self) -> None: ...


class _Lanes:
    """Many pools of one connection each: a pool of httpcore's slows down as it grows."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: dict[bytes, list[_Lane]] = {}
        self._closed = False

    async def send(self, outgoing: Outgoing) -> httpx.Response:
        async with self._free:
            idle = self._idle.setdefault(outgoing.origin.netloc, [])
            lane = idle.pop() if idle else _new_lane()
            response = None
            try:
                response = await lane.send(outgoing)
                return response
            finally:
                # A cancelled request can leave its connection in httpcore's pool, busy for ever.
                if self._closed or response is None:
                    await lane.aclose()
                else:
                    idle.append(lane)

    async def aclose(self) -> None:
        self._closed = True
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()


class _ProxiedLane:
    """httpx decides whether a request takes one of the environment's proxies."""

    def __init__(self) -> None:
        import httpx

        self._client = httpx.AsyncClient(verify=ssl_context())

    async def send(self, outgoing: Outgoing) -> httpx.Response:
        mark = _sending.set(True)
        try:
            return await self._client.send(outgoing.for_httpx())
        finally:
            _sending.reset(mark)

    async def aclose(self) -> None:
        await self._client.aclose()


def _new_lane() -> _Lane:
    from urllib.request import getproxies

    import httpx

    from fedify_netlify.http.direct import DirectLane

    try:
        has_proxy = getproxies().keys() & {"http", "https", "all"}
        return _ProxiedLane() if has_proxy else DirectLane(ssl_context())
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        # A proxy's address, which a ValueError quotes, may hold a password.
        cause = error if isinstance(error, (ImportError, OSError)) else "a proxy's URL is not valid"
        raise ServiceError(
            "No connection can be opened. Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY and "
            f"SSL_CERT_FILE: {cause}"
        ) from None


def _hide_query(record: logging.LogRecord) -> bool:
    """httpx logs each URL at INFO, and the query of a signed one is a credential."""
    import httpx

    if _sending.get() and isinstance(record.args, tuple):
        record.args = tuple(
            arg.copy_with(query=None) if isinstance(arg, httpx.URL) else arg for arg in record.args
        )
    return True


logging.getLogger("httpx").addFilter(_hide_query)


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


@cache
def ssl_context() -> ssl.SSLContext:
    """Shared, since each one takes some 30 ms to build."""
    import httpx

    return httpx.create_ssl_context()


def origin_of(url: str, name: str) -> str:
    """The scheme, host and port of an address. `name` says where it came from."""
    import httpx

    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    has_valid_port = 0 <= (parsed.port or 0) <= 65535
    if parsed.scheme not in ("http", "https") or not parsed.host or not has_valid_port:
        raise ServiceError(f"{name} must be an address like https://example.netlify.app.")
    return f"{parsed.scheme}://{parsed.netloc.decode()}"
