"""An actor's followers and follow requests, in at most 64 entries however many there are."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fedify_netlify.activitypub.activities import id_of
from fedify_netlify.activitypub.actors.stored.fair_share import domain_of
from fedify_netlify.activitypub.actors.stored.home import READS_AT_ONCE, Home, Json, digest
from fedify_netlify.activitypub.actors.stored.ties import edit_ties
from fedify_netlify.concurrency.loops import each, map_ahead, read_each
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import (
    FollowerShard,
    RemoteInbox,
    StoredFollower,
    TiesRecord,
)
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError

MAX_URL_LENGTH = 1024
MAX_SHARD_BYTES = 1_000_000
MAX_REQUESTS_IN_SHARD = 32
MAX_REQUESTS_OF_DOMAIN_IN_SHARD = 8
_MAX_USERNAME_LENGTH = 100

Members = dict[str, StoredFollower]


@dataclass(frozen=True)
class Follower:
    """A remote account that follows an actor or has asked to, or that the actor follows."""

    id: str
    inbox: str
    shared_inbox: str | None
    handle: str | None
    """Such as `@alice@example.com`: the name that it claims, at the host of its id."""
    since: datetime


class Followers:
    """With `tied`, the index in ties.py is kept up. The YAML's actors are few, and need none."""

    def __init__(self, home: Home, name: str, *, tied: bool, kind: str = "followers") -> None:
        self._home = home
        self._name = name
        self._tied = tied
        self._prefix = (kind, name)

    async def get(self, actor_id: str) -> StoredFollower | None:
        return (await self._read(_shard_of(actor_id))).get(actor_id)

    async def all(
        self, *, approved: bool | None = True, after: str = ""
    ) -> AsyncGenerator[tuple[str, StoredFollower]]:
        """In the order of their ids' digests, from the digest `after` on.

        With `approved` None, both those who follow and those who have asked to.
        """
        first = _shard_at(after) if after else ""
        shards = [key[0] for key in await self._home.keys_under(self._prefix) if key[0] >= first]
        async with aclosing(map_ahead(self._read, each(shards), READS_AT_ONCE)) as read:
            async for members in read:
                for place, actor_id in sorted((digest(member), member) for member in members):
                    if place > after and approved in (None, members[actor_id].approved):
                        yield actor_id, members[actor_id]

    async def count(self) -> int:
        return sum([1 async for _ in self.all()])

    async def add(self, new: Members) -> Members:
        """Returns them as stored, without those that found no room. Approval is never undone."""
        stored: Members = {}

        def add_to(members: Members, ids: list[str]) -> None:
            room = MAX_SHARD_BYTES - sum(_size(*member) for member in members.items())
            for actor_id in ids:
                stored.pop(actor_id, None)
                follower = new[actor_id].model_copy()
                if known := members.get(actor_id):
                    room += _size(actor_id, known)
                    follower.since = known.since
                    follower.approved |= known.approved
                elif not follower.approved and not _may_ask(actor_id, members):
                    continue
                if (size := _size(actor_id, follower)) <= room:
                    members[actor_id] = stored[actor_id] = follower
                    room -= size
                elif known:
                    room -= _size(actor_id, known)
                    known.approved = follower.approved
                    stored[actor_id] = known

        await self._edit(new, add_to)
        await self._retie(stored, lambda ties: ties.follows.append(self._name))
        return stored

    async def remove(
        self, ids: Iterable[str], only_if: Callable[[StoredFollower], bool] = lambda _: True
    ) -> list[StoredFollower]:
        """Returns those that were there."""
        removed: Members = {}

        def remove_from(members: Members, ids: list[str]) -> None:
            for actor_id in dict.fromkeys(ids):
                removed.pop(actor_id, None)
                if actor_id in members and only_if(members[actor_id]):
                    removed[actor_id] = members.pop(actor_id)

        def untie(ties: TiesRecord) -> None:
            ties.follows = [name for name in ties.follows if name != self._name]

        await self._edit(ids, remove_from)
        await self._retie(removed, untie)
        return [*removed.values()]

    async def remove_at(self, host: str) -> None:
        """Those whose deliveries go to `host`."""
        await self.remove([i async for i, f in self.all(approved=None) if _at(host, f)])

    async def amend(self, actor_id: str, **changes: Any) -> StoredFollower | None:
        """Adds nobody, so an Undo that came in between stands."""
        amended: StoredFollower | None = None

        def amend_in(members: Members, ids: list[str]) -> None:
            nonlocal amended
            amended = None
            if actor_id in members:
                members[actor_id] = amended = members[actor_id].model_copy(update=changes)

        await self._edit([actor_id], amend_in)
        return amended

    async def _retie(self, ids: Collection[str], change: Callable[[TiesRecord], None]) -> None:
        if self._tied:
            await read_each(lambda actor_id: edit_ties(self._home, actor_id, change), ids)

    async def _read(self, shard: str) -> Members:
        record = await self._home.read(FollowerShard, (*self._prefix, shard))
        return record.followers if record else {}

    async def _edit(self, ids: Iterable[str], change: Callable[[Members, list[str]], None]) -> None:
        by_shard = defaultdict(list)
        for actor_id in ids:
            by_shard[_shard_of(actor_id)].append(actor_id)

        async def edit(shard: str) -> None:
            def changed(record: FollowerShard | None) -> FollowerShard | None:
                record = record or FollowerShard(version=1, followers={})
                change(record.followers, by_shard[shard])
                return record if record.followers else None

            await self._home.edit(FollowerShard, (*self._prefix, shard), changed)

        await read_each(edit, by_shard)


