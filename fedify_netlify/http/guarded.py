"""Fetches an address that a stranger chose.

For each hop it asks the resolver, checks every answer, and hands the transport only checked
addresses. So neither a redirect nor a second DNS answer can lead into a private network.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.durations import format_duration
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.http.addresses import Resolver, Target, checked_addresses, parse_target
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.http.messages import MAX_RESPONSE_BYTES, PinnedRequest, Response
from fedify_netlify.http.pinned import PinnedTransport, resolve

MAX_REDIRECTS = 20
# Well under the usual limit of 1,024 open files.
_MOST_AT_ONCE = 256
_CREDENTIALS = ("authorization", "cookie")

Transport = Callable[[PinnedRequest], Awaitable[Response]]
"""Sends one request to one of its `addresses`, checking TLS against the URL's host. It resolves
nothing, follows no redirect and decompresses nothing. Any exception counts as no answer."""

Send = Callable[[Mapping[str, str]], Awaitable[Response]]
"""Sends the request to one hop, with these headers."""

Fetching = Callable[[Target, Send], Awaitable[Response]]
"""Gives a hop its headers, which a signature makes particular to it. It may send several times."""


class GuardedClient:
    def __init__(
        self,
        *,
        timeout: timedelta,
        allow_private: bool = False,
        resolver: Resolver | None = None,
        transport: Transport | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self._runtime = runtime or Runtime()
        self._timeout = timeout
        self._allow_private = allow_private
        self._resolver = resolver
        self._own_transport = PinnedTransport()
        self._transport = transport or self._own_transport
        self._turns = PerLoop(lambda: asyncio.Semaphore(_MOST_AT_ONCE))

    async def fetch(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | Fetching,
        body: bytes = b"",
        *,
        max_bytes: int | None = None,
    ) -> tuple[Target, Response]:
        """The last hop and its response. Raises DeliveryError if there is none.

        A redirect keeps the method and the body, and credentials only within their origin. With
        `max_bytes` the response's body is whole, and no longer than that. Without, only its start
        is read.
        """
        target = parse_target(url)
        visited = {target}
        async with self._turns.get():
            while True:
                send = await self._sender(method, target, body, max_bytes)
                response = await (headers(target, send) if callable(headers) else send(headers))
                if not (300 <= response.status < 400 and "location" in response.headers):
                    return target, response
                origin, target = target.origin, parse_target(response.headers["location"], target)
                if target.origin != origin and not callable(headers):
                    headers = {n: v for n, v in headers.items() if n.lower() not in _CREDENTIALS}
                if target in visited or len(visited) > MAX_REDIRECTS:
                    raise DeliveryError(
                        f"{url} redirects in a loop, or over {MAX_REDIRECTS} times.",
                        status=response.status,
                    )
                visited.add(target)

    async def aclose(self) -> None:
        await self._own_transport.aclose()

    async def _sender(self, method: str, target: Target, body: bytes, limit: int | None) -> Send:
        stand_in: Transport | None = self._runtime.stand_ins.get(target.host)
        addresses = () if stand_in else await self._addresses(target)
        framing = {"host": target.authority}
        if body or method in ("POST", "PUT", "PATCH"):
            framing["content-length"] = str(len(body))

        async def send(headers: Mapping[str, str]) -> Response:
            request = PinnedRequest(
                target.url,
                {**headers, **framing},
                body,
                addresses,
                self._timeout.total_seconds(),
                MAX_RESPONSE_BYTES if limit is None else limit,
                method,
                whole_body=limit is not None,
            )
            async with self._bounded(target):
                return await (stand_in or self._transport)(request)

        return send

    async def _addresses(self, target: Target) -> Sequence[str]:
        if self._allow_private and self._resolver is None:
            return ()
        async with self._bounded(target):
            return await checked_addresses(
                target, self._resolver or resolve, allow_private=self._allow_private
            )

    @asynccontextmanager
    async def _bounded(self, target: Target) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout.total_seconds()):
                yield
        except DeliveryError:
            raise
        except TimeoutError:
            raise DeliveryError(
                f"No answer from {target.origin} within {format_duration(self._timeout)}."
            ) from None
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise DeliveryError(f"No answer from {target.origin}: {cause}") from error
