"""Posts a body to one inbox: the address guard, double-knocking and redirects."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from fedify_netlify.core.durations import format_duration
from fedify_netlify.core.http import Response, retry_after
from fedify_netlify.core.loops import PerLoop
from fedify_netlify.federation.addresses import Target, checked_addresses, parse_target
from fedify_netlify.federation.errors import DeliveryError
from fedify_netlify.federation.hosting import (
    DeliveryHost,
    DeliveryRequest,
    DeliveryResponse,
    Signer,
    Transport,
)
from fedify_netlify.federation.schemes import Schemes
from fedify_netlify.federation.signatures import CAVAGE, RFC_9421, Scheme, SignedPost

if TYPE_CHECKING:
    from fedify_netlify.federation.transport import PinnedTransport

logger = logging.getLogger("fedify_netlify")

MAX_REDIRECTS = 20
# Well under the usual limit of 1,024 open files.
_MAX_DELIVERIES = 256

_Send = Callable[[Mapping[str, str]], Awaitable[DeliveryResponse]]


@dataclass(frozen=True)
class Parcel:
    """What is sent, wherever redirects or gateways lead. `key` is an id and a private JWK."""

    body: bytes = field(repr=False)
    headers: Mapping[str, str]
    key: tuple[str, Mapping[str, Any]] | None = field(repr=False)
    user_agent: str


class Courier:
    def __init__(
        self,
        host: DeliveryHost,
        schemes: Schemes,
        *,
        first_knock: Scheme,
        timeout: timedelta,
        allow_private: bool,
    ) -> None:
        self._host = host
        self._schemes = schemes
        self._first_knock = first_knock
        self._timeout = timeout
        self._allow_private = allow_private
        self._own_transport: PinnedTransport | None = None
        self._turns = PerLoop(lambda: asyncio.Semaphore(_MAX_DELIVERIES))

    async def post(self, inbox: str, parcel: Parcel) -> DeliveryResponse:
        """The answer that decides. Raises DeliveryError if there is none."""
        target = parse_target(inbox)
        visited = {target}
        async with self._turns.get():
            while _is_redirect(response := await self._knock(target, parcel)):
                target = parse_target(response.headers["location"], target)
                if target in visited or len(visited) > MAX_REDIRECTS:
                    raise DeliveryError(
                        f"{inbox} redirects in a loop, or over {MAX_REDIRECTS} times.",
                        status=response.status,
                    )
                visited.add(target)
        return response

    async def aclose(self) -> None:
        if self._own_transport:
            await self._own_transport.aclose()

    async def _knock(self, target: Target, parcel: Parcel) -> DeliveryResponse:
        host = self._host
        transport = host.transport or self._default_transport()
        addresses = await self._addresses(target, host)

        async def send(headers: Mapping[str, str]) -> DeliveryResponse:
            headers = {
                **headers,
                "host": target.authority,
                "content-length": str(len(parcel.body)),
                "user-agent": headers.get("user-agent", parcel.user_agent),
            }
            seconds = self._timeout.total_seconds()
            async with self._bounded(target):
                return await transport(
                    DeliveryRequest(target.url, headers, parcel.body, addresses, seconds)
                )

        if parcel.key is None:
            return await send(parcel.headers)
        signer = host.signer or _default_signer()
        post = SignedPost(target, parcel.headers, parcel.body, *parcel.key, signer)
        scheme, response = await self._negotiate(post, send)
        if is_success(response):
            await self._schemes.remember(target.origin, scheme)
        return response

    async def _negotiate(self, post: SignedPost, send: _Send) -> tuple[Scheme, DeliveryResponse]:
        scheme = await self._schemes.recall(post.target.origin) or self._first_knock
        response = await send(await post.headers_in(scheme))
        # Servers meet a scheme that they do not know with any error, even 404 or 500.
        if response.status < 400 or asked_wait(response, 0) is not None:
            return scheme, response
        if challenge := post.challenge_in(response.headers.get("accept-signature", "")):
            response = await send(await post.rfc_9421(challenge))
            if response.status not in (400, 401):
                return RFC_9421, response
        other: Scheme = CAVAGE if scheme == RFC_9421 else RFC_9421
        logger.debug("%s answered %d to %s", post.target.origin, response.status, scheme)
        return other, await send(await post.headers_in(other))

    async def _addresses(self, target: Target, host: DeliveryHost) -> Sequence[str]:
        if self._allow_private and host.resolver is None:
            return ()
        async with self._bounded(target):
            return await checked_addresses(
                target, host.resolver or _default_resolver, allow_private=self._allow_private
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

    def _default_transport(self) -> Transport:
        if self._own_transport is None:
            from fedify_netlify.federation.transport import PinnedTransport

            self._own_transport = PinnedTransport()
        return self._own_transport


def is_success(response: DeliveryResponse) -> bool:
    return 200 <= response.status < 300


def asked_wait(response: DeliveryResponse, now: float) -> float | None:
    """The seconds that a 429 or 503 asks for."""
    value = response.headers.get("retry-after", "")
    if response.status not in (429, 503) or not value.isascii():
        return None
    return retry_after(Response(response.status, headers={"retry-after": value}), now)


def _is_redirect(response: DeliveryResponse) -> bool:
    return 300 <= response.status < 400 and "location" in response.headers


def _default_signer() -> Signer:
    from fedify_netlify.federation.signer import sign

    return sign


async def _default_resolver(host: str) -> Sequence[str]:
    from fedify_netlify.federation.transport import resolve

    return await resolve(host)
