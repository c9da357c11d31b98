"""Keeps the likes, boosts and whole thread of each public post in one entry."""

from collections.abc import Callable, Iterable
from functools import partial

from pydantic_core import MISSING

from fedify_netlify.activitypub.actors.stored.fair_share import fitted
from fedify_netlify.activitypub.actors.stored.home import PREFIX, Home, digest
from fedify_netlify.activitypub.actors.stored.ties import edit_ties, read_ties
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.generated.models.actor_records import (
    ReactionsRecord,
    SlugRecord,
    StoredReaction,
    TiesRecord,
)
from fedify_netlify.text.logs import get_logger

logger = get_logger()

MAX_RECORD_BYTES = 1_000_000
MAX_FROM_ONE_ACTOR = 20
_AUTHORS_ASKED = 4

Match = Callable[[StoredReaction], bool]


async def read_reactions(home: Home, slug: str) -> list[StoredReaction]:
    record = await home.read(ReactionsRecord, ("reactions", slug))
    return record.reactions if record else []


def shown(reactions: Iterable[StoredReaction]) -> list[StoredReaction]:
    """An account's like and its emoji count as one like."""
    first: dict[tuple[str, str], StoredReaction] = {}
    for kept in reactions:
        if kept.held is not True:
            first.setdefault((kept.actor, kept.id if kept.kind == "reply" else kept.kind), kept)
    return list(first.values())


async def thread_of(home: Home, post_id: str, authors: Iterable[str] = ()) -> str | None:
    """The slug of the post whose thread holds this one, which one of `authors` may have written."""
    if record := await home.read(SlugRecord, ("threads", digest(post_id))):
        return record.slug
    if slug := home.urls.slug_in(post_id):
        return slug
    # Replies that were stored before there were threads are known only to their author's ties.
    for author in list(authors)[:_AUTHORS_ASKED]:
        if slug := (await read_ties(home, author)).reactions.get(digest(post_id)):
            return slug
    return None


async def keep_reaction(home: Home, slug: str, new: StoredReaction, *, is_edit: bool) -> None:
    """An edit adds nothing, so it cannot bring back a reply that was removed."""
    lost: list[StoredReaction] = []
    is_kept = False

    def is_replaced(old: StoredReaction) -> bool:
        is_same = old.id == new.id or (old.kind == new.kind != "reply" and old.emoji == new.emoji)
        return is_same and old.actor == new.actor

    def in_place_of(old: StoredReaction) -> StoredReaction:
        kept = {"published": old.published, "updated": old.updated, "held": old.held}
        if old.content != new.content:
            # An approval covers only the text that was read.
            kept |= {"updated": home.now(), "held": old.held if old.held is True else new.held}
        return new.model_copy(update=kept)

    def change(record: ReactionsRecord | None) -> ReactionsRecord | None:
        nonlocal is_kept
        before = record.reactions if record else []
        after = [in_place_of(old) if is_replaced(old) else old for old in before]
        has_room = new.own is True or sum(o.actor == new.actor for o in before) < MAX_FROM_ONE_ACTOR
        if has_room and not is_edit and not any(map(is_replaced, before)):
            after.append(new)
        after = fitted(after, MAX_RECORD_BYTES, max)
        left = {(kept.actor, kept.id) for kept in after}
        lost[:] = [old for old in before if (old.actor, old.id) not in left]
        is_kept = (new.actor, new.id) in left
        return ReactionsRecord(version=1, reactions=after) if after else None

    def tie(ties: TiesRecord) -> None:
        ties.reactions[digest(new.id)] = slug

    await home.edit(ReactionsRecord, ("reactions", slug), change)
    await read_each(partial(_untie, home), lost)
    if is_kept:
        await edit_ties(home, new.actor, tie)
        if new.kind == "reply":
            await home.kv.set(
                (*PREFIX, "threads", digest(new.id)), SlugRecord(version=1, slug=slug)
            )
    elif not is_edit:
        logger.warning("The post %r has no room for a %s by %r.", slug, new.kind, new.actor)


async def approve_reaction(home: Home, slug: str, reaction_id: str) -> bool:
    def change(record: ReactionsRecord | None) -> ReactionsRecord | None:
        for kept in record.reactions if record else ():
            if kept.id == reaction_id:
                kept.held = MISSING
        return record

    record = await home.edit(ReactionsRecord, ("reactions", slug), change)
    return bool(record and any(kept.id == reaction_id for kept in record.reactions))


async def drop_reactions(home: Home, slug: str, match: Match) -> bool:
    """Whether any matched."""
    dropped: list[StoredReaction] = []

    def change(record: ReactionsRecord | None) -> ReactionsRecord | None:
        reactions = record.reactions if record else []
        dropped[:] = filter(match, reactions)
        rest = [reaction for reaction in reactions if not match(reaction)]
        return ReactionsRecord(version=1, reactions=rest) if rest else None

    await home.edit(ReactionsRecord, ("reactions", slug), change)
    await read_each(partial(_untie, home), dropped)
    return bool(dropped)


async def _untie(home: Home, old: StoredReaction) -> None:
    await edit_ties(home, old.actor, lambda ties: ties.reactions.pop(digest(old.id), None))
    if old.kind == "reply":
        await home.kv.delete((*PREFIX, "threads", digest(old.id)))
