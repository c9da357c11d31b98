"""What all the actors of a site share: its address, its store, and how to fetch and send."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.addresses import Addresses, is_loopback
from fedify_netlify.activitypub.actors.errors import AddressChangedError
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import instant_text
from fedify_netlify.core.kv import ABSENT, CasKvStore, KvKey, instant_of
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.errors import DeployContextError
from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models.actor_records import AddressRecord, PostRecord
from fedify_netlify.http.guarded import GuardedClient

Json = dict[str, Any]
M = TypeVar("M", bound=Model)

PREFIX = key_prefixes.ACTORS
ADDRESS_KEY = ("address",)
READS_AT_ONCE = 16


@dataclass(frozen=True)
class Home:
    kv: CasKvStore
    origin: Callable[[], str]
    runtime: Runtime
    client: GuardedClient
    send_activity: Callable[..., Awaitable[None]]
    lookup: Callable[[str, str], Awaitable[Json | None]]
    """Fetches a handle or URL, in the name of a local actor."""
    max_message_bytes: int
    release_follow: Callable[[str | None], Awaitable[None]]
    """Forgets that a Follow's id was handled, since some servers reuse it for the next Follow."""
    _confirmed: set[str] = field(default_factory=set)
    _former: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def urls(self) -> Addresses:
        origin = self.origin()
        return Addresses(origin, self._former.get(origin, ()))

    @property
    def federates(self) -> bool:
        return current_preview(self.runtime) is None

    def refuse_preview(self) -> None:
        if preview := current_preview(self.runtime):
            raise DeployContextError(
                f"Actors do nothing in the deploy context {preview.context!r}, "
                "since only the published site may federate. Run this in "
                "production, or under `fedify-netlify dev`."
            )

    async def known_address(self, *, settle: bool = False) -> str:
        """The origin that other servers know. From now on `urls` has the former ones too.

        With `settle`, the site is about to become known, so a first origin is stored.
        """
        origin = self.origin()
        if origin in self._confirmed or is_loopback(origin):
            return origin
        record = await self.read(AddressRecord, ADDRESS_KEY)
        is_stored = settle or record is not None
        if record is None:
            record = first = AddressRecord(
                version=1, origin=await self._origin_of_posts() or origin
            )
            if settle:
                record = await self.edit(AddressRecord, ADDRESS_KEY, lambda r: r or first) or first
        known = (*given(record.former, ()), record.origin)
        self._former[origin] = tuple(other for other in known if other != origin)
        # A mismatch is not cached, so that a running process notices when it is put right.
        if is_stored and record.origin == origin:
            self._confirmed.add(origin)
        return record.origin

    async def confirm_address(self) -> None:
        """Netlify changes URL when a domain is added, and every id would change with it."""
        if (known := await self.known_address(settle=True)) != (origin := self.origin()):
            raise AddressChangedError(
                f"The site's address is now {origin}, but other servers know its actors at "
                f"{known}. To move them with their followers, run `fedify-netlify actors "
                f'change-domain {origin}`. To keep their handles, put `site: {{url: "{known}"}}` '
                "in the YAML: the pages can be at any domain."
            )

    async def _origin_of_posts(self) -> str | None:
        """The origin of the newest posts. None if one of them is at the present origin."""
        newest = sorted(key[1:] for key in await self.keys_under(("outbox",)))[:READS_AT_ONCE]
        posts = await read_each(lambda key: self.read(PostRecord, ("posts", key[1])), newest)
        origins = [origin_of_id(post.object["id"]) for post in posts if post]
        if self.origin() in origins:
            return None
        return next((origin for origin in origins if origin and not is_loopback(origin)), None)

    def now(self) -> str:
        return instant_text(instant_of(self.runtime.now_ms()))

    async def read(self, model: type[M], key: KvKey) -> M | None:
        return _record(model, key, await self.kv.get((*PREFIX, *key)))

    async def edit(
        self,
        model: type[M],
        key: KvKey,
        change: Callable[[M | None], M | None],
        *,
        ttl: timedelta | None = None,
    ) -> M | None:
        """Replaces a record atomically. None stands for no record, and `change` may run again."""
        self.refuse_preview()
        result: M | None = None

        def change_value(value: object) -> object:
            nonlocal result
            result = change(_record(model, key, value))
            return ABSENT if result is None else result.to_wire()

        await self.kv.update((*PREFIX, *key), change_value, ttl=ttl)
        return result

    async def keys_under(self, prefix: KvKey) -> list[KvKey]:
        """In order, and without the prefix."""
        whole = (*PREFIX, *prefix)
        return sorted([key[len(whole) :] async for key in self.kv.list_keys(whole)])


def digest(text: str) -> str:
    """A short hash, which takes the place of a remote id in a store's key."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _record(model: type[M], key: KvKey, value: object) -> M | None:
    return None if value is None else read_stored(model, value, f"The entry {[*PREFIX, *key]}")
