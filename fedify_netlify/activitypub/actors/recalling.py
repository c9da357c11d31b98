"""Cancels queued deliveries that a later block, or a restored post, has made wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import id_of, types_of
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.stored.home import Home, Json
from fedify_netlify.activitypub.actors.stored.posts import WITHDRAWAL, may_return_unseen, read_post


async def recalled(
    directory: Directory, activity: Any, inboxes: Mapping[str, Sequence[str]]
) -> set[str]:
    """Those of the inboxes, each given with its accounts, that must not get the activity."""
    author = id_of(activity.get("actor")) if isinstance(activity, dict) else None
    if directory.is_empty or not author:
        return set()
    home = directory.home
    if not home.urls.name_in(author):
        await home.known_address()
    if (actor := await directory.at(author)) is None:
        return set()
    if await _is_outdated(home, activity):
        return {*inboxes}
    blocked = await actor._sender.blocks.current()
    # A Reject is how a blocked follower's server learns to show it no more.
    is_reject = "Reject" in types_of(activity)
    return {
        inbox
        for inbox, accounts in inboxes.items()
        if blocked.has_server(inbox)
        or (accounts and all(map(blocked.has_server if is_reject else blocked.has, accounts)))
    }


async def _is_outdated(home: Home, activity: Json) -> bool:
    post_id, _, change = (id_of(activity) or "").partition("#")
    is_withdrawal = change.startswith(f"{WITHDRAWAL}-")
    # A withdrawal has no ordering key, so it may have overtaken whatever still waits in one.
    may_be_overtaken = change.startswith(("create", "update"))
    if not (is_withdrawal or may_be_overtaken):
        return False
    if (record := await read_post(home, home.urls.slug_in(post_id))) is None:
        return False
    if record.withdrawn is MISSING:
        return is_withdrawal
    if is_withdrawal:
        return change != f"{WITHDRAWAL}-{record.revision}"
    return not may_return_unseen(home, record)
