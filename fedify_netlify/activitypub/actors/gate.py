"""Turns away, before any fetch or write, what the site's actors would only throw away."""

from collections.abc import Awaitable, Callable, Sequence

from fedify_netlify.activitypub.activities import actors_of, id_of, types_of
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.home import Json
from fedify_netlify.activitypub.actors.ties import read_ties


class Gate:
    """What it reads is not verified yet, which is safe as it only ever turns away."""

    def __init__(self, directory: Directory, has_listener: Callable[[str], bool]) -> None:
        self._directory = directory
        self._has_listener = has_listener

    async def blocks(self, accounts: Sequence[str], recipient: str | None) -> bool:
        """At the shared inbox, only if every actor blocks one of them."""
        actors = await self._directory.behind(recipient)
        for actor in actors:
            if not any(map((await actor._sender.blocks.current()).has, accounts)):
                return False
        return bool(actors)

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
