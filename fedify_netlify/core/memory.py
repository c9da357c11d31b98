"""A store in this process's memory."""

from _thread import RLock
from collections.abc import AsyncIterator, Sequence

from fedify_netlify.core.atomic import AtomicKvStore, TextSwap, TextWrite
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import Expiry, KvEntry, KvKey, Ttls, instant_of, same_json, starts_with
from fedify_netlify.core.runtime import Runtime


class MemoryKvStore(AtomicKvStore):
    """For tests. It keeps JSON text, so values behave as they do in a real store."""

    crash_safe = False
    _admin = "fedify_netlify.backend_api.kv_admin:InProcessAdmin"

    def __init__(self, *, ttls: Ttls | None = None, runtime: Runtime | None = None) -> None:
        super().__init__(ttls=ttls, runtime=runtime)
        self._entries: dict[KvKey, tuple[str, int | None]] = {}
        # Event loops on several threads may share one store.
        self._lock = RLock()

    async def _get(self, key: KvKey) -> KvEntry | None:
        return self._entry(key)

    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None:
        self._write(key, text, expiry)

    async def _delete(self, key: KvKey) -> None:
        self._write(key, None, None)

    async def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        with self._lock:
            keys = sorted(key for key in self._entries if starts_with(key, prefix))
        for key in keys:
            if entry := self._entry(key):
                yield entry

    async def _cas(self, key: KvKey, expected: str | None, new: str | None, expiry: Expiry) -> bool:
        with self._lock:
            if matched := same_json(self._live(key)[0], expected):
                self._write(key, new, expiry)
            return matched

    async def _get_many(self, keys: Sequence[KvKey]) -> Sequence[KvEntry | None]:
        with self._lock:
            return [self._entry(key) for key in keys]

    async def _set_many(self, writes: Sequence[TextWrite]) -> None:
        with self._lock:
            for write in writes:
                self._write(*write)

    async def _delete_many(self, keys: Sequence[KvKey]) -> None:
        with self._lock:
            for key in keys:
                self._write(key, None, None)

    async def _cas_many(self, swaps: Sequence[TextSwap]) -> bool:
        with self._lock:
            if matched := all(same_json(self._live(s.key)[0], s.expected) for s in swaps):
                for swap in swaps:
                    self._write(swap.key, swap.new, swap.ttl)
            return matched

    def _live(self, key: KvKey) -> tuple[str | None, int | None]:
        with self._lock:
            text, expires = self._entries.get(key, (None, None))
            if expires is not None and expires <= self._runtime.now_ms():
                del self._entries[key]
                return None, None
            return text, expires

    def _entry(self, key: KvKey) -> KvEntry | None:
        text, expires = self._live(key)
        if text is None:
            return None
        return KvEntry(key, parse(text), None if expires is None else instant_of(expires))

    def _write(self, key: KvKey, text: str | None, expiry: Expiry) -> None:
        with self._lock:
            if text is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = (text, self._expiry_ms(expiry))
