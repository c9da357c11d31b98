"""Enqueues an activity, as messages that each fit one event and one function's time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import CONTEXT, NAMESPACE, actors_of, id_of, types_of
from fedify_netlify.activitypub.delivery.fanout import outbox_message
from fedify_netlify.activitypub.signatures.keys import sender_keys
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.messages import new_id
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.message import FanoutInbox, FanoutMessage, SenderKey
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError
from fedify_netlify.invocation.traces import current_trace
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import guarded

logger = get_logger()

# Fedify's own: fewer inboxes are not worth a second step.
_FANOUT_THRESHOLD = 5
MAX_FANOUT_INBOXES = 200
# What an outbox message and its envelope add to a fanout of one inbox, beside the ordering key
# and the collection's URL.
_OUTBOX_OVERHEAD_BYTES = 1536
_SMALLEST_ENTRY_BYTES = 512


def checked_fanout(
    activity: Mapping[str, Any] | BaseModel,
    keys: Iterable[Mapping[str, Any] | SenderKey],
    inboxes: dict[str, FanoutInbox],
    *,
    base_url: str,
    ordering_key: str | None,
    collection_sync: str | None,
) -> FanoutMessage:
    """The whole send as one message, however large."""
    if not isinstance(activity, (Mapping, BaseModel)):
        raise TypeError(f"An activity is a mapping or a model, not {type(activity).__name__}.")
    members = _without_blind_copies(parse(stringify(activity)))
    activity_id, types = id_of(members), types_of(members)
    needs = {"an `id`": activity_id, "a `type`": types, "an `actor`": actors_of(members)}
    if missing := [need for need, value in needs.items() if not value]:
        raise ValueError(f"The activity needs {' and '.join(missing)}.")
    if "@context" not in members:
        members = {"@context": CONTEXT, **members}
    return FanoutMessage.model_construct(
        type="fanout",
        id=new_id(),
        base_url=base_url,
        keys=sender_keys(keys),
        activity=members,
        activity_id=or_missing(activity_id),
        activity_type=types[0] if ":" in types[0] else NAMESPACE + types[0],
        inboxes=inboxes,
        collection_sync=or_missing(_checked_collection(collection_sync, inboxes)),
        ordering_key=or_missing(ordering_key),
        trace_context=current_trace(),
    )


def _without_blind_copies(value: Any) -> Any:
    """ActivityPub forbids delivering them. A signed document cannot be changed, and stays whole."""
    if isinstance(value, list):
        return list(map(_without_blind_copies, value))
    if not isinstance(value, dict) or "signature" in value or "proof" in value:
        return value
    return {
        name: _without_blind_copies(member) if name == "object" else member
        for name, member in value.items()
        if name not in ("bto", "bcc")
    }


def messages_for(whole: FanoutMessage, max_bytes: int, runtime: Runtime) -> list[dict[str, Any]]:
    parts = list(_parts(whole, max_bytes))
    # With a key, always a fanout: a direct outbox message could overtake an earlier fanout.
    if whole.ordering_key is MISSING and len(whole.inboxes) < _FANOUT_THRESHOLD:
        return [outbox_message(part, inbox, runtime) for part in parts for inbox in part.inboxes]
    return [guarded(part.to_wire()) for part in parts]


def _parts(whole: FanoutMessage, max_bytes: int) -> Iterator[FanoutMessage]:
    def part(inboxes: dict[str, FanoutInbox], **changes: Any) -> FanoutMessage:
        return whole.model_copy(update={"id": new_id(), "inboxes": inboxes, **changes})

    repeated = _size([given(whole.ordering_key, ""), given(whole.collection_sync, "")])
    fixed = _size(part({})) + 2 * repeated + _OUTBOX_OVERHEAD_BYTES
    room = max_bytes - fixed
    if room < _SMALLEST_ENTRY_BYTES:
        raise PayloadTooLargeError(
            f"The activity and its keys take {fixed + _SMALLEST_ENTRY_BYTES:,} bytes as a message, "
            f"and the queue allows {max_bytes:,}. Link to its bulk instead of embedding it."
        )
    inboxes: dict[str, FanoutInbox] = {}
    used = 0
    for url, entry in whole.inboxes.items():
        size = _size({url: entry})
        if size > room:
            # An inbox is sent to once, so its actors cannot be split. A digest of only some
            # would be wrong.
            yield part({url: _shortened(url, entry, room)}, collection_sync=MISSING)
            continue
        if used + size > room or len(inboxes) == MAX_FANOUT_INBOXES:
            yield part(inboxes)
            inboxes, used = {}, 0
        inboxes[url] = entry
        used += size
    if inboxes:
        yield part(inboxes)


def _shortened(url: str, entry: FanoutInbox, room: int) -> FanoutInbox:
    shorter = entry.model_copy()
    while _size({url: shorter}) > room:
        if not shorter.actor_ids:
            raise PayloadTooLargeError(f"The inbox {url[:120]!r} does not fit beside the activity.")
        shorter.actor_ids = shorter.actor_ids[: len(shorter.actor_ids) // 2]
    logger.warning(
        "The %d actors of %r do not fit one message. It gets the activity, but without collection "
        "synchronisation.",
        len(entry.actor_ids),
        url,
    )
    return shorter


def _checked_collection(url: str | None, inboxes: dict[str, FanoutInbox]) -> str | None:
    if url is None:
        return None
    if not all(entry.actor_ids for entry in inboxes.values()):
        raise ValueError(
            "collection_sync needs to know the followers at each inbox. Give inboxes as actors, "
            'like {"id": actor_url, "inbox": inbox_url}.'
        )
    try:
        return parse_target(str(url)).url
    except AddressRefusedError:
        raise ValueError("collection_sync is the URL of the followers collection.") from None


def _size(value: object) -> int:
    return len(stringify(value).encode())
