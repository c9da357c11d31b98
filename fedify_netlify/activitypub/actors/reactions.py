"""Keeps the likes, boosts and replies of each public post in one entry."""

from collections.abc import Callable
from functools import partial

from fedify_netlify.activitypub.actors.home import Home, digest
from fedify_netlify.activitypub.actors.ties import edit_ties
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.generated.models.actor_records import (
    ReactionsRecord,
    StoredReaction,
    TiesRecord,
)
from fedify_netlify.text.logs import get_logger

logger = get_logger()

MAX_RECORD_BYTES = 1_000_000
MAX_REPLY_CHARACTERS = 10_000
MAX_FROM_ONE_ACTOR = 20

Match = Callable[[StoredReaction], bool]


async def read_reactions(home: Home, slug: str) -> list[StoredReaction]:
    record = await home.read(ReactionsRecord, ("reactions", slug))
    return record.reactions if record else []


async def keep_reaction(home: Home, slug: str, new: StoredReaction, *, is_edit: bool) -> None:
    """An edit adds nothing, so it cannot bring back a reply that was removed."""
    replaced: list[StoredReaction] = []
    is_kept = False

    def is_replaced(old: StoredReaction) -> bool:
        is_same = old.id == new.id or old.kind == new.kind != "reply"
        return is_same and old.actor == new.actor

    def change(record: ReactionsRecord | None) -> ReactionsRecord | None:
        nonlocal is_kept
        before = record.reactions if record else []
        replaced[:] = filter(is_replaced, before)
        after = [new if is_replaced(old) else old for old in before] if replaced else [*before, new]
        changed = ReactionsRecord(version=1, reactions=after)
        is_kept = (
            bool(replaced or not is_edit)
            and sum(old.actor == new.actor for old in after) <= MAX_FROM_ONE_ACTOR
            and len(stringify(changed).encode()) <= MAX_RECORD_BYTES
        )
        return changed if is_kept else record

    def tie(ties: TiesRecord) -> None:
        for old in replaced:
            ties.reactions.pop(digest(old.id), None)
        ties.reactions[digest(new.id)] = slug

    await home.edit(ReactionsRecord, ("reactions", slug), change)
    if is_kept:
        await edit_ties(home, new.actor, tie)
    elif not is_edit:
        logger.warning("The post %r has no room for a %s by %r.", slug, new.kind, new.actor)


async def drop_reactions(home: Home, slug: str, match: Match) -> bool:
    """Whether any matched."""
    dropped: list[StoredReaction] = []

    def change(record: ReactionsRecord | None) -> ReactionsRecord | None:
        reactions = record.reactions if record else []
        dropped[:] = filter(match, reactions)
        rest = [reaction for reaction in reactions if not match(reaction)]
        return ReactionsRecord(version=1, reactions=rest) if rest else None

    def untie(reaction: StoredReaction, ties: TiesRecord) -> None:
        ties.reactions.pop(digest(reaction.id), None)

    await home.edit(ReactionsRecord, ("reactions", slug), change)
    await read_each(lambda old: edit_ties(home, old.actor, partial(untie, old)), dropped)
    return bool(dropped)


async def forget_post(home: Home, slug: str) -> None:
    await drop_reactions(home, slug, lambda _: True)
