"""The store contract. A back end fills in the underscored methods."""

import copy
import enum
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple, Self

from fedify_netlify.core.durations import Duration, as_timedelta, milliseconds
from fedify_netlify.core.jsontext import json_equal, parse, stringify
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ContentionError, DeployContextError

KvKey = tuple[str, ...]
# A lifetime, an instant, or never.
Expiry = timedelta | datetime | None
Ttls = Mapping[KvKey, Duration]

SHARED_ORDERING_PREFIX: Final = ("fedify", "netlify", "ordering")
OWN_PREFIX: Final = ("fedify-netlify",)
MAX_UPDATE_TRIES = 40

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Absent(enum.Enum):
    ABSENT = enum.auto()

    def __repr__(self) -> str:
        return "ABSENT"

    __str__ = __repr__

    def __bool__(self) -> bool:
        return False


ABSENT: Final = Absent.ABSENT
"""No value at all, as distinct from a stored null."""


@dataclass(frozen=True, slots=True)
class KvEntry:
    """A key with its value, and the moment at which it expires, if it does."""

    key: KvKey
    # Stores hold private keys.
    value: Any = field(repr=False)
    expires_at: datetime | None = None


class Expired(NamedTuple):
    rows: int
    bytes: int


class KvStore(ABC):
    """JSON values under keys that are sequences of strings. An expired entry is absent."""

    crash_safe = True
    """Whether entries survive a crash of the back end."""
    # Named, and not imported, since only the `kv` commands need it.
    _admin = "fedify_netlify.backend_api.kv_admin:StoreAdmin"
    only_production_writes = False
    """Whether it refuses a preview's writes, as it has no copy to give a preview."""

    def __init__(self, *, ttls: Ttls | None = None, runtime: Runtime | None = None) -> None:
        self._runtime = runtime or Runtime()
        rules = [(as_key(p, empty=True), as_timedelta(t, "ttl")) for p, t in (ttls or {}).items()]
        self._ttls = sorted(rules, key=lambda rule: -len(rule[0]))

    async def get(self, key: Sequence[str], default: Any = None) -> Any:
        """The value, or `default`. Pass ABSENT to tell a missing entry from a stored null."""
        entry = await self.get_entry(key)
        return default if entry is None else entry.value

    async def get_entry(self, key: Sequence[str]) -> KvEntry | None:
        """The value together with its expiry."""
        return await self._get(self.check_key(key))

    async def set(self, key: Sequence[str], value: Any, *, ttl: Duration | None = None) -> None:
        """Replaces the value and the expiry."""
        key = self.check_key(key)
        await self._set(key, value_text(value), self._lifetime(key, ttl))

    async def set_entry(self, entry: KvEntry) -> None:
        """Writes an entry as it is, keeping its absolute expiry. Default TTLs do not apply."""
        if entry.expires_at is not None and entry.expires_at.tzinfo is None:
            raise ValueError("expires_at needs a time zone.")
        await self._set(self.check_key(entry.key), value_text(entry.value), entry.expires_at)

    async def delete(self, key: Sequence[str]) -> None:
        """Removes the entry, if there is one."""
        await self._delete(self.check_key(key))

    def list(self, prefix: Sequence[str] = ()) -> AsyncIterator[KvEntry]:
        """The entries whose keys start with `prefix`, itself included. It is no snapshot."""
        return self._list(as_key(prefix, empty=True))

    async def list_keys(self, prefix: Sequence[str] = ()) -> AsyncIterator[KvKey]:
        """Only the keys, as cheaply as the store can. Some may be of expired or deleted entries."""
        async for entry in self.list(prefix):
            yield entry.key

    def check_key(self, key: Sequence[str]) -> KvKey:
        """Raises TypeError or ValueError if this store cannot hold the key."""
        return as_key(key)

    def strong(self) -> Self:
        """The same store, with every read strongly consistent if the back end can do that."""
        return self

    async def aclose(self) -> None:  # noqa: B027 - not every store has connections
        """Closes connections. The store opens new ones if it is used again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _check_writable(self) -> None:
        if self.only_production_writes and (preview := current_preview(self._runtime)):
            raise DeployContextError(
                f"Nothing was written: this is {preview.context}, and {self!r} holds production's "
                "data. To let previews change it, give the store `previews: shared` in the YAML."
            )

    async def _possibly_present(self, keys: Collection[KvKey]) -> Sequence[KvKey]:
        """Leaves out keys that have no entry, if the store can tell without reading each."""
        return list(keys)

    def _lifetime(self, key: KvKey, ttl: Duration | None) -> timedelta | None:
        if ttl is not None:
            return as_timedelta(ttl, "ttl")
        # A catch-all rule must not expire the state that ordering depends on.
        if starts_with(key, SHARED_ORDERING_PREFIX) or starts_with(key, OWN_PREFIX):
            return None
        return next((ttl for prefix, ttl in self._ttls if starts_with(key, prefix)), None)

    def _expiry_ms(self, expiry: Expiry) -> int | None:
        """For back ends that go by the writer's clock."""
        if isinstance(expiry, timedelta):
            return self._runtime.now_ms() + milliseconds(expiry)
        return None if expiry is None else epoch_ms(expiry)

    @abstractmethod
    async def _get(self, key: KvKey) -> KvEntry | None: ...

    @abstractmethod
    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None: ...

    @abstractmethod
    async def _delete(self, key: KvKey) -> None: ...

    @abstractmethod
    def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]: ...


