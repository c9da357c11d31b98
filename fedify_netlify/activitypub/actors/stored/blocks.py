"""Whom an actor blocks: those that its profile lists, and those added at run time."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.stored.home import Home
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.actor_records import BlocksRecord, StoredBlock
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError

MAX_BLOCKS = 5000
MAX_PAUSED = 100
_PROFILE_PAGE = re.compile(r"^https?://([^/]+)/@([^/@]+)/?$")

Entries = dict[str, StoredBlock]
Pauses = dict[str, float]


def party_named(text: str) -> str:
    """One spelling for a domain, a handle or an account's id."""
    try:
        if "://" in text:
            target = parse_target(text.strip())
            return target.url if target.path != "/" else target.authority
        user, at, host = text.strip().removeprefix("@").rpartition("@")
        if bool(user) == bool(at) and not {*"/?#* @"} & {*user, *host}:
            domain = parse_target(f"https://{host}/").authority.rstrip(".")
            return f"@{user.lower()}@{domain}" if user else domain
    except (AddressRefusedError, TypeError, AttributeError):
        pass
    raise ValueError(
        f"{str(text)[:120]!r} is no domain, handle or id. Write spam.example, which covers its "
        "subdomains, or @troll@example.com."
    )


class Blocklist:
    def __init__(self, entries: Entries, paused: Pauses | None = None) -> None:
        self.entries = entries
        self.paused = paused or {}
        found = (given(name, "") for e in entries.values() for name in (e.id, e.handle))
        # A profile's page names its handle, even if its server would not tell us the id.
        handles = (_PROFILE_PAGE.sub(r"@\2@\1", party).lower() for party in entries)
        self._names = {*entries, *found, *handles} - {""}

    def has(self, account: str, handle: str | None = None) -> bool:
        """It needs no fetch: most servers end an id with the name in its handle."""
        if not self._names:
            return False
        try:
            target = parse_target(account.partition("#")[0])
        except AddressRefusedError:
            return False
        labels = target.host.rstrip(".").split(".")
        user = target.path.rstrip("/").rpartition("/")[2].removeprefix("@")
        names = {target.url, target.authority, f"@{user}@{target.authority}".lower()}
        names.update(".".join(labels[start:]) for start in range(len(labels)))
        return not self._names.isdisjoint({*names, (handle or "").lower()})

    def has_server(self, url: str) -> bool:
        return self.has(f"{origin_of_id(url)}/")

    def refuse(self, names: Iterable[str]) -> None:
        """Raises if the actor is about to address a blocked handle or URL."""
        for name in names:
            user, _, host = name.removeprefix("acct:").removeprefix("@").rpartition("@")
            if self.has(name if "://" in name else f"https://{host}/{user}"):
                raise ValueError(f"{name[:200]} is blocked, so nothing was sent. Unblock it first.")


class Blocks:
    def __init__(self, home: Home, name: str, listed: Iterable[str]) -> None:
        self._home = home
        self._key = ("blocks", name)
        self._listed = listed

    @cached_property
    def listed(self) -> set[str]:
        return set(map(party_named, self._listed))

    async def stored(self) -> Entries:
        record = await self._home.read(BlocksRecord, self._key)
        return record.blocks if record else {}

    async def current(self) -> Blocklist:
        record = await self._home.read(BlocksRecord, self._key)
        stored = record.blocks if record else {}
        entries = {party: StoredBlock(listed=True) for party in self.listed}
        entries |= {p: entry for p, entry in stored.items() if p in entries or not entry.listed}
        return Blocklist(entries, self._running(record))

    async def edit(self, change: Callable[[Entries], Entries]) -> None:
        def changed(record: BlocksRecord | None) -> BlocksRecord | None:
            blocks = change(record.blocks if record else {})
            if len(blocks) > MAX_BLOCKS:
                raise PayloadTooLargeError(f"An actor blocks {MAX_BLOCKS:,} parties at most.")
            return _record(blocks, self._running(record))

        await self._home.edit(BlocksRecord, self._key, changed)

    async def pause(self, domain: str, until: float) -> None:
        def changed(record: BlocksRecord | None) -> BlocksRecord | None:
            by_end = sorted((self._running(record) | {domain: until}).items(), key=lambda p: p[1])
            return _record(record.blocks if record else {}, dict(by_end[-MAX_PAUSED:]))

        await self._home.edit(BlocksRecord, self._key, changed)

    async def end_pauses(self) -> None:
        await self.edit(lambda blocks: blocks)

    def _running(self, record: BlocksRecord | None) -> Pauses:
        paused: Pauses = given(record.paused, {}) if record else {}
        now = self._home.runtime.clock.now()
        return {domain: until for domain, until in paused.items() if until > now}


def _record(blocks: Entries, paused: Pauses) -> BlocksRecord | None:
    record = BlocksRecord(version=1, blocks=blocks, paused=or_missing(paused or None))
    return record if blocks or paused else None
