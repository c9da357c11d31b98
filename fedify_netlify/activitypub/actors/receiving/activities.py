"""What actors do with an activity before the user's listener gets it. All of it may be repeated."""

from typing import Any

from fedify_netlify.activitypub.activities import actors_of, id_of, types_of
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.receiving.conversations import Conversations
from fedify_netlify.activitypub.actors.sending import quotes
from fedify_netlify.activitypub.actors.sending.documents import with_context
from fedify_netlify.activitypub.actors.sending.public_profile import lists_alias
from fedify_netlify.activitypub.actors.stored.followers import (
    Followers,
    follower_from,
    handle_of,
    inboxes_of,
)
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.actors.stored.notifications import Match, Notifications
from fedify_netlify.activitypub.actors.stored.posts import read_post
from fedify_netlify.activitypub.actors.stored.reactions import drop_reactions
from fedify_netlify.activitypub.actors.stored.ties import forget_ties, read_ties
from fedify_netlify.activitypub.delivery.circuits import FailingServer
from fedify_netlify.activitypub.delivery.outbox import PermanentFailure
from fedify_netlify.activitypub.inbox.listeners import Effect
from fedify_netlify.activitypub.inbox.reactions import reaction_in
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import (
    StoredFollower,
    StoredNotification,
    TiesRecord,
)
from fedify_netlify.text.logs import get_logger

logger = get_logger()


