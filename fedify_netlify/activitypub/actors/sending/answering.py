"""An actor's answers: whom they go to, and their place in a thread."""

from fedify_netlify.activitypub.activities import as_list, id_of
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.sending.notes import (
    author_members,
    named_in,
    shown_members,
    visibility_of,
)
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.audience import Visibility, has_audience, is_public
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.actors.stored.notifications import Notifications
from fedify_netlify.activitypub.actors.stored.posts import has_thread, is_deleted, read_post
from fedify_netlify.activitypub.actors.stored.reactions import (
    drop_reactions,
    keep_reaction,
    read_reactions,
    thread_of,
)
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import PostRecord, StoredReaction


async def as_answer(
    sender: ActorSender, post: Json, visibility: Visibility | None
) -> tuple[Json, Visibility | None]:
    """A reply with no audience mentions its parent's author, and has its parent's visibility."""
    parent_id = id_of(post.get("inReplyTo"))
    if parent_id:
        # A parent that is given whole may be private, and would be published with its answer.
        post = post | {"inReplyTo": parent_id}
    if not parent_id or has_audience(post):
        return post, visibility
    parent = await _known(sender, parent_id)
    if parent is None and visibility is None:
        document = await sender.home.lookup(parent_id, sender.name)
        if document is None:
            raise NotFoundError(
                f"There is no post {parent_id[:200]!r} to take the visibility from. Give "
                "`visibility`, and mention whom the answer is for. Nothing was published."
            )
        authors = filter(None, map(id_of, as_list(document.get("attributedTo"))[:1]))
        parent = visibility_of(document), [*authors]
    inherited, accounts = parent or (None, [])
    mentions = [{"type": "Mention", "href": a} for a in accounts if a not in named_in(post)]
    if mentions:
        post = post | {"tag": [*as_list(post.get("tag") or []), *mentions]}
    return post, visibility or inherited


async def show_in_thread(sender: ActorSender, record: PostRecord) -> None:
    """Adds, edits or removes a public answer."""
    home, post = sender.home, record.object
    if is_deleted(record):
        if (slug := await thread_of(home, post["id"])) and slug != home.urls.slug_in(post["id"]):
            await drop_reactions(home, slug, lambda kept: kept.id == post["id"])
        return
    parent_id = id_of(post.get("inReplyTo"))
    if not parent_id or not is_public(post) or not sender.profile.reactions:
        return
    slug = await thread_of(home, parent_id, named_in(post))
    root = await read_post(home, slug)
    if slug and root and has_thread(root):
        icon = given(sender.profile.icon, None)
        # Not the present id, which a change of domain makes another.
        author_id = post["attributedTo"]
        author = {"id": author_id, "preferredUsername": sender.name}
        author |= {"name": given(sender.profile.name, sender.name)}
        members = {"kind": "reply", "id": post["id"], "actor": author_id, "own": True}
        members |= author_members({**author, "icon": icon and home.urls.absolute(icon)})
        members |= {"published": post["published"], **shown_members(post)}
        if parent_id != root.object["id"]:
            members["inReplyTo"] = parent_id
        await keep_reaction(home, slug, StoredReaction.from_wire(members), is_edit=False)


async def _known(sender: ActorSender, post_id: str) -> tuple[Visibility, list[str]] | None:
    """Its visibility, and whom an answer is for, if the store can tell."""
    home = sender.home
    if own := await read_post(home, home.urls.slug_in(post_id)):
        visibility = visibility_of(own.object)
        # Not those who got a blind copy, whom a mention would give away.
        named = [a for a in named_in(own.object) if a in own.recipients]
        return visibility, named if visibility == "direct" else []
    if notification := await Notifications(home, sender.name).find(post_id):
        return given(notification.visibility, "direct"), [notification.actor]
    if slug := await thread_of(home, post_id):
        for kept in await read_reactions(home, slug):
            if kept.id == post_id:
                # It was public or unlisted, and the record does not say which.
                return "unlisted", [kept.actor]
    return None
