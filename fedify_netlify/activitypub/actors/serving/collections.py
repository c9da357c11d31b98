"""An actor's collections, whole and by the page."""

import re
from contextlib import aclosing
from functools import partial
from urllib.parse import urlencode

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.sending.documents import wrapping
from fedify_netlify.activitypub.actors.stored.audience import is_public
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.actors.stored.posts import is_deleted, post_of_page
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.wire import given
from fedify_netlify.http.messages import Refusal

POSTS_IN_PAGE = 20
FOLLOWERS_IN_PAGE = 100
_FIRST = "0"


async def outbox(actor: Actor, cursor: str | None) -> Json:
    """A cursor names the last post before its page, so new posts do not shift the pages."""
    url, box = f"{actor.id}/outbox", actor._publisher.outbox
    places = await box.places()
    if cursor is None:
        return collection(url, totalItems=len(places), first=_page_url(url, _FIRST))
    _check_cursor(cursor, r"[0-9]{16}/.+")
    rest = [place for place in places if place > tuple(cursor.split("/", 1))]
    page = rest[:POSTS_IN_PAGE]
    creates = [wrapping("Create", "create", post) for post in await box.posts_at(page)]
    return _page(url, cursor, creates, "/".join(page[-1]) if len(rest) > len(page) else None)


async def featured(actor: Actor) -> Json:
    slugs = given(actor._profile.pinned, [])
    records = [record for _, record in await read_each(partial(post_of_page, actor._home), slugs)]
    own = [r.object for r in records if r and r.actor == actor.name and not is_deleted(r)]
    posts = [*filter(is_public, own)]
    return collection(f"{actor.id}/featured", totalItems=len(posts), orderedItems=posts)


async def accounts(actor: Actor, part: str, cursor: str | None) -> Json:
    """`part` is "followers" or "following"."""
    url, is_shown = f"{actor.id}/{part}", actor._profile.show_followers
    kept = actor._followers if part == "followers" else actor._following
    if cursor is None:
        total = await kept.count()
        first = {"first": _page_url(url, _FIRST)} if is_shown else {}
        return collection(url, totalItems=total, **first)
    if not is_shown:
        raise Refusal(403, "this actor does not show its followers")
    _check_cursor(cursor, "[0-9a-f]{32}")
    ids: list[str] = []
    async with aclosing(kept.all(after="" if cursor == _FIRST else cursor)) as rest:
        async for actor_id, _ in rest:
            if len(ids) == FOLLOWERS_IN_PAGE:
                return _page(url, cursor, ids, digest(ids[-1]))
            ids.append(actor_id)
    return _page(url, cursor, ids, None)


async def followers_at(actor: Actor, origin: str) -> Json:
    """Never in pages: a server drops each of its own followers that is missing here (FEP-8fcf)."""
    ids = [follower async for follower, _ in actor._followers.all()]
    url = f"{actor._sender.followers_url}?{urlencode({'base-url': f'{origin}/'})}"
    return collection(url, orderedItems=[i for i in ids if origin_of_id(i) == origin])


def collection(url: str, **members: object) -> Json:
    return {"id": url, "type": "OrderedCollection", **members}


def _page(url: str, cursor: str, items: object, next_cursor: str | None) -> Json:
    page = {"id": _page_url(url, cursor), "type": "OrderedCollectionPage", "partOf": url}
    following = {"next": _page_url(url, next_cursor)} if next_cursor else {}
    return {**page, "orderedItems": items, **following}


def _page_url(url: str, cursor: str) -> str:
    return f"{url}?{urlencode({'cursor': cursor})}"


def _check_cursor(cursor: str, pattern: str) -> None:
    if cursor != _FIRST and not re.fullmatch(pattern, cursor):
        raise Refusal(400, "this is no cursor of ours: follow the collection's `first` and `next`")
