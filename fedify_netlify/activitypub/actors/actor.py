"""One fediverse account, as its owner uses it."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from fedify_netlify.activitypub.activities import id_of, origin_of_id
from fedify_netlify.activitypub.actors.addresses import is_slug
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.sending import quotes
from fedify_netlify.activitypub.actors.sending.interactions import Interactions
from fedify_netlify.activitypub.actors.sending.moderation import Moderator
from fedify_netlify.activitypub.actors.sending.public_profile import PublicProfile
from fedify_netlify.activitypub.actors.sending.publishing import Post, Publisher
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored import reactions
from fedify_netlify.activitypub.actors.stored.audience import Visibility
from fedify_netlify.activitypub.actors.stored.followers import (
    Follower,
    Followers,
    as_follower,
    follower_from,
    web_url,
)
from fedify_netlify.activitypub.actors.stored.home import Home
from fedify_netlify.activitypub.actors.stored.keys import ActorKey
from fedify_netlify.activitypub.actors.stored.notifications import Notifications
from fedify_netlify.activitypub.actors.stored.posts import is_deleted, post_of_page, read_post
from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.wire import given
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.actor_records import PostRecord, StoredReaction
from fedify_netlify.generated.models.actor_reports import FeedChanges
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
        self._sender = ActorSender(home, name, profile, self._key, self._followers)
        self._following = Followers(home, name, tied=False, kind="following")
        self._notifications = Notifications(home, name)
        self._moderator = Moderator(self._sender, self._following, self._notifications)
        self._public_profile = PublicProfile(self._sender)
        self._interactions = Interactions(self._sender, self._following)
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
        another replaces it. An answer, which has `inReplyTo`, mentions its parent's author, and
        has the parent's visibility unless another is given.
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
        none. A post is hidden once it has left the feed and its page answers 404 or 410. Other
        servers get its Delete a day later, unless it has come back.
        """
        # Its libraries are packed only for a site that uses them.
        from fedify_netlify.activitypub.actors.feeds.sync import sync_feed

        return await sync_feed(self._sender, self._publisher, feed)

    async def reactions(self, post_id: str, *, held: bool = False) -> list[dict[str, Any]]:
        """A post's likes, boosts and thread, oldest first. They are kept if `reactions` is set.

        With `held`, the replies that wait for `approve_reaction` instead.
        """
        slug, _ = await self._publisher.own(post_id)
        if held:
            return [
                r.to_wire()
                for r in await reactions.read_reactions(self._home, slug)
                if r.held is True
            ]
        return [reaction.to_wire() for reaction in await self._shown_reactions(slug)]

    async def approve_reaction(self, post_id: str, reaction_id: str) -> bool:
        """Shows a held reply, by its "id". False if the post has none such."""
        slug, _ = await self._publisher.own(post_id)
        return await reactions.approve_reaction(self._home, slug, reaction_id)

    async def remove_reaction(self, post_id: str, reaction_id: str) -> bool:
        """Stops showing one, by its "id". False if the post has none such."""
        slug, _ = await self._publisher.own(post_id)
        return await reactions.drop_reactions(self._home, slug, lambda kept: kept.id == reaction_id)

    async def notifications(self) -> AsyncIterator[dict[str, Any]]:
        """Replies, mentions, direct messages, follows and reports of 30 days, newest first."""
        for notification in await self._notifications.all():
            yield notification.to_wire()

    async def block(self, party: str) -> None:
        """Blocks an account by its handle or id, or a domain, and removes what it has left."""
        await self._moderator.block(party)

    async def unblock(self, party: str) -> bool:
        """False if it was not blocked. What the block removed does not come back."""
        return await self._moderator.unblock(party)

    async def blocked(self) -> list[str]:
        """The domains, handles and ids that it blocks, with those of its profile."""
        return sorted((await self._sender.blocks.current()).entries)

    async def follow(self, account: str) -> None:
        """Asks to follow an account, by its handle or id. Your listeners then get its posts."""
        await self._interactions.follow(account)

    async def unfollow(self, account: str) -> bool:
        """False if the actor neither follows it nor has asked to."""
        return await self._interactions.unfollow(account)

    async def following(self) -> AsyncIterator[Follower]:
        """The accounts that have accepted the actor's follow."""
        async for actor_id, stored in self._following.all():
            yield as_follower(actor_id, stored)

    async def like(self, post_url: str) -> None:
        """Likes another server's post. A repeat sends the same activity."""
        await self._interactions.react("Like", post_url)

    async def unlike(self, post_url: str) -> bool:
        """False if the actor had not liked it."""
        return await self._interactions.undo("Like", post_url)

    async def boost(self, post_url: str) -> None:
        """Passes a public post on to the followers. A repeat sends the same activity."""
        await self._interactions.react("Announce", post_url)

    async def unboost(self, post_url: str) -> bool:
        """False if the actor had not boosted it."""
        return await self._interactions.undo("Announce", post_url)

    async def move_to(self, account: str) -> None:
        """Sends the followers on to an account that lists this one as an alias, for good."""
        await self._public_profile.move_to(account)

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
        self._home.refuse_preview()
        follower = await self._followers.get(_checked_id(follower_id))
        if follower is None:
            raise self._unknown(follower_id)
        # First, so that after a failure the request is still there to approve.
        await self._sender.answer("Accept", follower_id, follower)
        await self._followers.amend(follower_id, approved=True)

    async def reject(self, follower_id: str) -> None:
        """Refuses a follow request, or removes a follower, and tells its server."""
        follower = await self._followers.get(_checked_id(follower_id))
        if follower is None:
            raise self._unknown(follower_id)
        await self._sender.dismiss(follower_id, follower)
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
        await self._public_profile.announce()

    async def replace_key(self) -> None:
        """Adopts the key in `key_variable`, or else makes a new one, and announces it."""
        await self._key.replace()
        await self.announce_profile()
        await self._publisher.sign_withdrawals_again()

    async def aclose(self) -> None:
        """Does nothing: the connections are the site's."""

    async def _after_deploy(self) -> None:
        """Blocks are applied first, so that no new post goes to a blocked account."""
        await self._public_profile.note_deploy(is_applied=False)
        await self._moderator.apply_listed()
        if feed := given(self._profile.feed, None):
            await self.sync_feed(feed)
        await self._public_profile.announce(only_if_changed=True)
        await self._public_profile.note_deploy(is_applied=True)

    async def _is_up_to_date(self) -> bool:
        """Whether `_after_deploy` would change nothing.

        The settings come first: a run that starts after that read fetches this deploy's feed.
        """
        if not await self._public_profile.is_deployed():
            return False
        if feed := given(self._profile.feed, None):
            from fedify_netlify.activitypub.actors.feeds.sync import is_in_sync

            return await is_in_sync(self._sender, self._publisher, feed)
        return True

    async def _post_id(self, slug: str) -> str:
        """A post's own slug comes before a renamed page's, or a repeated `delete` could hit two."""
        if is_slug(slug) and await read_post(self._home, slug) is None:
            slug, _ = await post_of_page(self._home, slug)
        return self._home.urls.post(slug)

    async def _parent_id(self, url: str) -> str:
        """People copy a post's page, which need not be its id. A private one may not be fetched."""
        if self._home.urls.slug_in(url) or await self._notifications.find(url):
            return url
        return str((await self._sender.fetch(url))["id"])

    async def _refuses(self, account: str, handle: str | None = None) -> bool:
        return (await self._sender.blocks.current()).has(account, handle)

    async def _shown_reactions(self, slug: str) -> list[StoredReaction]:
        kept = await reactions.read_reactions(self._home, slug)
        if kept and self._sender.blocks.listed:
            # A block that is new in the profile has not removed anything yet.
            blocked = await self._sender.blocks.current()
            kept = [r for r in kept if not blocked.has(r.actor, given(r.handle, None))]
        return reactions.shown(kept)

    async def _lets_quote(self, post: PostRecord, quoter: str, quote_id: str) -> bool:
        is_open = self._profile.quotes and post.object.get("interactionPolicy") == quotes.POLICY
        is_own = web_url(quote_id) and origin_of_id(quote_id) == origin_of_id(quoter)
        return bool(is_open and is_own) and not await self._refuses(quoter)

    def _unknown(self, follower_id: str) -> NotFoundError:
        return NotFoundError(
            f"{follower_id[:200]!r} neither follows {self.name} nor has asked to. Give the `id` of "
            "one of followers() or follow_requests()."
        )


def _checked_id(follower_id: str) -> str:
    if not isinstance(follower_id, str):
        raise TypeError("A follower is named by its id, as in follower.id.")
    return follower_id