class Receiver:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._home = directory.home
        self._conversations = Conversations(directory)

    async def receive(self, context: Any, activity: Json) -> Effect | None:
        self._home.refuse_preview()
        await self._home.known_address()
        sender, types = actors_of(activity)[0], types_of(activity)
        actors = await self._directory.behind(context.recipient)
        for actor in actors:
            await actor._moderator.apply_listed()
        if actors and all([await actor._refuses(sender) for actor in actors]):
            return Effect.BLOCKED
        thing = activity.get("object")
        reactions = (reaction_in(activity, origin) for origin in self._home.urls.origins)
        reaction = next(filter(None, reactions), None)
        if reaction and reaction.kind != "reply":
            return await self._conversations.like_or_boost(reaction, activity)
        if "Follow" in types:
            return await self._follow(sender, id_of(thing), id_of(activity))
        if "Undo" in types:
            return Effect.UNDONE if await self._undo(sender, thing) else None
        if "Block" in types:
            for follower in await self._unfollow(sender, id_of(thing)):
                await self._home.release_follow(given(follower.follow, None))
        elif "Delete" in types and id_of(thing) == sender:
            await self._forget_account(sender)
        elif "Delete" in types:
            await self._conversations.withdraw(sender, id_of(thing))
            await self._drop_notifications(sender, lambda kept: kept.id == id_of(thing))
        elif "Update" in types and id_of(thing) == sender and isinstance(thing, dict):
            await self._refresh(sender, thing)
        elif {"Create", "Update"} & {*types} and isinstance(thing, dict):
            return await self._conversations.post(sender, activity)
        elif "Flag" in types:
            return await self._conversations.report(sender, activity)
        elif {"Accept", "Reject"} & {*types}:
            await self._answered(sender, thing, is_accepted="Accept" in types)
        elif "Move" in types and id_of(thing) == sender:
            await self._moved(sender, id_of(activity.get("target")))
        elif quotes.REQUEST_TYPES & {*types}:
            return await self._quote(sender, activity)
        return None

    async def inbox_gone(self, context: object, failure: PermanentFailure) -> None:
        """A 404 is too often a server's passing mistake to cost it its followers."""
        author = failure.activity.get("actor") if isinstance(failure.activity, dict) else None
        if failure.status == 410 and (actor := await self._directory.at(id_of(author))):
            await actor._followers.remove(failure.actor_ids)

    async def host_given_up(self, context: object, server: FailingServer) -> None:
        names = {key[0] for key in await self._home.keys_under(("followers",))}
        await read_each(lambda name: self._followers_of(name).remove_at(server.host), names)

    async def _follow(
        self, sender: str, followed: str | None, follow_id: str | None
    ) -> Effect | None:
        if (actor := await self._directory.at(followed)) is None:
            return None
        if await actor._refuses(sender):
            return Effect.BLOCKED
        document = await self._home.lookup(sender, actor.name)
        approved, now = actor._profile.follows == "accept", self._home.now()
        new = follower_from(document or {}, follow=follow_id, since=now, approved=approved)
        if new is None or id_of(document) != sender:
            logger.warning("%r cannot follow, as it is gone or has no usable inbox.", sender[:200])
            return None
        if await actor._refuses(sender, given(new.handle, None)):
            return Effect.BLOCKED
        if followed != actor.id or await actor._public_profile.has_moved():
            await actor._sender.answer("Reject", sender, new, followed=followed)
            return Effect.REJECTED
        stored = (await actor._followers.add({sender: new})).get(sender)
        if stored is None:
            logger.warning("%s has no room for %r, whose Follow is rejected.", actor.name, sender)
            await actor._sender.answer("Reject", sender, new)
            return Effect.REJECTED
        if stored.approved:
            await actor._sender.answer("Accept", sender, new)
        notification = StoredNotification(
            kind="follow" if stored.approved else "follow-request",
            id=given(new.follow, sender),
            actor=sender,
            handle=new.handle,
            received=now,
        )
        await self._directory.notify(actor, notification)
        return None

    async def _answered(self, sender: str, follow: Any, *, is_accepted: bool) -> None:
        """The id of an actor's Follow starts with its own."""
        embedded = follow if isinstance(follow, dict) else {}
        if types_of(embedded) in ([], ["Follow"]):
            follower = id_of(embedded.get("actor")) or (id_of(follow) or "").partition("#")[0]
            if actor := await self._directory.at(follower):
                await actor._interactions.answered(sender, id_of(follow), is_accepted=is_accepted)

    async def _moved(self, sender: str, target: str | None) -> None:
        """Both accounts must say so: the old one by its Move, and the new one by its aliases."""
        if not target or target == sender or self._home.urls.name_in(target):
            return
        ties = await read_ties(self._home, sender)
        for name in sorted({*self._directory.listed, *ties.follows}):
            if (actor := await self._directory.find(name)) is None:
                continue
            follower = await actor._followers.get(sender)
            is_followed = await actor._following.get(sender)
            if not (follower or is_followed) or await actor._refuses(target):
                continue
            document = await self._home.lookup(target, name) or {}
            if id_of(document) != target or not lists_alias(document, sender):
                continue
            if not inboxes_of(document) or await actor._refuses(target, handle_of(document)):
                continue
            if follower:
                await _take_over(actor._followers, sender, follower, document)
            if is_followed:
                await actor.follow(target)
                await actor.unfollow(sender)

    async def _quote(self, sender: str, request: Json) -> Effect | None:
        post = await read_post(self._home, self._home.urls.slug_in(id_of(request.get("object"))))
        if not post or not (author := await self._directory.find(post.actor)):
            return None
        if await author._refuses(sender):
            return Effect.BLOCKED
        quote_id = id_of(request.get("instrument")) or ""
        if inboxes := inboxes_of(await self._home.lookup(sender, author.name) or {}):
            asked = {"id": id_of(request), "type": "QuoteRequest", "actor": sender}
            asked |= {"object": post.object["id"], "instrument": quote_id}
            reply = author._sender.activity(
                "Reject", by=post.object["attributedTo"], object=asked, to=[sender]
            )
            if await author._lets_quote(post, sender, quote_id):
                stamp = quotes.stamp(post.object, sender, quote_id)
                reply |= {"type": "Accept", "result": stamp["id"]}
            await author._sender.send(with_context(reply), others={sender: inboxes})
        return None

    async def _undo(self, sender: str, undone: Any) -> bool:
        """Whether the very Follow that it names was in effect."""
        embedded = undone if isinstance(undone, dict) else {}
        removed: list[StoredFollower] = []
        followed = id_of(embedded.get("object")) if "Follow" in types_of(embedded) else None
        name = self._home.urls.name_in(followed)
        # A server that follows our move leaves the former id, and that must not end the new follow.
        if followed and not (name and followed != self._home.urls.actor(name)):
            removed += await self._unfollow(sender, followed)
        elif undone_id := id_of(undone):

            def began_with_it(follower: StoredFollower) -> bool:
                return follower.follow == undone_id

            ties = await self._conversations.withdraw(sender, undone_id)
            for followers in self._followed(ties):
                removed += await followers.remove([sender], began_with_it)
        return any(follower.follow == id_of(undone) for follower in removed)

    async def _unfollow(self, sender: str, followed: str | None) -> list[StoredFollower]:
        name = self._home.urls.name_in(followed)
        return await self._followers_of(name).remove([sender]) if name else []

    async def _forget_account(self, sender: str) -> None:
        ties = await read_ties(self._home, sender)
        await read_each(lambda followers: followers.remove([sender]), self._followed(ties))
        for slug in set(ties.reactions.values()):
            await drop_reactions(self._home, slug, lambda kept: kept.actor == sender)
        if ties.follows or ties.reactions:
            await forget_ties(self._home, sender)
        for actor in self._directory.listed.values():
            await actor._following.remove([sender])
        await self._drop_notifications(sender, lambda _: True)

    async def _drop_notifications(self, sender: str, match: Match) -> None:
        for name in await self._directory.notified():
            await Notifications(self._home, name).drop(
                lambda n: n.actor == sender and match(n), sender=sender
            )

    async def _refresh(self, sender: str, document: Json) -> None:
        if inboxes := inboxes_of(document):
            changes = {"inbox": inboxes.inbox, "shared_inbox": inboxes.shared_inbox}
            changes["handle"] = or_missing(handle_of(document))
            for followers in self._followed(await read_ties(self._home, sender)):
                await followers.amend(sender, **changes)

    def _followed(self, ties: TiesRecord) -> list[Followers]:
        return [self._followers_of(name) for name in {*self._directory.listed, *ties.follows}]

    def _followers_of(self, name: str) -> Followers:
        return Followers(self._home, name, tied=name not in self._directory.listed)


async def _take_over(followers: Followers, old_id: str, old: StoredFollower, new: Json) -> None:
    """A request cannot be taken over, since an Accept would have no Follow to name."""
    successor = follower_from(new, follow=None, since=old.since, approved=True)
    if old.approved and successor:
        if known := await followers.get(new["id"]):
            successor.follow = known.follow
        if not await followers.add({new["id"]: successor}):
            return
    await followers.remove([old_id])
