"""One fediverse account, as its owner uses it."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from fedify_netlify.activitypub.activities import id_of
from fedify_netlify.activitypub.actors.audience import Visibility
from fedify_netlify.activitypub.actors.documents import actor_document, with_context
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.feed_changes import FeedChanges
from fedify_netlify.activitypub.actors.followers import (
    Follower,
    Followers,
    as_follower,
    follower_from,
)
from fedify_netlify.activitypub.actors.home import Home, Json
from fedify_netlify.activitypub.actors.keys import ActorKey
from fedify_netlify.activitypub.actors.posts import is_deleted
from fedify_netlify.activitypub.actors.publishing import Post, Publisher
from fedify_netlify.activitypub.actors.reactions import drop_reactions, read_reactions
from fedify_netlify.activitypub.actors.sender import ActorSender
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.wire import given
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.config import ActorConfig


class Actor:
    """A fediverse account. Get it from `site.actors`, or from `federation.find_actor`."""

    name: str
    """As in its handle."""

    def __init__(self, home: Home, name: str, profile: ActorConfig, *, listed: bool) -> None:
        self.name = name
        self._home = home
        self._profile = profile
        self._followers = Followers(home, name, tied=not listed)
        self._key = ActorKey(home, name, given(profile.key_variable, None))
        self._sender = ActorSender(home, name, self._key, self._followers)
        self._publisher = Publisher(self._sender)

    def __repr__(self) -> str:
        return f"<Actor {self.name}>"

    @property
    def id(self) -> str:
        """The URL that other servers know it by."""
        return self._sender.id

    @property
    def handle(self) -> str:
        """Such as `@blog@example.com`."""
        return f"@{self.name}@{self._home.urls.host}"

    async def publish(
        self, post: Post, *, visibility: Visibility | None = None, slug: str | None = None
    ) -> dict[str, Any]:
        """Stores a post, and sends it to its audience. Returns it as stored, with its "id".

        `slug` ends the id. It makes the call safe to repeat: the same post is not sent again, and
        another replaces it.
        """
        return await self._publisher.publish(post, slug=slug, visibility=visibility)

    async def update(self, post_id: str, changes: Post) -> dict[str, Any]:
        """Replaces the given members of a post, and sends the edit. None removes a member."""
        return await self._publisher.update(post_id, changes)

    async def delete(self, post_id: str) -> None:
        """Replaces a post with a Tombstone, and tells all who got it."""
        await self._publisher.delete(post_id)

    async def post(self, post_id: str) -> dict[str, Any] | None:
        """A post as it is stored. None if it is deleted, or not this actor's."""
        try:
            _, record = await self._publisher.own(post_id)
        except NotFoundError:
            return None
        return None if is_deleted(record) else record.object

    async def sync_feed(self, feed: str) -> FeedChanges:
        """Publishes, updates and deletes posts to match an Atom, RSS or JSON feed.

        `feed` is a path on the site, or a URL. The first run stores the entries and announces
        none. A post is deleted once it has left the feed and its page answers 404 or 410.
        """
        # Its libraries are packed only for a site that uses them.
        from fedify_netlify.activitypub.actors.feed_sync import sync_feed

        return await sync_feed(self._home, self.name, self._publisher, feed)

    async def reactions(self, post_id: str) -> list[dict[str, Any]]:
        """A post's likes, boosts and replies, oldest first. They are kept if `reactions` is set."""
        slug, _ = await self._publisher.own(post_id)
        return [reaction.to_wire() for reaction in await read_reactions(self._home, slug)]

    async def remove_reaction(self, post_id: str, reaction_id: str) -> bool:
        """Stops showing one, by its "id". False if the post has none such."""
        slug, _ = await self._publisher.own(post_id)
        return await drop_reactions(self._home, slug, lambda kept: kept.id == reaction_id)

    async def followers(self) -> AsyncIterator[Follower]:
        """The accepted followers, in no particular order."""
        async for actor_id, stored in self._followers.all():
            yield as_follower(actor_id, stored)

    async def follow_requests(self) -> AsyncIterator[Follower]:
        """Those who wait for `approve` or `reject`."""
        async for actor_id, stored in self._followers.all(approved=False):
            yield as_follower(actor_id, stored)

    async def approve(self, follower_id: str) -> None:
        """Accepts a follow request."""
        # A missing key is then noticed before anything is changed.
        await self._key.pair()
        follower = await self._followers.amend(_checked_id(follower_id), approved=True)
        if follower is None:
            raise self._unknown(follower_id)
        await self._sender.answer("Accept", follower_id, follower)

    async def reject(self, follower_id: str) -> None:
        """Refuses a follow request, or removes a follower, and tells its server."""
        follower = await self._followers.get(_checked_id(follower_id))
        if follower is None:
            raise self._unknown(follower_id)
        await self._sender.answer("Reject", follower_id, follower)
        await self._home.release_follow(given(follower.follow, None))
        await self._followers.remove([follower_id])

    @takes_batches("actors")
    async def import_followers(self, actors: Iterable[Mapping[str, Any]]) -> None:
        """Adds accounts that follow this id already, and sends nothing.

        Each is an actor's document, or just its "id" and "inbox". "follow" is its Follow's id.
        """
        if isinstance(actors, (str, Mapping)):
            raise TypeError("import_followers takes a list of actors.")
        new, now = {}, self._home.now()
        for place, actor in enumerate(actors):
            members = actor if isinstance(actor, Mapping) else {}
            stored = follower_from(members, follow=members.get("follow"), since=now, approved=True)
            if stored is None:
                raise ValueError(f'Actor {place} needs URLs as "id" and "inbox". None was added.')
            new[id_of(members) or ""] = stored
        if left_out := len(new) - len(await self._followers.add(new)):
            raise PayloadTooLargeError(f"{self.name} has no room for {left_out:,} of these.")

    async def announce_profile(self) -> None:
        """Sends the current name, summary, pictures and key to the followers' servers."""
        update = self._sender.activity("Update", object=await self._document(), to=[PUBLIC])
        await self._sender.send(with_context(update), to_followers=True)

    async def replace_key(self) -> None:
        """Adopts the key in `key_variable`, or else makes a new one, and announces it."""
        await self._key.replace()
        await self.announce_profile()

    async def aclose(self) -> None:
        """Does nothing: the connections are the site's."""

    async def _document(self) -> Json:
        pem = await self._key.public_pem()
        return actor_document(self._home.urls, self.name, self._profile, pem)

    def _unknown(self, follower_id: str) -> NotFoundError:
        return NotFoundError(
            f"{follower_id[:200]!r} neither follows {self.name} nor has asked to. Give the `id` of "
            "one of followers() or follow_requests()."
        )


def _checked_id(follower_id: str) -> str:
    if not isinstance(follower_id, str):
        raise TypeError("A follower is named by its id, as in follower.id.")
    return follower_id
