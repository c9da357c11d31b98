"""Sends requests to a back end, many at once.

httpx is imported at the first request: a function whose task makes none starts sooner.
"""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.calls import HttpCall
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.outgoing import Outgoing, TakesOutgoing

if TYPE_CHECKING:
    import httpx

    _Transport = httpx.AsyncBaseTransport | TakesOutgoing

MAX_CONNECTIONS = 64
# httpx sends what is larger: only it can tell a slow upload from one that has stalled.
_LARGEST_DIRECT_BODY = 262_144


class Http:
    """Follows no redirect and keeps no cookie.

    If it `streams`, the body of a 200 is left for the caller to read and close.
    """

    def __init__(self, runtime: Runtime, *, timeout: float = 30, streams: bool = False) -> None:
        self._streams = streams
        self._runtime = runtime
        self._timeout = dict.fromkeys(("read", "write", "pool"), timeout) | {
            "connect": min(timeout, 10)
        }
        self._connections = PerLoop(_Connections)

    async def call(
        self, base_url: str, call: HttpCall, headers: Mapping[str, str]
    ) -> httpx.Response:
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
        if connections := self._connections.pop():
            await connections.aclose()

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
            if self._runtime.transport:
                return await _answer(self._runtime.transport, outgoing)
            if self._streams:
                from fedify_netlify.http.streaming import begun_answer

                return await begun_answer(transport_to(origin), outgoing.for_httpx())
            return await self._connections.get().send(outgoing)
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


class _Connections:
    """A transport for each connection, since one of httpx's slows down as its pool grows.

    They are used without httpx's client, which would log each URL. A signed one is a credential.
    """

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: dict[tuple[str, bytes, bool], list[_Transport]] = {}
        self._closed = False

    async def send(self, outgoing: Outgoing) -> httpx.Response:
        url, is_small = outgoing.origin, len(outgoing.content or b"") <= _LARGEST_DIRECT_BODY
        async with self._free:
            idle = self._idle.setdefault((url.scheme, url.netloc, is_small), [])
            connection = idle.pop() if idle else _connection_to(url, is_small=is_small)
            response = None
            try:
                response = await _answer(connection, outgoing)
                return response
            finally:
                # A cancelled request can leave its connection in the pool, busy for ever.
                if self._closed or response is None:
                    await connection.aclose()
                else:
                    idle.append(connection)

    async def aclose(self) -> None:
        self._closed = True
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()


def _connection_to(url: httpx.URL, *, is_small: bool) -> _Transport:
    from fedify_netlify.http.direct import DirectTransport

    _check_address(url)
    if is_small and url.scheme in ("http", "https") and not _proxy_for(url):
        return DirectTransport(ssl_context() if url.scheme == "https" else None)
    return transport_to(url)


async def _answer(transport: _Transport, outgoing: Outgoing) -> httpx.Response:
    if isinstance(transport, TakesOutgoing):
        return await transport.send(outgoing)
    return await whole_answer(transport, outgoing.for_httpx())


async def whole_answer(
    transport: httpx.AsyncBaseTransport, request: httpx.Request
) -> httpx.Response:
    response = await transport.handle_async_request(request)
    await response.aread()
    return response


def transport_to(url: httpx.URL) -> httpx.AsyncBaseTransport:
    """Through the environment's proxy, if it has one for that address."""
    import httpx

    _check_address(url)
    try:
        return httpx.AsyncHTTPTransport(verify=ssl_context(), proxy=_proxy_for(url))
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        # A proxy's address, which a ValueError quotes, may hold a password.
        cause = error if isinstance(error, ImportError) else "a proxy's URL is not valid"
        raise ServiceError(
            "No connection can be opened. Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and "
            f"NO_PROXY: {cause}"
        ) from None


def _check_address(url: httpx.URL) -> None:
    import httpx

    if not 0 <= (url.port or 0) <= 65535:
        raise httpx.ConnectError("its port must be a number from 0 to 65535")
    if not all(0 < len(label) < 64 for label in url.raw_host.removesuffix(b".").split(b".")):
        raise httpx.ConnectError("a part of its name is empty or too long")


def _proxy_for(url: httpx.URL) -> str | None:
    from urllib.request import getproxies

    proxies = getproxies()
    if any(_names(entry.strip().lower(), url) for entry in proxies.get("no", "").split(",")):
        return None
    if (proxy := proxies.get(url.scheme) or proxies.get("all")) and "://" not in proxy:
        return f"http://{proxy}"
    return proxy or None


def _names(entry: str, url: httpx.URL) -> bool:
    """Whether an entry of NO_PROXY covers an address. httpx keeps its own reading of it private."""
    name, host = entry.rpartition("://")[2].partition("/")[0], url.host
    forms = (host, f"[{host}]", url.netloc.decode())
    suffix = "." + name.removeprefix("*").removeprefix(".")
    return bool(name) and (name == "*" or any(f == name or f.endswith(suffix) for f in forms))


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


@cache
def ssl_context() -> ssl.SSLContext:
    """Shared, since each one takes some 30 ms to build."""
    import httpx

    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ServiceError(f"No connection can be opened. Check SSL_CERT_FILE: {error}") from None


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
