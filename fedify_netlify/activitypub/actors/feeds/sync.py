"""Brings an actor's posts in line with a feed. A run that is cut short can simply be repeated."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from itertools import count
from math import inf
from urllib.parse import urlsplit

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.errors import FeedError, NotFoundError
from fedify_netlify.activitypub.actors.feeds.entries import MAX_POST_BYTES, FeedEntry, page_key
from fedify_netlify.activitypub.actors.feeds.pages import Page, Pages
from fedify_netlify.activitypub.actors.feeds.reading import read_feed
from fedify_netlify.activitypub.actors.feeds.turns import feed_turn
from fedify_netlify.activitypub.actors.feeds.upgrade import silent_slugs
from fedify_netlify.activitypub.actors.sending.feed_merging import is_news
from fedify_netlify.activitypub.actors.sending.publishing import Publisher, forget_withdrawn
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.home import digest
from fedify_netlify.activitypub.actors.stored.posts import (
    GRACE,
    KEEP_WITHDRAWN,
    is_deleted,
    name_page,
    read_post,
)
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import FeedEntryRecord, FeedRecord, PostRecord
from fedify_netlify.generated.models.actor_reports import FeedChanges
from fedify_netlify.http.errors import DeliveryError

MAX_FEED_BYTES = 20_000_000
MAX_ENTRIES = 3000
MAX_ANNOUNCED = 20
MAX_PAGES_CHECKED = 32
_MAX_AWAITED = 256
SAVE_EVERY = 64
_LAST = datetime.max.replace(tzinfo=UTC)


async def sync_feed(sender: ActorSender, publisher: Publisher, address: str) -> FeedChanges:
    home = sender.home
    home.refuse_preview()
    if not isinstance(address, str) or not address.strip():
        raise ValueError('sync_feed takes the feed\'s path or URL, such as "/feed.xml".')
    await home.confirm_address()
    async with feed_turn(home, sender.name), aclosing(Pages(home)) as pages:
        return await _FeedSync(sender, publisher, address.strip(), pages).run()


async def is_in_sync(sender: ActorSender, publisher: Publisher, address: str) -> bool:
    """Whether a run would change no post."""
    async with aclosing(Pages(sender.home)) as pages:
        return await _FeedSync(sender, publisher, address.strip(), pages).is_needless()


class _FeedSync:
    def __init__(
        self, sender: ActorSender, publisher: Publisher, address: str, pages: Pages
    ) -> None:
        self._home = home = sender.home
        self._name = name = sender.name
        self._sender = sender
        self._profile = sender.profile
        self._publisher = publisher
        self._pages = pages
        self._url = home.urls.absolute(address)
        self._key = ("feeds", name, digest(self._url.removeprefix(home.urls.origin)))
        self._changes = FeedChanges()
        self._known: dict[str, FeedEntryRecord] = {}
        self._slugs: set[str] = set()
        self._saved: FeedRecord | None = None
        self._silent: set[str] = set()
        self._left_out: list[FeedEntry] = []
        """Those that `only` or `skip` exclude. If a filter is widened, they are not announced."""
        self._max_bytes = min(MAX_POST_BYTES, int(publisher.max_post_bytes * 0.9))

    async def is_needless(self) -> bool:
        entries = self._choose(await self._entries())
        record = await self._home.read(FeedRecord, self._key)
        if record is None or not {e.filter_digest for e in self._left_out} <= {*record.archive}:
            return False
        self._known = record.entries
        for entry in entries:
            known = self._known.get(digest(entry.id))
            if known is None or known.unlisted or known.gone is not MISSING:
                return False
            if known.digest != self._digest_of(entry):
                return False
        unlisted = self._known.keys() - {digest(entry.id) for entry in entries}
        due, origin = self._due(unlisted, has_new=False), self._origin_of(entries)

        async def is_as_known(key: str) -> bool:
            page = await self._pages.find(given(self._known[key].url, ""), origin)
            return (page is None) == (self._known[key].gone is not MISSING)

        if not all(await read_each(is_as_known, due)):
            return False
        if len(due) < len(unlisted) or not all(self._known[key].unlisted for key in due):
            await self._pass_turn(due)
        return True

    async def _pass_turn(self, checked: list[str]) -> None:
        """Notes when these pages were checked. That needs no lease, as it changes no post."""

        def change(record: FeedRecord | None) -> FeedRecord | None:
            for key in checked:
                if record and (known := record.entries.get(key)):
                    known.unlisted, known.checked = True, self._home.runtime.clock.now()
            return record

        await self._home.edit(FeedRecord, self._key, change)

    async def run(self) -> FeedChanges:
        listed = await self._entries()
        entries = self._choose(listed)
        record = await self._home.read(FeedRecord, self._key) or await self._begin(listed)
        self._saved = record.model_copy(deep=True)
        if record.silent is MISSING:
            record.silent = await silent_slugs(self._sender, record, listed)
        self._known, self._silent = record.entries, {*record.silent}
        await self._forget_long_gone()
        self._adopt_respelled(entries)
        gone = await self._check_pages(entries) if listed else []
        self._slugs = {known.slug for known in self._known.values()}
        quiet = {*record.archive}
        oldest = datetime.fromisoformat(given(record.oldest, "0001-01-01T00:00:00Z"))
        new = [entry for entry in entries if digest(entry.id) not in self._known]
        news = [e for e in new if quiet.isdisjoint((digest(e.id), e.filter_digest))]
        news = [entry for entry in news if (entry.published or _LAST) >= oldest]
        if any(entry.claims_date for entry in entries):
            # Among dated posts, an undated entry is a page such as "About".
            news = [entry for entry in news if entry.published]
        announced = {entry.id for entry in news[-MAX_ANNOUNCED:]}
        archive = [entry for entry in new if entry.id not in announced]
        for start in range(0, len(archive), SAVE_EVERY):
            part = archive[start : start + SAVE_EVERY]
            self._changes.archived.extend(await read_each(self._archive, part))
            await self._save()
        revised = 0
        for entry in entries:
            known = self._known.get(digest(entry.id))
            if known is None:
                post_id = await self._store(entry, await self._free_slug(entry), announce=True)
                self._changes.published.append(post_id)
                await self._save()
            elif known.gone is not MISSING or known.digest != self._digest_of(entry):
                await self._revise(entry, known)
                # A repeat of a revision sends nothing, so these need not be saved one by one.
                if (revised := revised + 1) % SAVE_EVERY == 0:
                    await self._save()
        await self._withdraw(gone)
        await self._save()
        return self._changes

    async def _entries(self) -> list[FeedEntry]:
        """Oldest first."""
        try:
            _, response = await self._pages.get(self._url, MAX_FEED_BYTES)
        except DeliveryError as error:
            raise FeedError(f"The feed {self._url} could not be fetched. {error}") from None
        if not response.is_success:
            raise FeedError(f"The feed {self._url} answered {response.status}. Check its address.")
        content_type = response.headers.get("content-type", "")
        entries = await asyncio.to_thread(read_feed, response.body, self._url, content_type)
        # Feeds list the newest first, which decides among equal dates.
        entries.reverse()
        return sorted(entries, key=lambda e: e.published or _LAST)[-MAX_ENTRIES:]

    def _choose(self, listed: list[FeedEntry]) -> list[FeedEntry]:
        only, skip = given(self._profile.only, None), given(self._profile.skip, [])
        entries = [e for e in listed if (only is None or e.matches(only)) and not e.matches(skip)]
        chosen = {entry.id for entry in entries}
        self._left_out = [entry for entry in listed if entry.id not in chosen]
        return entries

    async def _begin(self, entries: list[FeedEntry]) -> FeedRecord:
        """Notes the archive first, so that a repeat of this run does not take it for news."""
        oldest = entries[0].published if entries else None
        first = FeedRecord(
            version=1,
            oldest=or_missing(oldest.isoformat() if oldest else None),
            archive=[digest(entry.id) for entry in entries],
            entries={},
            silent=[],
        )
        return await self._home.edit(FeedRecord, self._key, lambda rival: rival or first) or first

    def _adopt_respelled(self, entries: list[FeedEntry]) -> None:
        """Another generator, or another setting, gives the same pages other ids."""
        current = {digest(entry.id) for entry in entries}
        left = {
            k: url
            for k, old in self._known.items()
            if k not in current and (url := given(old.url, ""))
        }
        # The pages may all have moved to another domain. A feed of links has many hosts.
        befores = {urlsplit(given(old.url, "")).hostname for old in self._known.values()}
        afters = {urlsplit(entry.url or "").hostname for entry in entries}
        is_one_site = len(befores - {None}) == len(afters - {None}) == 1
        for spelling in (str, page_key if is_one_site else _host_and_page):
            keys = {spelling(url): key for key, url in left.items() if key in self._known}
            for entry in entries:
                is_new = digest(entry.id) not in self._known
                if is_new and entry.url and (key := keys.pop(spelling(entry.url), None)):
                    self._known[digest(entry.id)] = self._known.pop(key)

    async def _check_pages(self, entries: list[FeedEntry]) -> list[str]:
        """Follows pages that are renamed or back, and returns the keys of those that are gone.

        Most feeds list only the latest entries, so it is the page that decides.
        """
        listed = {digest(entry.id): entry for entry in entries}
        new = {
            _host_and_page(e.url): k for k, e in listed.items() if e.url and k not in self._known
        }
        origin = self._origin_of(entries)
        for key in listed.keys() & self._known.keys():
            self._known[key].unlisted = False
        now = self._home.runtime.clock.now()

        async def check(key: str) -> bool:
            old = self._known[key]
            page = await self._pages.find(given(old.url, ""), origin)
            if page is None and old.gone is MISSING:
                return True
            if page and (successor := new.pop(_host_and_page(page.place), None)):
                self._known[successor] = self._known.pop(key)
                return False
            old.unlisted, old.checked = True, now
            if page and old.gone is not MISSING and key not in left_out:
                await self._restore(old, page)
            return False

        left_out = {digest(entry.id) for entry in self._left_out}
        due = self._due(self._known.keys() - listed.keys(), has_new=bool(new))
        are_gone = await read_each(check, due)
        return [key for key, is_gone in zip(due, are_gone, strict=True) if is_gone]

    def _origin_of(self, entries: list[FeedEntry]) -> str | None:
        """None for a feed of links to many sites."""
        origins = {origin_of_id(e.url) for e in (*entries, *self._left_out) if e.url}
        return origins.pop() if len(origins) == 1 else None

    def _due(self, unlisted: set[str], *, has_new: bool) -> list[str]:
        """Those that have just left the feed come first, and the others take turns."""
        known, now = self._known, self._home.runtime.clock.now()
        keys = [key for key, old in known.items() if key in unlisted and given(old.url, "")]
        keys.sort(key=lambda key: (known[key].unlisted, known[key].checked))
        # One whose Delete has not gone out yet cannot wait for its turn.
        awaited = [
            key for key in keys if now - given(known[key].gone, -inf) < GRACE.total_seconds()
        ][:_MAX_AWAITED]
        others = [key for key in keys if key not in awaited]
        just_left = sum(not known[key].unlisted for key in others)
        # New permalinks rename every page at once, and none of them is news.
        return [*others[: max(MAX_PAGES_CHECKED, just_left if has_new else 0)], *awaited]

    async def _restore(self, known: FeedEntryRecord, page: Page) -> None:
        if (record := await read_post(self._home, known.slug)) is None:
            return
        # If it is back already, an earlier run was cut short.
        post = record.object if record.withdrawn is MISSING else record.withdrawn.post
        if await asyncio.to_thread(page.shows, post):
            self._changes.updated.append(await self._publisher.restore(known.slug))
            known.gone = MISSING

    async def _archive(self, entry: FeedEntry) -> str:
        return await self._store(entry, await self._free_slug(entry), announce=False)

    async def _revise(self, entry: FeedEntry, known: FeedEntryRecord) -> None:
        record = await read_post(self._home, known.slug)
        if record and is_deleted(record) and record.withdrawn is MISSING:
            # It was deleted by hand, which stands.
            known.digest, known.gone = self._digest_of(entry), MISSING
        elif record and _was_edited_by_hand(record, entry, known):
            known.digest = self._digest_of(entry)
        else:
            self._changes.updated.append(await self._store(entry, known.slug, announce=True))

    async def _store(self, entry: FeedEntry, slug: str, *, announce: bool) -> str:
        post = entry.as_post(self._max_bytes) | {"published": entry.published}
        stored = await self._publisher.publish(
            post, slug=slug, announce=announce, from_feed=True, was_silent=slug in self._silent
        )
        self._silent.discard(slug)
        if slug != entry.slug:
            await name_page(self._home, entry.slug, slug)
        self._known[digest(entry.id)] = FeedEntryRecord(
            slug=slug,
            url=or_missing(entry.url),
            digest=self._digest_of(entry),
            unlisted=False,
            checked=self._home.runtime.clock.now(),
        )
        return str(stored["id"])

    async def _free_slug(self, entry: FeedEntry) -> str:
        """The slug of a deleted post is never used again."""
        for number in count(1):
            slug = entry.slug if number == 1 else f"{entry.slug}-{number}"
            if slug in self._slugs:
                continue
            self._slugs.add(slug)
            record = await read_post(self._home, slug)
            if record is None or (
                record.actor == self._name
                and not is_deleted(record)
                and _host_and_page(str(record.object.get("url"))) == _host_and_page(str(entry.url))
            ):
                break
        return slug

    async def _withdraw(self, gone: list[str]) -> None:
        """Their replies are kept for a while, since a draft may come back."""
        now = self._home.runtime.clock.now()
        for key in gone:
            old = self._known[key]
            with suppress(NotFoundError):
                self._changes.deleted.append(await self._publisher.withdraw(old.slug))
            old.unlisted, old.checked, old.gone = True, now, now

    async def _forget_long_gone(self) -> None:
        now = self._home.runtime.clock.now()
        for key, old in list(self._known.items()):
            if now - given(old.gone, now) > KEEP_WITHDRAWN.total_seconds():
                await forget_withdrawn(self._home, old.slug)
                del self._known[key]

    def _digest_of(self, entry: FeedEntry) -> str:
        return digest(stringify(entry.as_post(self._max_bytes)))

    async def _save(self) -> None:
        by_age = sorted(self._known.items(), key=lambda item: (item[1].unlisted, -item[1].checked))

        def saved(record: FeedRecord | None) -> FeedRecord | None:
            if record:
                record.entries, record.silent = dict(by_age[:MAX_ENTRIES]), sorted(self._silent)
                quiet = dict.fromkeys(
                    [*record.archive, *(entry.filter_digest for entry in self._left_out)]
                )
                record.archive = [key for key in quiet if key not in self._known][-MAX_ENTRIES:]
            return record

        if self._saved and saved(self._saved.model_copy()) != self._saved:
            stored = await self._home.edit(FeedRecord, self._key, saved)
            self._saved = stored and stored.model_copy(deep=True)


def _was_edited_by_hand(record: PostRecord, entry: FeedEntry, known: FeedEntryRecord) -> bool:
    """For a post of 0.2.0, which does not say what came from its feed."""
    if record.from_feed is not MISSING or is_deleted(record):
        return False
    fed = entry.as_first_stored()
    return known.digest == digest(stringify(fed)) and is_news(record, fed)


def _host_and_page(url: str) -> str:
    return f"{urlsplit(url).hostname}{page_key(url)}"
