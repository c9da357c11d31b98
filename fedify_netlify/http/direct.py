"""Sends a back end's requests over the connection that deliveries use.

It takes less CPU than httpx, and spares a function's start httpx's import.
"""

import asyncio
import sys
import time
from typing import Any

import h11

from fedify_netlify.http.connection import Connection
from fedify_netlify.http.errors import no_answer
from fedify_netlify.http.messages import PinnedRequest, Response
from fedify_netlify.http.outgoing import Outgoing, TakesOutgoing
from fedify_netlify.http.tls import ssl_context

_KEEP_ALIVE_SECONDS = 5
_HAPPY_EYEBALLS_SECONDS = 0.25


class DirectTransport(TakesOutgoing):
    """For one server, and one request at a time. It replaces a connection that has ended."""

    def __init__(self) -> None:
        self._connection: Connection | None = None
        self._expires_at = 0.0

    async def send(self, outgoing: Outgoing) -> Response:
        if not (self._connection and time.time() < self._expires_at and self._connection.is_idle()):
            await self.aclose()
            self._connection = await _connect(outgoing)
        method, body = outgoing.method, outgoing.content or b""
        headers = {"host": outgoing.origin.netloc, **outgoing.headers}
        if body or method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(body))
        whole = PinnedRequest("", headers, body, (), outgoing.timeout, sys.maxsize, method, True)
        try:
            response = await self._connection.send(outgoing.target, whole)
        except OSError as error:
            raise no_answer(outgoing.origin.host, error) from None
        except h11.LocalProtocolError:
            # Its message would quote the value, which may be a token.
            raise no_answer(outgoing.origin.host, ValueError("a header is not valid")) from None
        self._expires_at = time.time() + _KEEP_ALIVE_SECONDS
        if "content-encoding" not in response.headers:
            return response
        from fedify_netlify.http.through_httpx import decompressed

        return decompressed(response, outgoing)

    async def aclose(self) -> None:
        if self._connection:
            self._connection.close()
            # The loop releases the socket on its next turn.
            await asyncio.sleep(0)


async def _connect(outgoing: Outgoing) -> Connection:
    scheme, host, port = outgoing.origin
    tls = ssl_context() if scheme == "https" else None
    loop = asyncio.get_running_loop()
    options: dict[str, Any] = {}
    # uvloop, which uvicorn prefers, refuses this option.
    if isinstance(loop, asyncio.BaseEventLoop):
        options["happy_eyeballs_delay"] = _HAPPY_EYEBALLS_SECONDS
    try:
        async with asyncio.timeout(outgoing.connecting_timeout):
            _, connection = await loop.create_connection(
                lambda: Connection(host), host, port, ssl=tls, **options
            )
    except OSError as error:
        raise no_answer(host, error, maybe_received=False) from None
    return connection
