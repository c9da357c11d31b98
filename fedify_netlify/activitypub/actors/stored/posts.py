"""Reads stored posts, and keeps the list of an actor's public ones."""

from datetime import datetime, timedelta

from pydantic_core import MISSING

from fedify_netlify.activitypub.actors.stored.audience import is_public
from fedify_netlify.activitypub.actors.stored.home import PREFIX, Home, Json
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import KvKey, epoch_ms
from fedify_netlify.generated.models.actor_records import PostRecord, SlugRecord

GRACE = timedelta(days=1)
"""How long the Delete of a post whose page has gone waits for that page to come back."""
KEEP_WITHDRAWN = timedelta(days=30)
WITHDRAWAL = "withdraw"
"""Starts the fragment of such a Delete's id."""

# For the clocks of two processes, and the time between a read and a write.
_MARGIN_SECONDS = 60
# Later than any date, so that newer posts sort first.
_END_OF_TIME_MS = 10**15


def post_key(slug: str) -> KvKey:
    return ("posts", slug)


def is_deleted(record: PostRecord) -> bool:
    return record.object.get("type") == "Tombstone"


def has_thread(record: PostRecord) -> bool:
    """A withdrawn post has one too: other servers may still show it, and it may return."""
    return is_public(record.object) and (record.withdrawn is not MISSING or not is_deleted(record))


def may_return_unseen(home: Home, record: PostRecord) -> bool:
    """Whether it is withdrawn, and its delayed Delete has surely not been sent yet."""
    soon = home.runtime.clock.now() + _MARGIN_SECONDS
    return record.withdrawn is not MISSING and soon < record.withdrawn.delete_at


async def read_post(home: Home, slug: str | None) -> PostRecord | None:
    return await home.read(PostRecord, post_key(slug)) if slug else None


async def name_page(home: Home, asked: str, slug: str) -> None:
    """Maps the slug of a renamed page to the one in its post's id, which cannot change."""
    await home.edit(SlugRecord, ("pages", asked), lambda _: SlugRecord(version=1, slug=slug))


async def post_of_page(home: Home, asked: str) -> tuple[str, PostRecord | None]:
    record = await read_post(home, asked)
    if (record is None or is_deleted(record)) and (
        page := await home.read(SlugRecord, ("pages", asked))
    ):
        return page.slug, await read_post(home, page.slug)
    return asked, record


class Outbox:
    """Its keys alone give the order, so a page reads no posts but its own."""

    def __init__(self, home: Home, name: str) -> None:
        self._home = home
        self._prefix = ("outbox", name)

    async def places(self) -> list[KvKey]:
        """A rank and a slug for each post, newest first."""
        return await self._home.keys_under(self._prefix)

    async def posts_at(self, places: list[KvKey]) -> list[Json]:
        records = await read_each(lambda place: read_post(self._home, place[1]), places)
        return [r.object for r in records if r and not is_deleted(r) and is_public(r.object)]

    async def follow(self, slug: str, record: PostRecord) -> None:
        """Lists a public post, and unlists a deleted one."""
        if not is_public(record.object):
            return
        rank = _END_OF_TIME_MS - epoch_ms(datetime.fromisoformat(record.object["published"]))
        key = (*PREFIX, *self._prefix, f"{rank:016}", slug)
        await (self._home.kv.delete(key) if is_deleted(record) else self._home.kv.set(key, True))
