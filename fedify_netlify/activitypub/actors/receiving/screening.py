"""Turns away, before any fetch or write, what the site's actors would only throw away."""

import math
from collections.abc import Awaitable, Callable, Sequence

from fedify_netlify.activitypub.activities import actors_of, id_of, origin_of_id, types_of
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.receiving.rates import ANY_ACTOR
from fedify_netlify.activitypub.actors.stored.blocks import Blocks
from fedify_netlify.activitypub.actors.stored.fair_share import domain_of
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.actors.stored.ties import read_ties
from fedify_netlify.activitypub.inbox.endpoint import TooManyRequests


class ActorsScreen:
    """What it reads is not verified yet, which is safe as it only ever turns away."""

    def __init__(self, directory: Directory, has_listener: Callable[[str], bool]) -> None:
        self._directory = directory
        self._has_listener = has_listener

    async def blocks(
        self, key_ids: Sequence[str], recipient: str | None, authors: Sequence[str] = ()
    ) -> bool:
        """At the shared inbox, only if every actor blocks a signer or an author.

        For an activity, which has authors, it raises TooManyRequests if the signer is paused.
        """
        if self._directory.is_empty:
            return False
        home, actors = self._directory.home, await self._directory.behind(recipient)
        for blocks in [a._sender.blocks for a in actors] or [Blocks(home, ANY_ACTOR, ())]:
            blocked = await blocks.current()
            if any(map(blocked.has, (*authors, *key_ids))):
                continue
            if authors and blocked.paused:
                signers = (domain_of(origin_of_id(key_id) or "") for key_id in key_ids)
                if until := max(blocked.paused.get(domain, 0) for domain in signers):
                    raise TooManyRequests(max(1, math.ceil(until - home.runtime.clock.now())))
            return False
        return True

    async def is_needless(self, activity: Json, knows_key: Callable[[], Awaitable[bool]]) -> bool:
        """Mastodon tells every server that it knows of each account's deletion."""
        account = actors_of(activity)[0]
        if types_of(activity) != ["Delete"] or id_of(activity.get("object")) != account:
            return False
        # The user's code may hold accounts that we know nothing of.
        if self._directory.is_empty or self._has_listener("Delete") or await knows_key():
            return False
        ties = await read_ties(self._directory.home, account)
        for actor in self._directory.listed.values():
            if await actor._followers.get(account) or await actor._following.get(account):
                return False
        return not (ties.follows or ties.reactions)
