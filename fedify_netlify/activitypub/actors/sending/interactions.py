"""An actor follows, likes and boosts. Each is stored before it is sent, and may be repeated."""

from typing import Literal

from fedify_netlify.activitypub.activities import as_list, id_of
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.audience import is_public
from fedify_netlify.activitypub.actors.stored.followers import Followers, follower_from, inboxes_of
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.core.wire import given
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.actor_records import ApprovalRecord

ReactionType = Literal["Like", "Announce"]


class Interactions:
    def __init__(self, sender: ActorSender, following: Followers) -> None:
        self._sender = sender
        self._home = sender.home
        self._following = following

    async def follow(self, name: str) -> None:
        document = await self._sender.fetch(name)
        account = document["id"]
        follow = self._sender.activity("Follow", object=account, to=[account])
        new = follower_from(document, follow=follow["id"], since=self._home.now(), approved=False)
        if new is None:
            raise NotFoundError(f"{name[:200]!r} is no account with an inbox.")
        if not await self._following.add({account: new}):
            raise PayloadTooLargeError("Too many follows wait for an answer. Unfollow some.")
        await self._sender.send(follow, others={account: new})

    async def unfollow(self, name: str) -> bool:
        """It asks no server, since that of the account may be gone."""
        handle = f"@{name.removeprefix('@')}".lower()
        found = {
            account: stored
            async for account, stored in self._following.all(approved=None)
            if name == account or handle == given(stored.handle, "").lower()
        }
        await self._home.known_address()
        for account, stored in found.items():
            began_as = given(stored.follow, "").partition("#")[0]
            undo = self._sender.activity("Undo", by=began_as, to=[account])
            follow = {"id": stored.follow, "type": "Follow", "actor": undo["actor"]}
            undo["object"] = follow | {"object": account}
            await self._sender.send(undo, others={account: stored})
        return bool(await self._following.remove(found))

    async def answered(self, account: str, follow_id: str | None, *, is_accepted: bool) -> None:
        if is_accepted:
            await self._following.amend(account, approved=True)
        else:
            await self._following.remove([account], lambda old: follow_id in (None, old.follow))

    async def react(self, kind: ReactionType, url: str) -> None:
        post = await self._sender.fetch(url)
        author = id_of(next(iter(as_list(post.get("attributedTo"))), None))
        inboxes = inboxes_of(await self._sender.fetch(author)) if author else None
        if not author or not inboxes:
            raise NotFoundError(f"{url[:200]!r} is no post by an account with an inbox.")
        activity = self._sender.activity(kind, object=post["id"], to=[author])
        if kind == "Announce":
            if not is_public(post):
                raise ValueError("Only a public or unlisted post can be boosted.")
            activity |= {"to": [PUBLIC], "cc": [author, self._sender.followers_url]}
            activity["published"] = self._home.now()
        new = ApprovalRecord(version=1, activity=activity, recipients={author: inboxes})
        key = self._key(kind, post["id"])
        record = await self._home.edit(ApprovalRecord, key, lambda first: first or new) or new
        await self._send(record.activity, record)

    async def undo(self, kind: ReactionType, url: str) -> bool:
        key = self._key(kind, url)
        record = await self._home.read(ApprovalRecord, key)
        if record is None and (post := await self._home.lookup(url, self._sender.name)):
            key = self._key(kind, post["id"])
            record = await self._home.read(ApprovalRecord, key)
        if record is None:
            return False
        await self._home.known_address()
        undone = record.activity
        undo = self._sender.activity("Undo", by=undone["actor"], object=undone, to=undone["to"])
        await self._send(undo, record)
        await self._home.edit(ApprovalRecord, key, lambda _: None)
        return True

    async def _send(self, activity: Json, record: ApprovalRecord) -> None:
        is_boost = record.activity["type"] == "Announce"
        await self._sender.send(activity, to_followers=is_boost, others=record.recipients)

    def _key(self, kind: ReactionType, post_id: str) -> tuple[str, ...]:
        return ("approvals", self._sender.name, kind, digest(post_id))
