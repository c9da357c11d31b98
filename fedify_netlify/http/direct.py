"""Sends a back end's requests over the connection that deliveries use.

It takes a third less CPU than httpx's transport. Each request still enters by httpcore's pool,
where respx and its kind intercept: otherwise a test that mocks a back end would reach the real one.
"""

import asyncio
import ssl
import sys
import time
from collections.abc import Iterable
from typing import cast

import h11
import httpcore
import httpx

from fedify_netlify.http.connection import Connection
from fedify_netlify.http.messages import PinnedRequest
from fedify_netlify.http.outgoing import Outgoing, TakesOutgoing

_KEEP_ALIVE_SECONDS = 5
_HAPPY_EYEBALLS_SECONDS = 0.25


class DirectTransport(httpcore.AsyncConnectionPool, TakesOutgoing):
    """For one server, and one request at a time. It raises httpx's errors."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def create_connection(self, origin: httpcore.Origin) -> "_Reconnecting":
        return _Reconnecting(self._tls)

    async def send(self, outgoing: Outgoing) -> httpx.Response:
        at, has_body = outgoing.origin, outgoing.method in ("POST", "PUT", "PATCH")
        answer = await self.request(
            outgoing.method,
            httpcore.URL(scheme=at.scheme, host=at.raw_host, port=at.port, target=outgoing.target),
            headers=[(b"host", at.netloc), *outgoing.headers.items()],
            content=outgoing.content or (b"" if has_body else None),
            extensions={"timeout": outgoing.timeout},
        )
        stream = httpx.ByteStream(answer.content)
        response = httpx.Response(answer.status, headers=answer.headers, stream=stream)
        response.read()
        return response


class _Reconnecting(httpcore.AsyncConnectionInterface):
    """To the pool it is always ready, since it replaces a connection that has ended."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._connection: Connection | None = None
        self._expires_at = 0.0

    async def handle_async_request(self, request: httpcore.Request) -> httpcore.Response:
        timeout = request.extensions["timeout"]
        if not (self._connection and time.time() < self._expires_at and self._connection.is_idle()):
            await self.aclose()
            self._connection = await _connect(request.url.origin, self._tls, timeout["connect"])
        headers = {name.decode(): value.decode() for name, value in request.headers}
        body = b"".join(cast(Iterable[bytes], request.stream))
        method = request.method.decode()
        whole = PinnedRequest("", headers, body, (), timeout["read"], sys.maxsize, method, True)
        try:
            answer = await self._connection.send(request.url.target.decode(), whole)
        except OSError as error:
            raise httpx.ReadError(str(error)) from None
        except h11.LocalProtocolError:
            # Its message would quote the value, which may be a token.
            raise httpx.LocalProtocolError("a header is not valid") from None
        self._expires_at = time.time() + _KEEP_ALIVE_SECONDS
        fields = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
        return httpcore.Response(answer.status, headers=fields, content=answer.body)

    async def aclose(self) -> None:
        if self._connection:
            self._connection.close()
            # The loop releases the socket on its next turn.
            await asyncio.sleep(0)

    def can_handle_request(self, origin: httpcore.Origin) -> bool:
        return True

    def is_available(self) -> bool:
        return True

    def has_expired(self) -> bool:
        return False

    is_idle = is_closed = has_expired


async def _connect(
    origin: httpcore.Origin, tls: ssl.SSLContext | None, seconds: float
) -> Connection:
    host = origin.host.decode()
    try:
        async with asyncio.timeout(seconds):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(host),
                host,
                origin.port,
                ssl=tls,
                happy_eyeballs_delay=_HAPPY_EYEBALLS_SECONDS,
            )
    except OSError as error:
        raise httpx.ConnectError(str(error) or type(error).__name__) from None
    return connection