class CasKvStore(KvStore):
    """A store with compare-and-set, as ordering and deduplication need."""

    async def cas(
        self, key: Sequence[str], expected: Any, new: Any, *, ttl: Duration | None = None
    ) -> bool:
        """Writes `new` only if the value equals `expected`. ABSENT creates, or deletes.

        False always means a mismatch. Any failure raises.
        """
        return await self._cas(*self._prepare_cas(key, expected, new, ttl))

    async def update(
        self,
        key: Sequence[str],
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: Duration | None = None,
    ) -> Any:
        """Replaces the value with `change(value)` atomically, and returns the result.

        `change` may be called several times, and gets `default` for a missing entry. Returning
        ABSENT deletes. Like `set`, a write replaces the expiry; an equal value with no TTL to
        apply is not written.
        """
        key = self.check_key(key)
        lifetime = self._lifetime(key, ttl)
        result: Any = None

        def decide(current: str | None) -> str | Absent | None:
            nonlocal result
            result = change(copy.deepcopy(default) if current is None else parse(current))
            if result is ABSENT:
                return None if current is None else ABSENT
            text = value_text(result)
            return None if lifetime is None and same_json(current, text) else text

        for failures in range(1, MAX_UPDATE_TRIES + 1):
            if await self._try_update(key, decide, lifetime):
                return result
            await self._runtime.back_off(failures, first=0.02, longest=1)
        raise ContentionError(
            f"Other writers changed {list(key)!r} during each of {MAX_UPDATE_TRIES} tries. "
            "Nothing was written: try again, or spread the writes over more keys."
        )

    def _expect_absent(self, key: KvKey) -> None:
        """A hint, with which a back end may spare the next `update` its read."""

    async def _try_update(
        self, key: KvKey, decide: Callable[[str | None], str | Absent | None], expiry: Expiry
    ) -> bool:
        """One round of `update`. `decide` gives new text, ABSENT to delete, or None to leave it."""
        current = await self.strong().get(key, ABSENT)
        new = decide(None if current is ABSENT else stringify(current))
        if new is None:
            return True
        if new is ABSENT:
            return await self.cas(key, current, ABSENT)
        ttl = expiry if isinstance(expiry, timedelta) else None
        return await self.cas(key, current, parse(new), ttl=ttl)

    def _prepare_cas(
        self, key: Sequence[str], expected: Any, new: Any, ttl: Duration | None
    ) -> tuple[KvKey, str | None, str | None, timedelta | None]:
        key = self.check_key(key)
        expected_text = None if expected is ABSENT else stringify(expected)
        if new is not ABSENT:
            return key, expected_text, stringify(new), self._lifetime(key, ttl)
        if ttl is not None:
            raise TypeError("A compare-and-set that deletes cannot have a ttl.")
        return key, expected_text, None, None

    @abstractmethod
    async def _cas(self, key: KvKey, expected: str | None, new: str | None, expiry: Expiry) -> bool:
        """Values are JSON text, and None stands for ABSENT."""


def as_key(key: Sequence[str], *, empty: bool = False) -> KvKey:
    if not isinstance(key, (tuple, list)) or not all(isinstance(part, str) for part in key):
        raise TypeError('A key is a tuple or list of strings, such as ("followers", "alice").')
    if not key and not empty:
        raise ValueError("A key needs at least one part.")
    return tuple(key)


def starts_with(key: KvKey, prefix: KvKey) -> bool:
    return key[: len(prefix)] == prefix


def value_text(value: Any) -> str:
    if value is ABSENT:
        raise TypeError("ABSENT cannot be stored. Use delete().")
    return stringify(value)


def same_json(left: str | None, right: str | None) -> bool:
    if left is None or right is None or left == right:
        return left == right
    return json_equal(parse(left), parse(right))


def expiry_ms(entry: KvEntry) -> int | None:
    return None if entry.expires_at is None else epoch_ms(entry.expires_at)


def epoch_ms(instant: datetime) -> int:
    return milliseconds(instant - _EPOCH)


def instant_of(epoch_milliseconds: float) -> datetime:
    """JavaScript's dates reach further than Python's, so far ones are clamped."""
    try:
        return _EPOCH + timedelta(milliseconds=epoch_milliseconds)
    except OverflowError:
        return (datetime.max if epoch_milliseconds > 0 else datetime.min).replace(tzinfo=UTC)
