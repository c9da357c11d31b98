"""Brings an actor's posts in line with a feed. A run that is cut short can simply be repeated."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import unquote, urlsplit

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.addresses import MAX_SLUG_BYTES, is_slug
from fedify_netlify.activitypub.actors.errors import FeedError, NotFoundError
from fedify_netlify.activitypub.actors.feed_changes import FeedChanges
from fedify_netlify.activitypub.actors.feeds import FeedEntry, read_feed
from fedify_netlify.activitypub.actors.home import Home, Json, digest
from fedify_netlify.activitypub.actors.posts import is_deleted, read_post
from fedify_netlify.activitypub.actors.publishing import Publisher
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import FeedEntryRecord, FeedRecord
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.http.guarded import GuardedClient
from fedify_netlify.http.messages import Response

MAX_FEED_BYTES = 20_000_000
MAX_ENTRIES = 3000
MAX_ANNOUNCED = 20
MAX_PAGES_CHECKED = 32
_SAVE_EVERY = 64
_TIMEOUT = timedelta(seconds=10)
_LAST = datetime.max.replace(tzinfo=UTC)


async def sync_feed(home: Home, name: str, publisher: Publisher, address: str) -> FeedChanges:
    home.refuse_preview()
    if not isinstance(address, str) or not address.strip():
        raise ValueError('sync_feed takes the feed\'s path or URL, such as "/feed.xml".')
    # The site's own address is not a stranger's choice, and under `dev` it is on this machine.
    own_site = GuardedClient(timeout=_TIMEOUT, allow_private=True, runtime=home.runtime)
    try:
        return await _Run(home, name, publisher, address.strip(), own_site).run()
    finally:
        await own_site.aclose()


class _Run:
    def __init__(
        self, home: Home, name: str, publisher: Publisher, address: str, own_site: GuardedClient
    ) -> None:
        self._home = home
        self._name = name
        self._publisher = publisher
        self._own_site = own_site
        self._url = home.urls.absolute(address)
        self._key = ("feeds", name, digest(self._url.removeprefix(home.urls.origin)))
        self._changes = FeedChanges()
        self._known: dict[str, FeedEntryRecord] = {}
        self._slugs: set[str] = set()

    async def run(self) -> FeedChanges:
        entries = await self._entries()
        record = await self._home.read(FeedRecord, self._key) or await self._begin(entries)
        self._known = record.entries
        self._adopt_renamed(entries)
        self._slugs = {known.slug for known in self._known.values()}
        quiet = {*record.archive}
        oldest = datetime.fromisoformat(given(record.oldest, "0001-01-01T00:00:00Z"))
        new = [entry for entry in entries if digest(entry.id) not in self._known]
        news = [e for e in new if digest(e.id) not in quiet and (e.published or _LAST) >= oldest]
        announced = {entry.id for entry in news[-MAX_ANNOUNCED:]}
        archive = [entry for entry in new if entry.id not in announced]
        for start in range(0, len(archive), _SAVE_EVERY):
            part = archive[start : start + _SAVE_EVERY]
            self._changes.archived.extend(await read_each(self._archive, part))
            await self._save()
        for entry in entries:
            known = self._known.get(digest(entry.id))
            if known is None or known.digest != _digest_of(entry):
                await self._announce(entry, known)
                await self._save()
        if entries:
            await self._delete_gone({digest(entry.id) for entry in entries})
        await self._save()
        return self._changes

    async def _entries(self) -> list[FeedEntry]:
        """Oldest first."""
        try:
            response = await self._get(self._url, MAX_FEED_BYTES)
        except DeliveryError as error:
            raise FeedError(f"The feed {self._url} could not be fetched. {error}") from None
        if not response.is_success:
            raise FeedError(f"The feed {self._url} answered {response.status}. Check its address.")
        content_type = response.headers.get("content-type", "")
        entries = await asyncio.to_thread(read_feed, response.body, self._url, content_type)
        # Feeds list the newest first, which decides among equal dates.
        entries.reverse()
        return sorted(entries, key=lambda e: e.published or _LAST)[-MAX_ENTRIES:]

    async def _begin(self, entries: list[FeedEntry]) -> FeedRecord:
        """Notes the archive first, so that a repeat of this run does not take it for news."""
        oldest = entries[0].published if entries else None
        first = FeedRecord(
            version=1,
            oldest=or_missing(oldest.isoformat() if oldest else None),
            archive=[digest(entry.id) for entry in entries],
            entries={},
        )
        return await self._home.edit(FeedRecord, self._key, lambda rival: rival or first) or first

    def _adopt_renamed(self, entries: list[FeedEntry]) -> None:
        """Another generator gives the same pages other ids."""
        current = {digest(entry.id) for entry in entries}
        by_url = {known.url: key for key, known in self._known.items() if key not in current}
        for entry in entries:
            if entry.url in by_url and digest(entry.id) not in self._known:
                self._known[digest(entry.id)] = self._known.pop(by_url.pop(entry.url))

    async def _archive(self, entry: FeedEntry) -> str:
        return await self._store(entry, await self._free_slug(entry), announce=False)

    async def _announce(self, entry: FeedEntry, known: FeedEntryRecord | None) -> None:
        if known is None:
            slug = await self._free_slug(entry)
            self._changes.published.append(await self._store(entry, slug, announce=True))
        elif (record := await read_post(self._home, known.slug)) and is_deleted(record):
            # It was deleted by hand, which stands.
            known.digest = _digest_of(entry)
        else:
            self._changes.updated.append(await self._store(entry, known.slug, announce=True))

    async def _store(self, entry: FeedEntry, slug: str, *, announce: bool) -> str:
        post = self._fitted(entry.as_post()) | {"published": entry.published}
        stored = await self._publisher.publish(post, slug=slug, announce=announce)
        self._known[digest(entry.id)] = FeedEntryRecord(
            slug=slug,
            url=or_missing(entry.url),
            digest=_digest_of(entry),
            unlisted=False,
            checked=self._home.runtime.clock.now(),
        )
        return str(stored["id"])

    def _fitted(self, post: Json) -> Json:
        """One huge entry must not hold up the feed. Its page still has all of it."""
        for member in ("content", "summary", "name"):
            if len(stringify(post).encode()) > self._publisher.max_post_bytes * 0.9:
                post.pop(member, None)
        return post

    async def _free_slug(self, entry: FeedEntry) -> str:
        """The page's path, so that a template can name its post. A deleted post's is used up."""
        path = unquote(urlsplit(entry.url or "").path).strip("/").removeprefix("posts/")
        if not is_slug(path) or len(path.encode()) > MAX_SLUG_BYTES - 8:
            path = digest(entry.id)
        for number in count(1):
            slug = path if number == 1 else f"{path}-{number}"
            if slug in self._slugs:
                continue
            self._slugs.add(slug)
            record = await read_post(self._home, slug)
            if record is None or (
                record.actor == self._name
                and not is_deleted(record)
                and record.object.get("url") == entry.url
            ):
                break
        return slug

    async def _delete_gone(self, listed: set[str]) -> None:
        """Most feeds list only the latest entries, so it is the page that decides."""
        unlisted = [key for key, old in self._known.items() if key not in listed and old.url]
        # Those that have just left the feed come first, and the others take turns.
        unlisted.sort(key=lambda key: (self._known[key].unlisted, self._known[key].checked))
        due = [(key, self._known[key]) for key in unlisted[:MAX_PAGES_CHECKED]]
        answers = await asyncio.gather(*[self._is_gone(given(old.url, "")) for _, old in due])
        for (key, old), is_gone in zip(due, answers, strict=True):
            old.unlisted, old.checked = True, self._home.runtime.clock.now()
            if is_gone:
                post_id = self._home.urls.post(old.slug)
                try:
                    await self._publisher.delete(post_id)
                except NotFoundError:
                    pass
                else:
                    self._changes.deleted.append(post_id)
                del self._known[key]
        for key in listed:
            self._known[key].unlisted = False

    async def _is_gone(self, url: str) -> bool:
        try:
            return bool(url) and (await self._get(url, None)).status in (404, 410)
        except DeliveryError:
            return False

    async def _get(self, url: str, max_bytes: int | None) -> Response:
        client = self._own_site if origin_of_id(url) == self._home.origin() else self._home.client
        headers = {"accept": "*/*", "user-agent": "fedify-netlify", "cache-control": "no-cache"}
        return (await client.fetch("GET", url, headers, max_bytes=max_bytes))[1]

    async def _save(self) -> None:
        by_age = sorted(self._known.items(), key=lambda item: (item[1].unlisted, -item[1].checked))

        def saved(record: FeedRecord | None) -> FeedRecord | None:
            if record:
                record.entries = dict(by_age[:MAX_ENTRIES])
                record.archive = [key for key in record.archive if key not in self._known]
            return record

        await self._home.edit(FeedRecord, self._key, saved)


def _digest_of(entry: FeedEntry) -> str:
    return digest(stringify(entry.as_post()))
