"""Turns the recipients that a user gives into Fedify's map of inboxes."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import ValidationError

from fedify_netlify.activitypub.activities import id_of, origin_of_id
from fedify_netlify.core.wire import explain
from fedify_netlify.generated.models.message import FanoutInbox
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# Inbox URLs and actor documents, or Fedify's own map from inbox URL to its recipients.
Inboxes = Iterable[str | Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]

_SHAPES = "inboxes is a list of inbox URLs, or of actors with an `id` and an `inbox`."


def gather_inboxes(inboxes: Inboxes, *, prefer_shared: bool) -> dict[str, FanoutInbox]:
    """Each inbox once, however it is spelled and however many actors share it."""
    if isinstance(inboxes, (str, bytes)) or not isinstance(inboxes, Iterable):
        raise TypeError(_SHAPES)
    if isinstance(inboxes, Mapping):
        entries = [(url, _read_entry(entry)) for url, entry in inboxes.items()]
    else:
        entries = [_read_recipient(recipient, prefer_shared) for recipient in inboxes]
    gathered: dict[str, FanoutInbox] = {}
    refusals: dict[str, str] = {}
    for url, entry in entries:
        if not isinstance(url, str):
            raise TypeError(_SHAPES)
        try:
            url = parse_target(url).url
        except AddressRefusedError as error:
            refusals[url] = str(error)
        if gathered.setdefault(url, entry) is not entry:
            gathered[url].actor_ids.extend(entry.actor_ids)
    if refusals and len(refusals) == len(gathered):
        raise ValueError(next(iter(refusals.values())))
    # One follower's bad address must not keep a post from all the others.
    for refusal in refusals.values():
        logger.warning("%s Its delivery will be a dead letter.", refusal)
    for entry in gathered.values():
        entry.actor_ids = list(dict.fromkeys(entry.actor_ids))
    return gathered


def synchronization_headers(collection: str, actor_ids: Sequence[str]) -> dict[str, str]:
    """Lets a server compare its followers with ours (FEP-8fcf)."""
    if not actor_ids or not (origin := origin_of_id(actor_ids[0])):
        return {}
    digest = 0
    for actor_id in set(actor_ids):
        digest ^= int.from_bytes(hashlib.sha256(actor_id.encode(errors="replace")).digest())
    parts = urlsplit(collection)
    query = [pair for pair in parse_qsl(parts.query, True) if pair[0] != "base-url"]
    url = parts._replace(query=urlencode([*query, ("base-url", f"{origin}/")])).geturl()
    value = f'collectionId="{collection}", url="{url}", digest="{digest:064x}"'
    return {"Collection-Synchronization": value}


def _read_recipient(recipient: object, prefer_shared: bool) -> tuple[str, FanoutInbox]:
    if isinstance(recipient, str):
        return recipient, FanoutInbox(actor_ids=[], shared_inbox=False)
    if not isinstance(recipient, Mapping):
        raise TypeError(_SHAPES)
    actor_id, own = id_of(recipient), id_of(recipient.get("inbox"))
    endpoints = recipient.get("endpoints")
    shared = id_of(endpoints.get("sharedInbox")) if isinstance(endpoints, Mapping) else None
    use_shared = bool(shared) and (prefer_shared or not own)
    url = shared if use_shared else own
    if not actor_id or not url:
        raise ValueError(f"The recipient {actor_id!r} needs both an `id` and an `inbox`.")
    return url, FanoutInbox(actor_ids=[actor_id], shared_inbox=use_shared)


def _read_entry(entry: object) -> FanoutInbox:
    if not isinstance(entry, Mapping):
        raise TypeError(_SHAPES)
    try:
        return FanoutInbox.from_wire({"actorIds": [], "sharedInbox": False, **entry})
    except ValidationError as error:
        raise ValueError(f"An inbox's entry is malformed: {explain(error)}.") from None
