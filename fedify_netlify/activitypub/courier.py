"""Posts a body to one inbox, in whichever signature scheme its server takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fedify_netlify.activitypub.hosting import Signer, default_signer
from fedify_netlify.activitypub.schemes import Schemes
from fedify_netlify.activitypub.signatures import CAVAGE, RFC_9421, Scheme, SignedPost
from fedify_netlify.core.logs import get_logger
from fedify_netlify.http.addresses import Target
from fedify_netlify.http.guarded import GuardedClient, Send
from fedify_netlify.http.messages import Response
from fedify_netlify.http.retries import retry_after

logger = get_logger()


@dataclass(frozen=True)
class Parcel:
    """What is sent, wherever redirects or gateways lead. `key` is an id and a private JWK."""

    body: bytes = field(repr=False)
    headers: Mapping[str, str]
    key: tuple[str, Mapping[str, Any]] | None = field(repr=False)
    user_agent: str


class Courier:
    def __init__(
        self, client: GuardedClient, schemes: Schemes, *, first_knock: Scheme, signer: Signer | None
    ) -> None:
        self.client = client
        self._schemes = schemes
        self._first_knock = first_knock
        self._signer = signer

    async def post(self, inbox: str, parcel: Parcel) -> Response:
        """The answer that decides. Raises DeliveryError if there is none."""
        _, response = await self.client.fetch(
            "POST", inbox, partial(self._knock, parcel), parcel.body
        )
        return response

    async def _knock(self, parcel: Parcel, target: Target, send_as_is: Send) -> Response:
        async def send(headers: Mapping[str, str]) -> Response:
            return await send_as_is({"user-agent": parcel.user_agent, **headers})

        if parcel.key is None:
            return await send(parcel.headers)
        signer = self._signer or default_signer()
        post = SignedPost(target, parcel.headers, parcel.body, *parcel.key, signer)
        scheme, response = await self._negotiate(post, send)
        if response.is_success:
            await self._schemes.remember(target.origin, scheme)
        return response

    async def _negotiate(self, post: SignedPost, send: Send) -> tuple[Scheme, Response]:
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


def asked_wait(response: Response, now: float) -> float | None:
    """The seconds that a 429 or 503 asks for."""
    return retry_after(response.headers, now) if response.status in (429, 503) else None
