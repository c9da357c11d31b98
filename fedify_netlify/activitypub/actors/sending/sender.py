"""Sends an actor's activities. They share one ordering key, so each server gets them in order."""

from collections.abc import Mapping
from datetime import timedelta

from fedify_netlify.activitypub.actors.addresses import Addresses
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.stored.blocks import Blocks
from fedify_netlify.activitypub.actors.stored.followers import Followers, as_recipient
from fedify_netlify.activitypub.actors.stored.home import Home, Json
from fedify_netlify.activitypub.actors.stored.keys import ActorKey
from fedify_netlify.core.messages import new_id
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import RemoteInbox, StoredFollower
from fedify_netlify.generated.models.config import ActorConfig


class ActorSender:
    def __init__(
        self, home: Home, name: str, profile: ActorConfig, key: ActorKey, followers: Followers
    ) -> None:
        self.home = home
        self.name = name
        self.profile = profile
        self.blocks = Blocks(home, name, given(profile.blocked, ()))
        self.key = key
        self.followers = followers

    @property
    def id(self) -> str:
        return self.home.urls.actor(self.name)

    @property
    def former_ids(self) -> list[str]:
        """Those from before a change of domain, oldest first."""
        return [Addresses(origin).actor(self.name) for origin in self.home.urls.former]

    @property
    def key_id(self) -> str:
        return f"{self.id}#main-key"

    @property
    def followers_url(self) -> str:
        return f"{self.id}/followers"

    def activity(self, kind: str, *, by: str | None = None, **members: object) -> Json:
        """Its actor is `by` if that is one of the former ids, and otherwise the present id."""
        actor = by if by in self.former_ids else self.id
        return {"id": f"{actor}#{new_id()}", "type": kind, "actor": actor, **members}

    async def fetch(self, name: str) -> Json:
        """The account or post that the actor is about to act on."""
        self.home.refuse_preview()
        if not isinstance(name, str):
            raise TypeError('Give a handle or a URL, such as "@alice@example.com".')
        blocked = await self.blocks.current()
        blocked.refuse([name])
        if (document := await self.home.lookup(name, self.name)) is None:
            raise NotFoundError(f"There is no account or post {name[:200]!r}.")
        blocked.refuse([document["id"]])
        return document

    async def send(
        self,
        activity: Json,
        *,
        to_followers: bool = False,
        others: Mapping[str, RemoteInbox | StoredFollower] | None = None,
        delay: timedelta | None = None,
    ) -> None:
        """An activity of a former id is signed as that id. A delayed one has no ordering key."""
        await self.home.confirm_address()
        signer = activity["actor"] if activity["actor"] in self.former_ids else self.id
        options: Json = {"keys": [(await self.key.pair()).sender_key(f"{signer}#main-key")]}
        options |= {"delay": delay} if delay else {"ordering_key": f"actor/{self.name}"}
        followers = {i: f async for i, f in self.followers.all()} if to_followers else {}
        rest = {i: at for i, at in (others or {}).items() if i not in followers}
        # A Reject is how a blocked follower's server learns to show it no more.
        if (followers or rest) and activity["type"] != "Reject":
            blocked = await self.blocks.current()
            followers = {
                i: f for i, f in followers.items() if not blocked.has(i, given(f.handle, None))
            }
            rest = {i: at for i, at in rest.items() if not blocked.has(i)}
        if followers:
            await self.home.send_activity(
                activity,
                inboxes=[as_recipient(*follower) for follower in followers.items()],
                prefer_shared_inbox=True,
                collection_sync=self.followers_url if signer == self.id and not delay else None,
                **options,
            )
        # Apart, since the digest that goes to a shared inbox must cover followers alone.
        if rest:
            inboxes = [as_recipient(*other) for other in rest.items()]
            await self.home.send_activity(activity, inboxes=inboxes, **options)

    async def dismiss(self, actor_id: str, follower: StoredFollower) -> None:
        """Rejects the Follow of each id, as its server may have missed a change of domain."""
        await self.home.confirm_address()
        for followed in (*self.former_ids, self.id):
            await self.answer("Reject", actor_id, follower, followed=followed)

    async def answer(
        self, kind: str, actor_id: str, follower: StoredFollower, *, followed: str | None = None
    ) -> None:
        """Accepts or rejects a Follow, which may have been of a former id."""
        follow = {"type": "Follow", "actor": actor_id, "object": followed or self.id}
        if follow_id := given(follower.follow, None):
            follow["id"] = follow_id
        activity = self.activity(kind, by=followed, object=follow, to=[actor_id])
        await self.send(activity, others={actor_id: follower})
