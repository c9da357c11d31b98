"""Fetches other servers' actors and posts, and believes each only from its own origin."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from fedify_netlify.activitypub.activities import (
    CONTEXT,
    as_list,
    id_of,
    origin_of_id,
    same_id,
    types_of,
)
from fedify_netlify.activitypub.documents import read_document
from fedify_netlify.activitypub.errors import DocumentRefusedError
from fedify_netlify.activitypub.scheme_choice import Schemes
from fedify_netlify.activitypub.shape import standard_form
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421
from fedify_netlify.activitypub.signatures.signers import Signer, default_signer
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.http.addresses import Target, parse_target
from fedify_netlify.http.errors import AddressRefusedError, DeliveryError
from fedify_netlify.http.guarded import Fetching, GuardedClient, Send
from fedify_netlify.http.messages import Response

Key = tuple[str, Mapping[str, Any]]
"""A key's id and its private JWK."""

MAX_DOCUMENT_BYTES = 1024 * 1024
LOOKUP_SECONDS = 20
GONE = 410

_HEADERS = {"user-agent": "fedify-netlify", "accept-encoding": "identity"}
_ACCEPT = f'application/activity+json, application/ld+json; profile="{CONTEXT}"'
_HANDLE = re.compile(r"(?:acct:)?@?([^\s@/:?#]+)@([^\s@/?#\\]+)", re.IGNORECASE)
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|::1")


