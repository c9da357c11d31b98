"""What actors do with an activity before the user's listener gets it. All of it may be repeated."""

from typing import Any, Literal

from fedify_netlify.activitypub.activities import actors_of, id_of, origin_of_id, types_of
from fedify_netlify.activitypub.actors.audience import is_public
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.followers import (
    Followers,
    follower_from,
    handle_of,
    inboxes_of,
    web_url,
)
from fedify_netlify.activitypub.actors.home import Json, digest
from fedify_netlify.activitypub.actors.posts import is_deleted, read_post
from fedify_netlify.activitypub.actors.reactions import (
    MAX_REPLY_CHARACTERS,
    drop_reactions,
    keep_reaction,
)
from fedify_netlify.activitypub.actors.ties import forget_ties, read_ties
from fedify_netlify.activitypub.delivery.circuits import FailingServer
from fedify_netlify.activitypub.delivery.outbox import PermanentFailure
from fedify_netlify.activitypub.inbox.listeners import REFUSED
from fedify_netlify.activitypub.inbox.reactions import Reaction, reaction_in
from fedify_netlify.activitypub.sanitizing import sanitize_html
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import StoredFollower, StoredReaction, TiesRecord
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_MAX_NAME_LENGTH = 100


class Receiver:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._home = directory.home

    async def hear(self, context: object, activity: Json) -> Literal[True, "refused"] | None:
        """True for an Undo that found its Follow in effect. REFUSED for a Follow with no room."""
        self._home.refuse_preview()
        sender, types = actors_of(activity)[0], types_of(activity)
        thing = activity.get("object")
        thing = thing[0] if isinstance(thing, list) and len(thing) == 1 else thing
        if reaction := reaction_in(activity, self._home.origin()):
            await self._react(reaction, is_edit="Update" in types)
        elif "Follow" in types:
            return await self._follow(sender, id_of(thing), id_of(activity))
        elif "Undo" in types:
            return await self._undo(sender, thing) or None
        elif "Block" in types:
            for follower in await self._unfollow(sender, id_of(thing)):
                await self._home.release_follow(given(follower.follow, None))
        elif "Delete" in types and id_of(thing) == sender:
            await self._forget_account(sender)
        elif "Delete" in types:
            await self._withdraw(sender, id_of(thing))
        elif "Update" in types and id_of(thing) == sender and isinstance(thing, dict):
            await self._refresh(sender, thing)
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
    ) -> Literal["refused"] | None:
        if (actor := await self._directory.at(followed)) is None:
            return None
        document = await self._home.lookup(sender, actor.name)
        approved, now = actor._profile.follows == "accept", self._home.now()
        new = follower_from(document or {}, follow=follow_id, since=now, approved=approved)
        if new is None or id_of(document) != sender:
            logger.warning("%r cannot follow, as it is gone or has no usable inbox.", sender[:200])
            return None
        stored = (await actor._followers.add({sender: new})).get(sender)
        if stored is None:
            logger.warning("%s has no room for %r, whose Follow is rejected.", actor.name, sender)
            await actor._sender.answer("Reject", sender, new)
            return REFUSED
        if stored.approved:
            await actor._sender.answer("Accept", sender, new)
        return None

    async def _undo(self, sender: str, undone: Any) -> bool:
        """Whether the very Follow that it names was in effect."""
        embedded = undone if isinstance(undone, dict) else {}
        removed: list[StoredFollower] = []
        if "Follow" in types_of(embedded) and id_of(embedded.get("object")):
            removed += await self._unfollow(sender, id_of(embedded["object"]))
        elif undone_id := id_of(undone):

            def began_with_it(follower: StoredFollower) -> bool:
                return follower.follow == undone_id

            ties = await self._withdraw(sender, undone_id)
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

    async def _refresh(self, sender: str, document: Json) -> None:
        if inboxes := inboxes_of(document):
            changes = {"inbox": inboxes.inbox, "shared_inbox": inboxes.shared_inbox}
            changes["handle"] = or_missing(handle_of(document))
            for followers in self._followed(await read_ties(self._home, sender)):
                await followers.amend(sender, **changes)

    async def _withdraw(self, sender: str, reaction_id: str | None) -> TiesRecord:
        ties = await read_ties(self._home, sender)
        if slug := ties.reactions.get(digest(reaction_id or "")):
            await drop_reactions(
                self._home, slug, lambda r: (r.actor, r.id) == (sender, reaction_id)
            )
        return ties

    async def _react(self, reaction: Reaction, *, is_edit: bool) -> None:
        slug = self._home.urls.slug_in(reaction.post)
        post = await read_post(self._home, slug)
        if not slug or not post or is_deleted(post) or not is_public(post.object):
            return
        sender, kind = reaction.actor, reaction.kind
        if reaction.undone:
            await drop_reactions(self._home, slug, lambda r: (r.actor, r.kind) == (sender, kind))
        elif kind != "like" and not reaction.public:
            await self._withdraw(sender, reaction.id)
        elif (author := await self._directory.find(post.actor)) and author._profile.reactions:
            reaction_id = web_url(reaction.id)
            if (
                reaction_id
                and web_url(sender)
                and origin_of_id(reaction_id) == origin_of_id(sender)
            ):
                stored = await self._as_stored(reaction, reaction_id, author.name)
                await keep_reaction(self._home, slug, stored, is_edit=is_edit)

    async def _as_stored(self, reaction: Reaction, own_id: str, author: str) -> StoredReaction:
        stored = StoredReaction(
            kind=reaction.kind,
            id=own_id,
            actor=reaction.actor,
            url=reaction.actor,
            published=self._home.now(),
        )
        if reaction.kind == "reply":
            document = await self._home.lookup(reaction.actor, author) or {}
            name = document.get("name")
            stored.url = web_url(reaction.url) or own_id
            # Again, to close the tags that the cut leaves open.
            stored.content = sanitize_html((reaction.content or "")[:MAX_REPLY_CHARACTERS])
            stored.handle = or_missing(handle_of(document))
            stored.name = (
                name[:_MAX_NAME_LENGTH] if name and isinstance(name, str) else stored.handle
            )
        return stored

    def _followed(self, ties: TiesRecord) -> list[Followers]:
        return [self._followers_of(name) for name in {*self._directory.listed, *ties.follows}]

    def _followers_of(self, name: str) -> Followers:
        return Followers(self._home, name, tied=name not in self._directory.listed)
