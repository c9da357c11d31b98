"""What the `kv` commands need to know of a store, beyond its reads and writes.

A back end subclasses StoreAdmin where the defaults do not suit, and names the subclass in its
store's `_admin`. Only `admin_of` imports it, so a plain get or set loads none of this.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pkgutil import resolve_name
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from fedify_netlify.core.kv import CasKvStore, Expired, KvEntry, KvKey, KvStore, value_text

S = TypeVar("S", bound=KvStore)

Pace = Callable[[int], Awaitable[None]]
"""Waits until so many more requests may be sent."""


class Costs(NamedTuple):
    entries_a_page: int = 100
    requests_a_call: int = 1
    requests_per_minute: float = math.inf


class Examined(NamedTuple):
    kind: Literal["live", "expired", "tombstone"]
    size: int
    shrinkable: bool


@runtime_checkable
class ExpiredRows(Protocol):
    """Garbage that a store counts, and removes a batch at a time while writers run."""

    async def count_expired(self, prefix: Sequence[str] = ()) -> Expired: ...

    async def purge_expired(self, prefix: Sequence[str] = ()) -> Expired: ...


class HiddenEntries(Protocol):
    """Garbage that is found one entry at a time, and is safe to delete only once writers stop."""

    def sizes(self, prefix: KvKey) -> AsyncIterator[tuple[KvKey, int | None]]:
        """Every stored key, live or not, with its size if the listing gives that."""

    async def examine(self, key: KvKey, size: int | None) -> Examined | None:
        """Costs one request, or a whole read if the size is not known."""

    async def shrink(self, key: KvKey, *, expendable: bool) -> int | Literal["replaced", "unsafe"]:
        """Frees an expired value while writers run, in two calls. Gives the bytes, or why not."""


class StoreAdmin(Generic[S]):
    """A store that has neither `expired_rows` nor `hidden_entries` cleans itself."""

    outlives_process = True
    # Whether a listing lacks the values, so that each entry takes a read of its own.
    reads_singly = False
    hidden_entries: HiddenEntries | None = None

    def __init__(self, kv: S) -> None:
        self.kv = kv.strong()
        self.expired_rows = kv if isinstance(kv, ExpiredRows) else None

    def costs(self) -> Costs:
        return Costs()

    async def is_set_up(self) -> bool:
        """False if there is nothing to read yet, and a read would create the store's table."""
        return True

    async def check(self, entry: KvEntry) -> None:
        """Raises ValueError if the store cannot hold the entry."""
        self.kv.check_key(entry.key)

    async def add(self, entry: KvEntry, pace: Pace) -> bool:
        """Writes only if the key is absent, where that can be atomic. One call is already paced."""
        if isinstance(self.kv, CasKvStore):
            return await self.kv._cas(entry.key, None, value_text(entry.value), entry.expires_at)
        await self.kv.set_entry(entry)
        return True


class InProcessAdmin(StoreAdmin[KvStore]):
    outlives_process = False


def admin_of(kv: KvStore) -> StoreAdmin[KvStore]:
    if not isinstance(kv, KvStore):
        raise TypeError("Pass a store, such as load().stores['main'].")
    admin: type[StoreAdmin[KvStore]] = resolve_name(kv._admin)
    return admin(kv)
