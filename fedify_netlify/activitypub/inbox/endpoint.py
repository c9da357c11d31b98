"""The inbox's HTTP side: it finds out who sent an activity, and enqueues it."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from fedify_netlify.activitypub.activities import (
    CONTEXT,
    actors_of,
    canonical_id,
    id_of,
    same_id,
    types_of,
)
from fedify_netlify.activitypub.documents import read_document
from fedify_netlify.activitypub.errors import is_temporary
from fedify_netlify.activitypub.inbox.attribution import check_attribution, without_unknown_contexts
from fedify_netlify.activitypub.inbox.key_cache import KeyCache
from fedify_netlify.activitypub.remote import GONE, Remote
from fedify_netlify.activitypub.scheme_choice import Schemes
from fedify_netlify.activitypub.signatures.reading import SignatureClaim, read_claims
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.messages import first_attempt, new_id, write_message
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import DoNotRetry, PayloadTooLargeError
from fedify_netlify.generated.models.inbox_records import Forwarding
from fedify_netlify.generated.models.message import InboxMessage
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.http.messages import Refusal, Request, Response
from fedify_netlify.invocation.traces import current_trace
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import printable

logger = get_logger()

MAX_BODY_BYTES = 256 * 1024
MAX_ACTORS = 10
# For all fetches together. Mastodon waits ten seconds for our answer.
FETCH_SECONDS = 8
# Each ordering key leaves a record, so senders share a fixed number of them.
INBOX_KEYS = 1024

_EXTRA_HEADERS = {405: {"allow": "POST"}, 503: {"retry-after": "60"}}


class TooManyRequests(Refusal):
    def __init__(self, seconds: int) -> None:
        super().__init__(429, f"your server has sent too much: go on in {seconds} seconds")
        self.seconds = seconds


class _Received(NamedTuple):
    activity: dict[str, Any]
    forwarder: str | None = None


class Screen(Protocol):
    async def blocks(
        self, key_ids: Sequence[str], recipient: str | None, authors: Sequence[str] = ()
    ) -> bool: ...

    async def is_needless(
        self, activity: dict[str, Any], knows_key: Callable[[], Awaitable[bool]]
    ) -> bool: ...


class InboxEndpoint:
    def __init__(
        self,
        queue: MessageQueue,
        kv: KvStore | None,
        remote: Remote,
        schemes: Schemes,
        origin: Callable[[], str],
        runtime: Runtime,
    ) -> None:
        self.screen: Screen | None = None
        self._queue = queue
        self._remote = remote
        self._keys = KeyCache(remote, kv, schemes, runtime)
        self._origin = origin
        self._runtime = runtime

    async def receive(
        self, request: Request, recipient: str | None, *, origin: str | None = None
    ) -> Response:
        """202 once the activity is enqueued. `recipient` is None for the shared inbox."""
        try:
            origin = origin or self._origin()
            if received := await self._authentic(request, recipient, origin):
                await self._enqueue(received, recipient, origin)
        except TooManyRequests as refusal:
            return _answer(refusal.status, str(refusal), {"retry-after": str(refusal.seconds)})
        except Refusal as refusal:
            logger.info("The inbox answered %d: %s", refusal.status, printable(refusal))
            return _answer(refusal.status, str(refusal))
        except Exception:
            logger.exception("The inbox could not take an activity.")
            return _answer(503, "the activity could not be enqueued: send it again later")
        return Response(202)

    async def signer_of(
        self, request: Request, *, origin: str | None = None, recipient: str | None = None
    ) -> str | None:
        """The actor who signed a request, such as a GET. None if that cannot be proved."""
        try:
            claims = read_claims(request, origin or self._origin(), time.time())
            if self.screen and await self.screen.blocks([c.key_id for c in claims], recipient):
                return None
            async with asyncio.timeout(FETCH_SECONDS):
                return await self._signer(claims, None)
        except (Refusal, DeliveryError, TimeoutError):
            return None

    async def _authentic(
        self, request: Request, recipient: str | None, origin: str
    ) -> _Received | None:
        """None if it is not wanted. That too gets 202, or its server would send it again."""
        if request.method != "POST":
            raise Refusal(405, "an inbox takes only POST")
        if len(request.body) > MAX_BODY_BYTES:
            raise Refusal(413, f"an activity may take {MAX_BODY_BYTES:,} bytes")
        # The real time, not the runtime's: it is another server's clock that signed.
        claims = read_claims(request, origin, time.time())
        try:
            activity = _checked(read_document(request.body))
        except ValueError as error:
            raise Refusal(400, f"the body is {error}") from None
        if self.screen and (
            await self.screen.blocks([c.key_id for c in claims], recipient, actors_of(activity))
            or await self.screen.is_needless(activity, lambda: self._keys.knows(claims[0].key_id))
        ):
            return None
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                return await self._vouched(activity, claims, recipient)
        except TimeoutError:
            raise Refusal(503, "the sender's server did not answer in time") from None
        except DeliveryError as error:
            # The cause stays in the log, or strangers could map networks with our answers.
            logger.info("The inbox's fetch failed: %s", printable(error))
            status = 503 if is_temporary(error) else 401
            raise Refusal(status, "the key, its owner or the original could not be had") from None

    async def _vouched(
        self, activity: dict[str, Any], claims: list[SignatureClaim], recipient: str | None
    ) -> _Received:
        try:
            signer = await self._signer(claims, recipient)
        except DeliveryError as error:
            if deletion := await self._deletion_of_gone_actor(activity, claims, error, recipient):
                return _Received(deletion)
            raise
        if all(same_id(actor, signer) for actor in actors_of(activity)):
            return _Received(activity)
        # It was forwarded, so only what its own origin serves is believed.
        identifier = id_of(activity)
        if identifier is None or "#" in identifier:
            raise Refusal(401, "the key is not the actor's, and the activity cannot be fetched")
        original = _checked(await self._remote.fetch_by_id(identifier, recipient))
        if not same_id(actors_of(original)[0], actors_of(activity)[0]):
            raise Refusal(401, "the original of the activity has another actor")
        return _Received(original, signer)

    async def _signer(self, claims: list[SignatureClaim], recipient: str | None) -> str:
        failure: Exception = Refusal(401, "the signature is not that of the key")
        for claim in claims:
            try:
                if owner := await self._keys.signer(claim, recipient):
                    return owner
            except DeliveryError as error:
                failure = error
        raise failure

    async def _deletion_of_gone_actor(
        self,
        activity: dict[str, Any],
        claims: list[SignatureClaim],
        error: DeliveryError,
        recipient: str | None,
    ) -> dict[str, Any] | None:
        """A deleted account has no key to verify, so its server is asked if it is gone."""
        actor = actors_of(activity)[0]
        is_own_delete = types_of(activity) == ["Delete"] and id_of(activity.get("object")) == actor
        if not is_own_delete or is_temporary(error) or "#" in actor:
            return None
        asked_already = all(same_id(claim.key_id.partition("#")[0], actor) for claim in claims)
        if not (asked_already and error.status == GONE):
            try:
                if "Tombstone" not in types_of(await self._remote.fetch_by_id(actor, recipient)):
                    return None
            except DeliveryError as answer:
                if answer.status != GONE:
                    raise
        # Nothing else of the request is vouched for, not even its id.
        members = {"id": f"{actor}#delete", "type": "Delete", "actor": actor, "object": actor}
        return {"@context": CONTEXT, **members}

    async def _enqueue(self, received: _Received, recipient: str | None, origin: str) -> None:
        activity, forwarder = received
        message = write_message(
            InboxMessage,
            type="inbox",
            id=new_id(),
            base_url=origin,
            activity=activity,
            identifier=recipient,
            trace_context=current_trace(),
            **first_attempt(self._runtime),
        )
        if self.screen and forwarder:
            # Else anyone could use up a server's rate, by passing its public posts on.
            message.update(Forwarding(forwarded_by=forwarder).to_wire())
        try:
            await self._queue.enqueue(message, ordering_key=ordering_key_of(actors_of(activity)[0]))
        except PayloadTooLargeError:
            raise Refusal(413, "the activity is larger than the site's queue allows") from None


def ordering_key_of(actor: str) -> str:
    """The ordering key of all that one actor sends."""
    digest = hashlib.sha256(canonical_id(actor).encode(errors="replace")).digest()
    return f"inbox/{int.from_bytes(digest[:4]) % INBOX_KEYS}"


def _checked(activity: dict[str, Any]) -> dict[str, Any]:
    if not types_of(activity) or not actors_of(activity):
        raise Refusal(400, "an activity needs a `type` and an `actor`")
    if len(actors_of(activity)) > MAX_ACTORS:
        raise Refusal(400, f"an activity may have {MAX_ACTORS} actors")
    activity = without_unknown_contexts(activity)
    try:
        check_attribution(activity)
    except DoNotRetry as error:
        raise Refusal(401, str(error)) from None
    return activity


def _answer(status: int, reason: str, extra: dict[str, str] | None = None) -> Response:
    headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff"}
    body = f"{printable(reason)}\n".encode()
    return Response(status, headers | (extra or _EXTRA_HEADERS.get(status, {})), body)