def follower_from(
    document: Mapping[str, Any], *, follow: object, since: str, approved: bool
) -> StoredFollower | None:
    """None unless the actor's document has a usable id and inbox."""
    inboxes = inboxes_of(document)
    if inboxes is None:
        return None
    follow_id = follow if isinstance(follow, str) and len(follow) <= MAX_URL_LENGTH else None
    return StoredFollower(
        inbox=inboxes.inbox,
        shared_inbox=inboxes.shared_inbox,
        follow=or_missing(follow_id),
        handle=or_missing(handle_of(document)),
        since=since,
        approved=approved,
    )


def inboxes_of(document: Mapping[str, Any]) -> RemoteInbox | None:
    inbox, endpoints = web_url(id_of(document.get("inbox"))), document.get("endpoints")
    if not inbox or not web_url(id_of(document)):
        return None
    shared = web_url(id_of(endpoints.get("sharedInbox"))) if isinstance(endpoints, dict) else None
    return RemoteInbox(inbox=inbox, shared_inbox=or_missing(shared))


def handle_of(document: Mapping[str, Any]) -> str | None:
    name, actor_id = document.get("preferredUsername"), web_url(id_of(document))
    if not actor_id or not isinstance(name, str) or not 0 < len(name) <= _MAX_USERNAME_LENGTH:
        return None
    is_plain = name.isprintable() and not {"@", " "} & set(name)
    return f"@{name}@{parse_target(actor_id).authority}" if is_plain else None


def web_url(url: object) -> str | None:
    """`url` itself, if it is an http(s) URL that is short enough to keep."""
    if not isinstance(url, str) or len(url) > MAX_URL_LENGTH or not url.isprintable():
        return None
    try:
        parse_target(url)
    except AddressRefusedError:
        return None
    return url


def as_recipient(actor_id: str, inboxes: RemoteInbox | StoredFollower) -> Json:
    endpoints = {"sharedInbox": given(inboxes.shared_inbox, None)}
    return {"id": actor_id, "inbox": inboxes.inbox, "endpoints": endpoints}


def as_follower(actor_id: str, stored: StoredFollower) -> Follower:
    shared_inbox, handle = given(stored.shared_inbox, None), given(stored.handle, None)
    since = datetime.fromisoformat(stored.since)
    return Follower(actor_id, stored.inbox, shared_inbox, handle, since)


def _at(host: str, follower: StoredFollower) -> bool:
    return parse_target(given(follower.shared_inbox, follower.inbox)).authority == host


def _may_ask(actor_id: str, members: Members) -> bool:
    waiting = [domain_of(account) for account, member in members.items() if not member.approved]
    has_had_its_share = waiting.count(domain_of(actor_id)) >= MAX_REQUESTS_OF_DOMAIN_IN_SHARD
    return len(waiting) < MAX_REQUESTS_IN_SHARD and not has_had_its_share


def _size(actor_id: str, follower: StoredFollower) -> int:
    texts = (follower.inbox, follower.shared_inbox, follower.follow, follower.handle)
    return 120 + len("".join([actor_id, *(given(text, "") for text in texts)]).encode())


def _shard_of(actor_id: str) -> str:
    return _shard_at(digest(actor_id))


def _shard_at(place: str) -> str:
    return f"{int(place[:2], 16) // 4:02}"
