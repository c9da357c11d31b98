"""What all the actors of a site share: its address, its store and its way out."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from fedify_netlify.activitypub.actors.addresses import Addresses
from fedify_netlify.core.durations import instant_text
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX, CasKvStore, KvKey, instant_of
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import DeployContextError
from fedify_netlify.generated.base import Model
from fedify_netlify.http.guarded import GuardedClient

Json = dict[str, Any]
M = TypeVar("M", bound=Model)

PREFIX = (*OWN_PREFIX, "actors")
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
    """Lets the id of a Follow that has ended come again, as some servers have only the one."""

    @property
    def urls(self) -> Addresses:
        return Addresses(self.origin())

    @property
    def federates(self) -> bool:
        return (self.runtime.environ.get("CONTEXT") or "production") in ("production", "dev")

    def refuse_preview(self) -> None:
        if not self.federates:
            raise DeployContextError(
                f"Actors do nothing in the deploy context {self.runtime.environ['CONTEXT']!r}, "
                "since a preview shares production's store and followers. Run this in "
                "production, or under `fedify-netlify dev`."
            )

    def now(self) -> str:
        return instant_text(instant_of(self.runtime.now_ms()))

    async def read(self, model: type[M], key: KvKey) -> M | None:
        return _record(model, key, await self.kv.get((*PREFIX, *key)))

    async def edit(
        self, model: type[M], key: KvKey, change: Callable[[M | None], M | None]
    ) -> M | None:
        """Replaces a record atomically. None stands for no record, and `change` may run again."""
        self.refuse_preview()
        result: M | None = None

        def change_value(value: object) -> object:
            nonlocal result
            result = change(_record(model, key, value))
            return ABSENT if result is None else result.to_wire()

        await self.kv.update((*PREFIX, *key), change_value)
        return result

    async def keys_under(self, prefix: KvKey) -> list[KvKey]:
        """In order, and without the prefix."""
        whole = (*PREFIX, *prefix)
        return sorted([key[len(whole) :] async for key in self.kv.list_keys(whole)])


def digest(text: str) -> str:
    """Stands for a stranger's id in a key, which must be short."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _record(model: type[M], key: KvKey, value: object) -> M | None:
    return None if value is None else read_stored(model, value, f"The entry {[*PREFIX, *key]}")
