"""Posts a body to one inbox, in whichever signature scheme its server takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify.activitypub.scheme_choice import DRAFT_WITH_QUERY, Knock, Schemes, scheme_of
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, Scheme
from fedify_netlify.activitypub.signatures.signers import Signer, default_signer
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.http.addresses import Target
from fedify_netlify.http.guarded import GuardedClient, Send
from fedify_netlify.http.messages import Response
from fedify_netlify.http.retries import retry_after
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_REFUSALS = (400, 401, 403)
# From here on, it is a proxy that answers, and it has not looked at the signature.
_BAD_GATEWAY = 502


@dataclass(frozen=True)
class InboxRequest:
    """What is sent, wherever redirects or gateways lead. `key` is an id and a private JWK."""

    body: bytes = field(repr=False)
    headers: Mapping[str, str]
    key: tuple[str, Mapping[str, Any]] | None = field(repr=False)
    user_agent: str


class InboxClient:
    def __init__(
        self, client: GuardedClient, schemes: Schemes, *, first_knock: Scheme, signer: Signer | None
    ) -> None:
        self.client = client
        self.schemes = schemes
        self._first_knock = first_knock
        self._signer = signer

    async def post(
        self, inbox: str, request: InboxRequest, *, alone: bool = True, is_probe: bool = False
    ) -> Response:
        """The answer that decides. Raises DeliveryError if there is none."""

        async def knock(target: Target, send_as_is: Send) -> Response:
            async def send(headers: Mapping[str, str]) -> Response:
                return await send_as_is({"user-agent": request.user_agent, **headers})

            if request.key is None:
                return await send(request.headers)
            signer = self._signer or default_signer()
            post = SignedPost(target, request.headers, request.body, *request.key, signer)
            first = await self.schemes.first_knock(target.origin, self._first_knock, alone=alone)
            response = await send(await _signed(post, first))
            # Servers meet a scheme that they do not know with any error, even 404 or 500.
            if response.status < 400 or asked_wait(response, 0) is not None:
                return response
            if is_probe and response.status >= _BAD_GATEWAY:
                return response
            taken, last = await _knock_again(post, send, first, response)
            # A hiccup must not move a server to RFC 9421, which it may accept and then discard.
            is_proof = taken != RFC_9421 or response.status in _REFUSALS
            if last.is_success and taken != first and is_proof:
                await self.schemes.learn(target.origin, taken, alone=alone)
            return last

        _, response = await self.client.fetch("POST", inbox, knock, request.body)
        return response


async def _knock_again(
    post: SignedPost, send: Send, first: Knock, refusal: Response
) -> tuple[Knock, Response]:
    logger.debug("%s answered %d to %s", post.target.origin, refusal.status, first)
    if challenge := post.challenge_in(refusal.headers.get("accept-signature", "")):
        response = await send(await post.rfc_9421(challenge))
        if response.status not in (400, 401):
            return RFC_9421, response
    second: Knock = CAVAGE if first == RFC_9421 else RFC_9421
    response = await send(await _signed(post, second))
    to_draft = response if first == RFC_9421 else refusal
    if response.status < 400 or not post.target.query or to_draft.status not in _REFUSALS:
        return second, response
    # The draft says to sign the query. Fedify refuses that, and others demand it.
    third: Knock = CAVAGE if first == DRAFT_WITH_QUERY else DRAFT_WITH_QUERY
    return third, await send(await _signed(post, third))


async def _signed(post: SignedPost, knock: Knock) -> dict[str, str]:
    return await post.headers_in(scheme_of(knock), with_query=knock == DRAFT_WITH_QUERY)


def asked_wait(response: Response, now: float) -> float | None:
    """The seconds that a 429 or 503 asks for."""
    return retry_after(response.headers, now) if response.status in (429, 503) else None