class Remote:
    def __init__(
        self, client: GuardedClient, schemes: Schemes, signer: Signer | None, *, local: bool
    ) -> None:
        self.fetch_key: Callable[[str | None], Awaitable[Key | None]] | None = None
        """Gives the key that signs fetches on behalf of a recipient, or of the site."""
        self._client = client
        self._schemes = schemes
        self._signer = signer
        self._local = local

    async def lookup(
        self, name: str, *, recipient: str | None = None, key: Key | None = None
    ) -> dict[str, Any] | None:
        """The object in the listeners' shape. None if its server has no such thing, or no more."""
        if not isinstance(name, str):
            raise TypeError(f"Look up a handle or a URL, not a {type(name).__name__}.")
        name = name.strip()
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                is_url = name.lower().startswith(("https://", "http://"))
                url = name if is_url else await self._finger(name)
                document = url and await self._follow_to_origin(url, recipient, key)
        except TimeoutError:
            raise DeliveryError(f"Looking up {name[:120]!r} took {LOOKUP_SECONDS} s.") from None
        except DeliveryError as error:
            if error.status in (404, GONE):
                return None
            raise
        if not document or "Tombstone" in types_of(document):
            return None
        return standard_form(document)

    async def fetch(
        self, url: str, recipient: str | None, key: Key | None = None
    ) -> dict[str, Any]:
        """The document at a URL, if the origin that answered is that of its id."""
        final, document = await self._get(url, recipient, key)
        return _vouched(final, document)

    async def fetch_by_id(
        self, identifier: str, recipient: str | None, key: Key | None = None
    ) -> dict[str, Any]:
        document = await self.fetch(identifier, recipient, key)
        if not same_id(id_of(document), identifier):
            raise DocumentRefusedError(f"The document at {identifier[:120]!r} has another id.")
        return document

    async def _follow_to_origin(
        self, url: str, recipient: str | None, key: Key | None
    ) -> dict[str, Any]:
        final, document = await self._get(url, recipient, key)
        identifier = id_of(document)
        # One server may show its copy of another's post.
        if identifier and origin_of_id(identifier) not in (None, final.origin):
            return await self.fetch_by_id(identifier, recipient, key)
        return _vouched(final, document)

    async def _get(
        self, url: str, recipient: str | None, key: Key | None
    ) -> tuple[Target, dict[str, Any]]:
        asked = parse_target(url)
        if key is None and self.fetch_key:
            key = await self.fetch_key(recipient)
        headers = {**_HEADERS, "accept": _ACCEPT}
        final, response = await self._answer(asked, partial(self._knock, key, headers))
        # Any other type could be a file that one of the server's users uploaded.
        if not _is_activity_streams(kind := response.headers.get("content-type", "")):
            raise DocumentRefusedError(
                f"{final.url[:120]} is no ActivityPub document: its type is {kind[:80]!r}."
            )
        return final, _read(final, response)

    async def _answer(
        self, asked: Target, headers: Mapping[str, str] | Fetching
    ) -> tuple[Target, Response]:
        final, response = await self._client.fetch(
            "GET", asked.url, headers, max_bytes=MAX_DOCUMENT_BYTES
        )
        if response.is_success:
            return final, response
        text = f"{final.url[:120]} answered {response.status}."
        if response.status in (401, 403):
            text += " Its server wants a signed fetch, or does not let this site read it."
        # Only an origin itself can say that something of its own is gone for good.
        elsewhere = response.status == GONE and final.origin != asked.origin
        raise DeliveryError(text, status=404 if elsewhere else response.status)

    async def _knock(
        self, key: Key | None, headers: Mapping[str, str], target: Target, send: Send
    ) -> Response:
        if key is None:
            return await send(headers)
        accept = {"accept": headers["accept"]}
        get = SignedPost(target, accept, b"", *key, self._signer or default_signer(), "GET")
        first = await self._schemes.known(target.origin) or CAVAGE
        response = await send({**headers, **await get.headers_in(first)})
        if not _may_dislike_signature(response):
            return response
        refusal = response
        challenge = get.challenge_in(response.headers.get("accept-signature", ""))
        knocks = [partial(get.rfc_9421, challenge)] if challenge else []
        knocks.append(partial(get.headers_in, RFC_9421 if first == CAVAGE else CAVAGE))
        if target.query:
            knocks.append(partial(get.headers_in, CAVAGE, with_query=True))
        for knock in knocks:
            response = await send({**headers, **await knock()})
            if not _may_dislike_signature(response):
                return response
            # A server that understood the signature says more than one that did not.
            if refusal.status in (400, 401):
                refusal = response
        return refusal

    async def _finger(self, handle: str) -> str | None:
        try:
            match = _HANDLE.fullmatch(handle)
            host = parse_target(f"https://{match[2]}/") if match else None
            if match and host and self._local and _LOOPBACK.fullmatch(host.host):
                host = parse_target(f"http://{match[2]}/")
        except AddressRefusedError:
            host = None
        if not match or not host:
            raise AddressRefusedError(
                f"{handle[:120]!r} is neither a handle such as @alice@example.com nor an "
                "https:// URL."
            )
        resource = quote(f"acct:{match[1]}@{host.authority}", safe="", errors="replace")
        asked = parse_target(f"{host.origin}/.well-known/webfinger?resource={resource}")
        headers = {**_HEADERS, "accept": "application/jrd+json, application/json"}
        for link in as_list(_read(*await self._answer(asked, headers)).get("links")):
            is_self = isinstance(link, Mapping) and link.get("rel") == "self"
            if is_self and _is_activity_streams(str(link.get("type"))):
                return id_of(link.get("href"))
        return None


def _vouched(final: Target, document: dict[str, Any]) -> dict[str, Any]:
    if origin_of_id(id_of(document) or "") != final.origin:
        raise DocumentRefusedError(f"The document at {final.url[:120]} has no id of that origin.")
    return document


def _read(final: Target, response: Response) -> dict[str, Any]:
    try:
        return read_document(response.body)
    except ValueError as error:
        raise DocumentRefusedError(f"The document at {final.url[:120]} is {error}.") from None


def _is_activity_streams(content_type: str) -> bool:
    kind, _, parameters = content_type.lower().partition(";")
    return kind.strip() == "application/activity+json" or (
        kind.strip() == "application/ld+json" and CONTEXT in parameters
    )


def _may_dislike_signature(response: Response) -> bool:
    """Servers meet a scheme that they do not know with any error, even 404 or 500."""
    return response.status >= 400 and response.status not in (GONE, 429, 502, 503, 504)
