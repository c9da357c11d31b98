"""The sweep's daily work for actors: it removes expired items from records that stay."""

from datetime import datetime, timedelta

from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.sending.publishing import forget_withdrawn
from fedify_netlify.activitypub.actors.stored.home import Home
from fedify_netlify.activitypub.actors.stored.posts import KEEP_WITHDRAWN
from fedify_netlify.activitypub.actors.stored.reactions import drop_reactions, read_reactions
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.actor_settings import ACTED_ON_AT_A_DEPLOY
from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import FeedRecord, StoredReaction

KEEP_UNANSWERED = timedelta(days=90)
"""For follow requests and held replies."""


async def tidy(directory: Directory) -> None:
    home, actors = directory.home, await directory.all()
    for key in await home.keys_under(("feeds",)):
        feed, now = await home.read(FeedRecord, ("feeds", *key)), home.runtime.clock.now()
        for entry in feed.entries.values() if feed else ():
            if now - given(entry.gone, now) > KEEP_WITHDRAWN.total_seconds():
                await forget_withdrawn(home, entry.slug)
    for actor in actors:
        await actor._notifications.drop_expired()
        await actor._sender.blocks.end_pauses()
    # Whatever `reactions` says now, since it may have said `approve` before.
    await read_each(lambda key: _drop_held(home, key), await home.keys_under(("reactions",)))
    # This sends activities, so it comes last, and not while the site's address has changed.
    if await home.known_address() == home.origin():
        await read_each(_reject_unanswered, actors)
        listed = list(directory.listed.values())
        if not any(ACTED_ON_AT_A_DEPLOY & actor._profile.to_wire().keys() for actor in listed):
            await read_each(lambda actor: actor._public_profile.announce_new_settings(), listed)


async def _drop_held(home: Home, key: KvKey) -> None:
    def has_ended(kept: StoredReaction) -> bool:
        return kept.held is True and _is_too_old(home, given(kept.updated, kept.published))

    if any(map(has_ended, await read_reactions(home, key[0]))):
        await drop_reactions(home, key[0], has_ended)


async def _reject_unanswered(actor: Actor) -> None:
    """The Reject lets the account ask again."""
    requests = actor._followers.all(approved=False)
    for account in [i async for i, asked in requests if _is_too_old(actor._home, asked.since)]:
        await actor.reject(account)


def _is_too_old(home: Home, instant: str) -> bool:
    return datetime.fromisoformat(home.now()) - datetime.fromisoformat(instant) > KEEP_UNANSWERED
