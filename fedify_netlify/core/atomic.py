"""Stores that can change several entries as one unit."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.durations import Duration
from fedify_netlify.core.kv import CasKvStore, KvEntry, KvKey, value_text

_KEYS_A_READ = 50


@dataclass(frozen=True, slots=True)
class KvWrite:
    """One entry of `set_many`."""

    key: Sequence[str]
    value: Any = field(repr=False)
    ttl: Duration | None = None


@dataclass(frozen=True, slots=True)
class KvSwap:
    """One entry of `cas_many`."""

    key: Sequence[str]
    expected: Any = field(repr=False)
    new: Any = field(repr=False)
    ttl: Duration | None = None


class TextWrite(NamedTuple):
    key: KvKey
    text: str
    ttl: timedelta | None


class TextSwap(NamedTuple):
    """Values are JSON text, and None stands for ABSENT."""

    key: KvKey
    expected: str | None
    new: str | None
    ttl: timedelta | None


class AtomicKvStore(CasKvStore):
    """Each batch is applied whole or not at all, and is never split."""

    @takes_batches("keys")
    async def get_many(self, keys: Iterable[Sequence[str]], default: Any = None) -> list[Any]:
        """The values from one snapshot, in the order of `keys`, with `default` for a miss."""
        checked = [self.check_key(key) for key in keys]
        entries = await self._get_many(checked) if checked else []
        return [default if entry is None else entry.value for entry in entries]

    @takes_batches("writes")
    async def set_many(self, writes: Iterable[KvWrite | tuple[Any, ...]]) -> None:
        """Takes `KvWrite`s, or tuples of their fields."""
        prepared = []
        for item in writes:
            write = item if isinstance(item, KvWrite) else KvWrite(*item)
            key = self.check_key(write.key)
            prepared.append(TextWrite(key, value_text(write.value), self._lifetime(key, write.ttl)))
        if _distinct([write.key for write in prepared]):
            await self._set_many(prepared)

    @takes_batches("keys")
    async def delete_many(self, keys: Iterable[Sequence[str]]) -> None:
        if checked := _distinct([self.check_key(key) for key in keys]):
            await self._delete_many(checked)

    @takes_batches("swaps")
    async def cas_many(self, swaps: Iterable[KvSwap | tuple[Any, ...]]) -> bool:
        """Compares every entry, then changes all or none. Takes `KvSwap`s, or tuples."""
        items = [item if isinstance(item, KvSwap) else KvSwap(*item) for item in swaps]
        prepared = [TextSwap(*self._prepare_cas(s.key, s.expected, s.new, s.ttl)) for s in items]
        return not _distinct([swap.key for swap in prepared]) or await self._cas_many(prepared)

    async def _possibly_present(self, keys: Collection[KvKey]) -> Sequence[KvKey]:
        wanted = list(keys)
        parts = [wanted[n : n + _KEYS_A_READ] for n in range(0, len(wanted), _KEYS_A_READ)]
        return [entry.key for part in parts for entry in await self._get_many(part) if entry]

    @abstractmethod
    async def _get_many(self, keys: Sequence[KvKey]) -> Sequence[KvEntry | None]: ...

    @abstractmethod
    async def _set_many(self, writes: Sequence[TextWrite]) -> None: ...

    @abstractmethod
    async def _delete_many(self, keys: Sequence[KvKey]) -> None: ...

    @abstractmethod
    async def _cas_many(self, swaps: Sequence[TextSwap]) -> bool: ...


def _distinct(keys: list[KvKey]) -> list[KvKey]:
    if len(set(keys)) != len(keys):
        raise ValueError("A batch that writes may name each key only once.")
    return keys
