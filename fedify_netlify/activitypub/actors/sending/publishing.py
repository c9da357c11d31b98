"""Stores a post's changes, and sends each of them.

A change is stored together with its activity, which is struck off once it is enqueued. Whoever
changes the post next sends what is still there first. So a failure or a rival can repeat an
activity, under its own id, but cannot lose one or let a later one overtake it.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import MISSING

from fedify_netlify.activitypub.actors.addresses import MAX_SLUG_BYTES, is_slug
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.sending import feed_merging, quotes
from fedify_netlify.activitypub.actors.sending.answering import as_answer, show_in_thread
from fedify_netlify.activitypub.actors.sending.documents import wrapping
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored import audience
from fedify_netlify.activitypub.actors.stored.home import Home, Json
from fedify_netlify.activitypub.actors.stored.posts import (
    GRACE,
    WITHDRAWAL,
    Outbox,
    is_deleted,
    may_return_unseen,
    post_key,
    read_post,
)
from fedify_netlify.activitypub.actors.stored.reactions import drop_reactions
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.messages import new_id
from fedify_netlify.core.wire import or_missing
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.actor_records import (
    FeedRecord,
    PostRecord,
    RemoteInbox,
    Withdrawal,
)

Post = Mapping[str, Any] | BaseModel

_MAX_UNSENT = 4
# For the key, the envelope and some inboxes.
_MESSAGE_OVERHEAD_BYTES = 16_000
_FIXED = ("id", "type", "attributedTo", "published")
_NO_POSTS = ("Create", "Update", "Delete", "Announce", "Like", "Follow", "Undo", "Tombstone")


class Publisher:
    def __init__(self, sender: ActorSender) -> None:
        self._sender = sender
        self._home = sender.home
        self.outbox = Outbox(sender.home, sender.name)

    @property
    def max_post_bytes(self) -> int:
        return self._home.max_message_bytes - _MESSAGE_OVERHEAD_BYTES

    async def publish(
        self,
        post: Post,
        *,
        slug: str | None = None,
        visibility: audience.Visibility | None = None,
        announce: bool = True,
        from_feed: bool = False,
        was_silent: bool = False,
    ) -> Json:
        self._home.refuse_preview()
        await self._home.confirm_address()
        members = {"type": "Note", **_members(post)}
        slug = _checked_slug(new_id() if slug is None else slug)
        if not isinstance(members["type"], str) or members["type"] in _NO_POSTS:
            raise ValueError("publish takes the post itself, such as a Note or an Article.")
        own = {"id": self._home.urls.post(slug), "attributedTo": self._sender.id}
        for name, value in own.items():
            if members.setdefault(name, value) != value:
                raise ValueError(f"Leave `{name}` out: it is made from the actor and the slug.")
        members["published"] = _instant(members.get("published") or self._home.now())
        members, visibility = await as_answer(self._sender, members, visibility)
        members = audience.with_visibility(members, visibility, self._sender.followers_url)
        members, recipients = await audience.resolve(
            self._home, self._sender.name, members, {}, self._sender.blocks
        )
        if self._sender.profile.quotes and audience.is_public(members):
            members.setdefault("interactionPolicy", quotes.POLICY)
        members = {name: value for name, value in members.items() if value is not None}
        self._check_size(members)
        if announce:
            # A missing key is then noticed before anything is stored.
            await self._sender.key.pair()

        def change(record: PostRecord | None) -> PostRecord:
            post = _as_by(record.object["attributedTo"], members) if record else members
            fed = or_missing(feed_merging.fingerprints(post) if from_feed else None)
            if record is None:
                return PostRecord(
                    version=1,
                    actor=self._sender.name,
                    object=members,
                    revision=0,
                    recipients=recipients,
                    unsent=[wrapping("Create", "create", members)] if announce else [],
                    quiet=or_missing(None if announce else True),
                    from_feed=fed,
                )
            if from_feed and record.withdrawn is not MISSING and record.actor == self._sender.name:
                is_seen = self._bring_back(record, record.withdrawn)
                if is_seen:
                    kept = {name: record.object[name] for name in _FIXED}
                    record.object = feed_merging.merged(record, post) | kept
                    return _sent_again(record).model_copy(update={"from_feed": fed})
            if record.actor != self._sender.name or is_deleted(record):
                whose = "a deleted post's" if is_deleted(record) else f"{record.actor}'s"
                raise ValueError(f"The slug {slug!r} is {whose}. Choose another.")
            kept = {name: record.object[name] for name in _FIXED}
            if not from_feed:
                return self._revised(record, post | kept, recipients, announce)
            if was_silent and record.revision == 0:
                record.quiet = True
            post = feed_merging.merged(record, post) | kept
            is_news = announce and feed_merging.is_news(record, post)
            return self._revised(record, post, recipients, is_news).model_copy(
                update={"from_feed": fed}
            )

        return await self._apply(slug, change)

    async def update(self, post_id: str, changes: Post) -> Json:
        members = _members(changes)
        slug, record = await self.own(post_id)
        for name in _FIXED:
            if members.get(name, record.object[name]) != record.object[name]:
                raise ValueError(f"A post's `{name}` cannot change. Publish a new post.")
        languages = record.object.get("contentMap")
        if "content" in members and isinstance(languages, dict) and len(languages) == 1:
            # Some servers would go on showing the old text.
            members.setdefault(
                "contentMap", members["content"] and dict.fromkeys(languages, members["content"])
            )
        merged, recipients = await audience.resolve(
            self._home,
            self._sender.name,
            record.object | members,
            record.recipients,
            self._sender.blocks,
        )
        changed = {name: merged.get(name) for name in (*members, "to", "cc")}

        def change(record: PostRecord | None) -> PostRecord:
            if record is None or is_deleted(record):
                raise NotFoundError(f"The post {post_id} has been deleted.")
            after = {n: v for n, v in (record.object | changed).items() if v is not None}
            return self._revised(record, after, recipients, True)

        return await self._apply(slug, change)

    async def delete(self, post_id: str) -> None:
        slug, _ = await self.own(post_id)

        def change(record: PostRecord | None) -> PostRecord | None:
            if record and (record.withdrawn is not MISSING or not is_deleted(record)):
                record.withdrawn = MISSING
                self._make_tombstone(record, "delete")
            return record

        await self._apply(slug, change)
        await drop_reactions(self._home, slug, lambda _: True)

    async def withdraw(self, slug: str) -> str:
        """Hides a post at once. Its Delete is delayed, and is dropped if the post comes back."""
        await self.own(self._home.urls.post(slug))

        def change(record: PostRecord | None) -> PostRecord | None:
            if record and not is_deleted(record):
                # A change that was never sent is dropped, so only a new Create could bring it.
                wait = 0 if record.unsent else GRACE.total_seconds()
                due = self._home.runtime.clock.now() + wait
                record.withdrawn = Withdrawal(post=record.object, delete_at=due)
                self._make_tombstone(record, WITHDRAWAL)
            return record

        return str((await self._apply(slug, change))["id"])

    async def sign_withdrawals_again(self) -> None:
        """A delayed Delete holds the old key. A new revision cancels it, and sends another."""

        def change(record: PostRecord | None) -> PostRecord | None:
            if record and may_return_unseen(self._home, record):
                record.revision += 1
                self._make_tombstone(record, WITHDRAWAL)
            return record

        prefix = ("feeds", self._sender.name)
        for key in await self._home.keys_under(prefix):
            feed = await self._home.read(FeedRecord, (*prefix, *key))
            for entry in feed.entries.values() if feed else ():
                if entry.gone is not MISSING:
                    await self._apply(entry.slug, change)

    async def restore(self, slug: str) -> str:
        """Brings a withdrawn post back as it was."""

        def change(record: PostRecord | None) -> PostRecord | None:
            if record is None or record.withdrawn is MISSING:
                return record
            return _sent_again(record) if self._bring_back(record, record.withdrawn) else record

        return str((await self._apply(slug, change))["id"])

    async def own(self, post_id: str) -> tuple[str, PostRecord]:
        if not isinstance(post_id, str):
            raise TypeError('A post is named by its id, as in post["id"].')
        await self._home.known_address()
        slug = self._home.urls.slug_in(post_id)
        record = await read_post(self._home, slug)
        if not slug or not record or record.actor != self._sender.name:
            raise NotFoundError(
                f"{self._sender.name} has no post {post_id[:200]!r}. Give the `id` that publish "
                "returned."
            )
        return slug, record

    def _bring_back(self, record: PostRecord, withdrawn: Withdrawal) -> bool:
        """Whether other servers may have been told of its deletion."""
        is_seen = not may_return_unseen(self._home, record)
        record.object, record.withdrawn = withdrawn.post, MISSING
        record.revision += 1
        return is_seen

    def _make_tombstone(self, record: PostRecord, reason: str) -> None:
        if not is_deleted(record):
            post = record.object
            record.object = {name: post[name] for name in (*_FIXED, "to", "cc")}
            record.object |= {"type": "Tombstone", "formerType": post["type"]}
            record.object["deleted"] = self._home.now()
        # What was never sent need not be, and its text must not outlive the post.
        record.unsent = [wrapping("Delete", f"{reason}-{record.revision}", record.object)]

    def _revised(
        self, record: PostRecord, post: Json, recipients: dict[str, RemoteInbox], announce: bool
    ) -> PostRecord:
        if _content(post) == _content(record.object) and recipients.keys() <= {*record.recipients}:
            return record
        if _reach(post) != _reach(record.object):
            raise ValueError(
                "A post's visibility cannot change, since other servers keep the first. Delete "
                "it, and publish a new one."
            )
        record.revision += 1
        record.object = post | {"updated": self._home.now()}
        self._check_size(record.object)
        record.recipients |= recipients
        if announce:
            record.quiet = MISSING
            update = wrapping("Update", f"update-{record.revision}", record.object)
            record.unsent = [*record.unsent[: _MAX_UNSENT - 1], update]
        return record

    async def _apply(
        self, slug: str, change: Callable[[PostRecord | None], PostRecord | None]
    ) -> Json:
        record = await self._home.edit(PostRecord, post_key(slug), change)
        if record is None:
            raise NotFoundError(f"The post {slug!r} has been removed from the store.")
        try:
            await self.outbox.follow(slug, record)
            await show_in_thread(self._sender, record)
            await self._send_unsent(slug, record)
        except Exception as error:
            error.add_note(
                f"{record.object['id']} is stored, but perhaps not sent. Its next change sends it, "
                f"and so does repeating this call, for publish with slug={slug!r}."
            )
            raise
        return record.object

    async def _send_unsent(self, slug: str, record: PostRecord) -> None:
        sent = {activity["id"] for activity in record.unsent}
        to_followers, delay = audience.reaches_followers(record.object), None
        if record.withdrawn is not MISSING:
            seconds = record.withdrawn.delete_at - self._home.runtime.clock.now()
            delay = timedelta(seconds=max(seconds, 0))
        for activity in record.unsent:
            await self._sender.send(
                activity, to_followers=to_followers, others=record.recipients, delay=delay
            )

        def strike_off(current: PostRecord | None) -> PostRecord | None:
            if current:
                current.unsent = [a for a in current.unsent if a["id"] not in sent]
            return current

        if not sent:
            return
        latest = await self._home.edit(PostRecord, post_key(slug), strike_off)
        is_deleted_now = latest and is_deleted(latest) and not may_return_unseen(self._home, latest)
        if latest and is_deleted_now and not is_deleted(record):
            # A concurrent Delete may have been sent before this change, so it is sent again.
            again = wrapping("Delete", f"delete-after-{record.revision}", latest.object)
            await self._sender.send(again, to_followers=to_followers, others=latest.recipients)

    def _check_size(self, post: Json) -> None:
        if (size := len(stringify(post).encode())) > self.max_post_bytes:
            raise PayloadTooLargeError(
                f"The post takes {size:,} bytes, and the queue allows {self.max_post_bytes:,}. "
                "Link to its bulk instead of embedding it."
            )


async def forget_withdrawn(home: Home, slug: str) -> None:
    """Leaves only its Tombstone, unless it has come back."""

    def change(record: PostRecord | None) -> PostRecord | None:
        return record and record.model_copy(update={"withdrawn": MISSING})

    if (record := await read_post(home, slug)) and record.withdrawn is not MISSING:
        await drop_reactions(home, slug, lambda _: True)
        await home.edit(PostRecord, post_key(slug), change)


def _as_by(author: str, post: Json) -> Json:
    """Addressed to the followers of the id under which it was first published."""
    now, then = audience.followers_of(post), audience.followers_of({"attributedTo": author})
    return post | {
        "attributedTo": author,
        **{name: [then if to == now else to for to in post[name]] for name in ("to", "cc")},
    }


def _sent_again(record: PostRecord) -> PostRecord:
    """Those who were told of its deletion get it back, under its old id and date."""
    if record.quiet is not True:
        record.unsent.append(wrapping("Create", f"create-{record.revision}", record.object))
    return record


def _reach(post: Json) -> tuple[bool, bool]:
    return audience.is_public(post), audience.reaches_followers(post)


def _members(post: Post) -> Json:
    if not isinstance(post, (Mapping, BaseModel)):
        raise TypeError('A post is a mapping, such as {"type": "Note", "content": "<p>Hi</p>"}.')
    if isinstance(post, Mapping):
        post = {n: _instant(v) if isinstance(v, datetime) else v for n, v in post.items()}
    members: Json = parse(stringify(post))
    for name in ("content", "name", "summary"):
        if not isinstance(members.get(name), str | None):
            raise TypeError(f"A post's `{name}` is text, not a {type(members[name]).__name__}.")
    return members


def _content(post: Json) -> Json:
    return {name: value for name, value in post.items() if name != "updated"}


def _checked_slug(slug: str) -> str:
    if not isinstance(slug, str) or not is_slug(slug):
        raise ValueError(
            f'A slug is a path of at most {MAX_SLUG_BYTES} bytes, such as "hello" or "2026/hello".'
        )
    return slug


def _instant(value: object) -> str:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("`published` is a datetime, or text like 2026-01-05T09:00:00Z.") from None
    precision = "milliseconds" if moment.microsecond else "seconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
