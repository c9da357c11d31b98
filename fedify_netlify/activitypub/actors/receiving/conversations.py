"""What actors do with other servers' likes, boosts, posts and reports."""

from fedify_netlify.activitypub.activities import as_list, id_of, origin_of_id, types_of
from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.sending.documents import paragraphs
from fedify_netlify.activitypub.actors.sending.notes import (
    actors_named,
    author_members,
    named_in,
    shown_members,
    visibility_of,
)
from fedify_netlify.activitypub.actors.stored.audience import has_audience
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.actors.stored.posts import has_thread, read_post
from fedify_netlify.activitypub.actors.stored.reactions import (
    drop_reactions,
    keep_reaction,
    thread_of,
)
from fedify_netlify.activitypub.actors.stored.ties import read_ties
from fedify_netlify.activitypub.errors import is_temporary
from fedify_netlify.activitypub.inbox.listeners import Effect
from fedify_netlify.activitypub.inbox.reactions import Reaction, is_by
from fedify_netlify.core.wire import or_missing
from fedify_netlify.generated.models.actor_records import (
    PostRecord,
    StoredNotification,
    StoredReaction,
    TiesRecord,
)
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.text.printing import UNSTORABLE

_NOTIFIED_MEMBERS = ("id", "actor", "handle", "name", "url", "content")
_MAX_EMOJI = 100
_MAX_REPORTED = 20


class Conversations:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._home = directory.home

    async def like_or_boost(self, reaction: Reaction, activity: Json) -> Effect | None:
        """A like or boost, or its Undo."""
        slug, sender = self._home.urls.slug_in(reaction.post), reaction.actor
        post = await read_post(self._home, slug)
        if not slug or not post or not (author := await self._directory.find(post.actor)):
            return None
        if await author._refuses(sender):
            return Effect.BLOCKED
        emoji = or_missing(_emoji_of(activity["object"] if reaction.undone else activity))
        if reaction.undone:
            # Some servers give the undone activity a new id.
            if not await drop_reactions(
                self._home, slug, lambda r: (r.actor, r.id) == (sender, reaction.id)
            ):
                same = (sender, reaction.kind, emoji)
                await drop_reactions(self._home, slug, lambda r: (r.actor, r.kind, r.emoji) == same)
        elif reaction.kind == "boost" and not reaction.public:
            await self.withdraw(sender, reaction.id)
        elif _takes_reactions(post, author) and (own_id := _own_id(reaction.id, sender)):
            stored = StoredReaction(
                kind=reaction.kind,
                id=own_id,
                actor=sender,
                url=sender,
                published=self._home.now(),
                emoji=emoji,
            )
            await keep_reaction(self._home, slug, stored, is_edit=False)
        return None

    async def post(self, sender: str, activity: Json) -> Effect | None:
        """A Create or Update."""
        home, note, is_edit = self._home, activity["object"], "Update" in types_of(activity)
        note_id = _own_id(id_of(note), sender)
        if not note_id or not is_by(sender, note, note.get("attributedTo", sender)):
            return None
        parent_id = web_url(id_of(note.get("inReplyTo")))
        slug = await thread_of(home, parent_id, [sender, *named_in(note)]) if parent_id else None
        root = await read_post(home, slug)
        names = dict.fromkeys([*([root.actor] if root else ()), *actors_named(activity, home.urls)])
        concerned = [actor for name in names if (actor := await self._directory.find(name))]
        if not concerned:
            return None
        if not (concerned := [actor for actor in concerned if not await actor._refuses(sender)]):
            return Effect.BLOCKED
        visibility = visibility_of(
            {**(note if has_audience(note) else activity), "attributedTo": sender}
        )
        is_open = visibility in ("public", "unlisted")
        owner = next((a for a in concerned if root and a.name == root.actor), None)
        is_shown = bool(is_open and root and owner and _takes_reactions(root, owner))
        members = {"id": note_id, "actor": sender, **shown_members(note)}
        members |= await self._author(sender, concerned[0], insist=is_shown)
        concerned = [a for a in concerned if not await a._refuses(sender, members.get("handle"))]
        if slug and root and owner and owner in concerned and is_shown:
            reply = StoredReaction.from_wire({"kind": "reply", "published": home.now(), **members})
            reply.in_reply_to = or_missing(
                parent_id if home.urls.slug_in(parent_id) != slug else None
            )
            reply.held = or_missing(owner._profile.reactions == "approve" or None)
            await keep_reaction(home, slug, reply, is_edit=is_edit)
        elif is_edit and not is_open:
            await self.withdraw(sender, note_id)
        notified = {name: members[name] for name in _NOTIFIED_MEMBERS if name in members}
        notified |= {"received": home.now(), "visibility": visibility}
        for actor in concerned:
            about = {"post": root.object["id"]} if root and actor is owner else {}
            kind = "direct" if visibility == "direct" else "reply" if about else "mention"
            new = StoredNotification.from_wire({"kind": kind, **notified, **about})
            await self._directory.notify(actor, new, is_edit=is_edit)
        return None if concerned else Effect.BLOCKED

    async def report(self, sender: str, flag: Json) -> Effect | None:
        """A Flag names an account, and perhaps some of its posts."""
        about: dict[str, str | None] = {}
        for reported in map(id_of, as_list(flag.get("object"))[:_MAX_REPORTED]):
            if name := self._home.urls.name_in(reported):
                about.setdefault(name, None)
            elif post := await read_post(self._home, self._home.urls.slug_in(reported)):
                about[post.actor] = post.object["id"]
        for name, post_id in about.items():
            actor = await self._directory.find(name)
            if actor and web_url(sender) and not await actor._refuses(sender):
                text = flag.get("content")
                new = StoredNotification(
                    kind="report",
                    id=_own_id(id_of(flag), sender) or f"{sender}#{digest(str(flag))}",
                    actor=sender,
                    received=self._home.now(),
                    # Mastodon sends a report's comment as plain text.
                    content=shown_members(
                        {"content": paragraphs(text) if isinstance(text, str) else ""}
                    )["content"],
                    post=or_missing(post_id),
                )
                await self._directory.notify(actor, new)
        return None

    async def withdraw(self, sender: str, reaction_id: str | None) -> TiesRecord:
        ties = await read_ties(self._home, sender)
        if slug := ties.reactions.get(digest(reaction_id or "")):
            await drop_reactions(
                self._home, slug, lambda r: (r.actor, r.id) == (sender, reaction_id)
            )
        return ties

    async def _author(self, sender: str, actor: Actor, *, insist: bool) -> Json:
        """With `insist`, a temporary failure is raised, since readers will see the name."""
        try:
            return author_members(await self._home.lookup(sender, actor.name) or {})
        except DeliveryError as error:
            if insist and is_temporary(error):
                raise
            return {}


def _takes_reactions(post: PostRecord, author: Actor) -> bool:
    return bool(author._profile.reactions) and has_thread(post)


def _own_id(identifier: str | None, sender: str) -> str | None:
    is_own = web_url(sender) and origin_of_id(web_url(identifier) or "") == origin_of_id(sender)
    return identifier if is_own else None


def _emoji_of(activity: Json) -> str | None:
    emoji = activity.get("content") or activity.get("_misskey_reaction")
    if isinstance(emoji, str):
        return UNSTORABLE.sub("", emoji[:_MAX_EMOJI])
    return "" if "EmojiReact" in types_of(activity) else None
