"""What an actor has said and been told, for its owner to read and answer."""

from dataclasses import dataclass
from datetime import datetime

from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.sending.answering import as_answer
from fedify_netlify.activitypub.actors.sending.notes import plain_text
from fedify_netlify.activitypub.actors.sending.typed_notes import typed_note
from fedify_netlify.activitypub.actors.stored.audience import Visibility
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.actors.stored.reactions import read_reactions, shown
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.config import Site
from fedify_netlify.federation.actors import Actor


@dataclass(frozen=True)
class PostSummary:
    id: str
    text: str
    published: datetime
    likes: int
    boosts: int
    replies: int
    held: int


@dataclass(frozen=True)
class ReceivedItem:
    """A notification, or a reaction to `post`."""

    kind: str
    id: str
    account: str
    handle: str | None
    text: str
    time: datetime | None
    post: str | None
    visibility: str | None = None
    is_held: bool = False
    is_own: bool = False


async def list_posts(site: Site, name: str, start: int, size: int) -> tuple[list[PostSummary], int]:
    """Some of the public ones, newest first, and how many there are."""
    actor = site.actors[name]
    places = await actor._publisher.outbox.places()
    posts = await actor._publisher.outbox.posts_at(places[start : start + size])
    return await read_each(lambda post: _summary(actor, post), posts), len(places)


async def read_thread(
    site: Site, name: str, post_id: str
) -> tuple[PostSummary, list[ReceivedItem]]:
    """With the reactions that are shown, and then those that are held."""
    actor = site.actors[name]
    if (post := await actor.post(post_id)) is None:
        raise NotFoundError(f"{name} has no post {post_id[:200]}. It may have been deleted.")
    kept = [*await actor.reactions(post_id), *await actor.reactions(post_id, held=True)]
    return await _summary(actor, post), [_remark(reaction, post_id) for reaction in kept]


async def list_held_replies(site: Site, name: str) -> list[ReceivedItem]:
    """Oldest first. It reads the reactions of every post that has any."""
    actor = site.actors[name]
    home = actor._home

    async def held(key: tuple[str, ...]) -> list[ReceivedItem]:
        post_id = home.urls.post(key[0])
        found = [kept for kept in await read_reactions(home, key[0]) if kept.held is True]
        is_own = found and await actor.post(post_id)
        return [_remark(kept.to_wire(), post_id) for kept in found] if is_own else []

    threads = await read_each(held, await home.keys_under(("reactions",)))
    return sorted((reply for thread in threads for reply in thread), key=lambda r: str(r.time))


async def list_notifications(
    site: Site, name: str, start: int, size: int
) -> tuple[list[ReceivedItem], int]:
    """Some of them, newest first, and how many there are."""
    actor = site.actors[name]
    told = [notification async for notification in actor.notifications()]
    page = told[start : start + size]

    async def held_under(post_id: str) -> list[str]:
        kept = await read_reactions(actor._home, actor._home.urls.slug_in(post_id) or "")
        return [reaction.id for reaction in kept if reaction.held is True]

    posts = {item["post"] for item in page if item["kind"] == "reply" and "post" in item}
    held = {reply for found in await read_each(held_under, posts) for reply in found}
    return [_remark({**n, "held": n["id"] in held}, n.get("post")) for n in page], len(told)


async def draft_note(
    site: Site, name: str, text: str, parent: str | None
) -> tuple[Json, Visibility, list[str]]:
    """The note, its visibility and whom it mentions. Raises what publishing it would."""
    actor = site.actors[name]
    if not text.strip():
        raise ValueError("Write the text first.")
    await check_can_sign(site, name)
    note = typed_note(text) | ({"inReplyTo": parent} if parent else {})
    whole, visibility = await as_answer(actor._sender, note, None)
    mentions = [tag for tag in whole.get("tag", ()) if tag["type"] == "Mention"]
    mentioned = [tag.get("href") or tag["name"] for tag in mentions]
    (await actor._sender.blocks.current()).refuse(mentioned)
    actor._publisher._check_size(whole)
    return note, visibility or "public", mentioned


async def check_can_sign(site: Site, name: str) -> None:
    """Raises in a preview, and for a key variable that is unset or wrong."""
    await site.actors[name]._key.pair()


async def _summary(actor: Actor, post: Json) -> PostSummary:
    kept = await read_reactions(actor._home, actor._home.urls.slug_in(post["id"]) or "")
    kinds = [reaction.kind for reaction in shown(kept)]
    return PostSummary(
        post["id"],
        post.get("name") or plain_text(post),
        datetime.fromisoformat(post["published"]),
        likes=kinds.count("like"),
        boosts=kinds.count("boost"),
        replies=kinds.count("reply"),
        held=sum(reaction.held is True for reaction in kept),
    )


def _remark(item: Json, post: str | None) -> ReceivedItem:
    return ReceivedItem(
        item["kind"],
        item["id"],
        item["actor"],
        item.get("handle"),
        plain_text(item) or item.get("emoji", ""),
        _time(item.get("received") or item["published"]),
        post,
        item.get("visibility"),
        bool(item.get("held")),
        bool(item.get("own")),
    )


def _time(text: str) -> datetime | None:
    """None if it is unusable, which a reply's may be, since its sender wrote it."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else None
