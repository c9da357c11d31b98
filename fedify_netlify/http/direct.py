"""One connection to a back end with no proxy between: httpcore straight on asyncio.

httpx's client and anyio's streams would add over half to the CPU that a request takes. The
deliveries' Connection would skip httpcore too, but that is where respx and its kind intercept, so
a test that mocks a back end would reach the real one.
"""

import asyncio
import selectors
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import httpcore
import httpx

from fedify_netlify.http.outgoing import Outgoing

_KEEP_ALIVE_SECONDS = 5
_HAPPY_EYEBALLS_SECONDS = 0.25
# A write's timeout is for each part, so that a large blob may take long on a slow line.
_WRITE_BYTES = 262_144
# Poll takes any descriptor and opens none. Windows has only select.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_FAILURES = (httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError)


class DirectLane:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=tls, keepalive_expiry=_KEEP_ALIVE_SECONDS, network_backend=_Network()
        )

    async def send(self, outgoing: Outgoing) -> httpx.Response:
        """Raises httpx's errors."""
        at = outgoing.origin
        url = httpcore.URL(scheme=at.scheme, host=at.raw_host, port=at.port, target=outgoing.target)
        try:
            answer = await self._pool.request(
                outgoing.method,
                url,
                headers=[(b"Host", at.netloc), *outgoing.headers.items()],
                content=outgoing.body(),
                extensions={"timeout": outgoing.timeout},
            )
        except (*_FAILURES, httpcore.UnsupportedProtocol) as error:
            raise getattr(httpx, type(error).__name__)(str(error)) from None
        response = httpx.Response(
            answer.status, headers=answer.headers, stream=httpx.ByteStream(answer.content)
        )
        response.read()
        return response

    async def aclose(self) -> None:
        await self._pool.aclose()


class _Network(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *more: Any, **options: Any
    ) -> "_Stream":
        if not 0 <= port <= 65535:
            raise httpcore.ConnectError("its port must be a number from 0 to 65535")
        with _connecting():
            async with asyncio.timeout(timeout):
                _, stream = await asyncio.get_running_loop().create_connection(
                    _Stream, host, port, happy_eyeballs_delay=_HAPPY_EYEBALLS_SECONDS
                )
        return stream


class _Stream(asyncio.Protocol, httpcore.AsyncNetworkStream):
    """Not asyncio's StreamWriter: collected in a forked child, it would unregister the parent's."""

    def __init__(self) -> None:
        self._received = bytearray()
        self._may_write = True
        self._is_lost = False
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost, self._failure = True, error
        self._changed.set()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._changed.set()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not (self._received or self._is_lost):
            await self._change(timeout, httpcore.ReadTimeout)
        if self._failure and not self._received:
            raise httpcore.ReadError(str(self._failure))
        data = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            while not (self._may_write or self._is_lost):
                await self._change(timeout, httpcore.WriteTimeout)
            if self._is_lost or self._transport.is_closing():
                raise httpcore.WriteError("the server hung up")
            self._transport.write(buffer[start : start + _WRITE_BYTES])

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> "_Stream":
        with _connecting():
            async with asyncio.timeout(timeout):
                secured = await asyncio.get_running_loop().start_tls(
                    self._transport, self, ssl_context, server_hostname=server_hostname
                )
        if secured is None:
            raise httpcore.ConnectError("the server hung up")
        self._transport = secured
        return self

    async def aclose(self) -> None:
        self._transport.abort()
        # The loop releases the socket on its next turn.
        await asyncio.sleep(0)

    def get_extra_info(self, info: str) -> Any:
        return self._is_spoilt() if info == "is_readable" else None

    def _is_spoilt(self) -> bool:
        """Asks the socket too: the loop may not have run since, as in a frozen function."""
        if self._received or self._is_lost or self._transport.is_closing():
            return True
        with _Selector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    async def _change(self, timeout: float | None, timed_out: type[Exception]) -> None:
        self._changed.clear()
        try:
            async with asyncio.timeout(timeout):
                await self._changed.wait()
        except TimeoutError:
            raise timed_out from None


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise httpcore.ConnectTimeout from None
    except UnicodeError:
        raise httpcore.ConnectError("a part of its name is empty or too long") from None
    except OSError as error:
        raise httpcore.ConnectError(str(error)) from None
