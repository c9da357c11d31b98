"""What is known of other servers, in one record: a post reads it once, however many it reaches."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import CasKvStore, KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.generated.models.delivery_records import KnownServers, ServerHints
from fedify_netlify.text.logs import get_logger

logger = get_logger()

KEY = key_prefixes.SERVERS
TTL = timedelta(days=90)
_STORE_SECONDS = 2
MAX_SERVERS = 5000
_CACHE_SECONDS = 300
_NOTHING = ServerHints(at=0)

_Table = dict[str, ServerHints]


@asynccontextmanager
async def best_effort(action: str) -> AsyncIterator[None]:
    """For what the store only caches. If it fails or is slow, that is logged and work goes on."""
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            yield
    except Exception as error:
        logger.warning("Could not %s: %r", action, error)


class Servers:
    """Only hints: a store that fails or is slow never fails a delivery."""

    def __init__(self, kv: KvStore | None, runtime: Runtime) -> None:
        self._kv = kv
        self._runtime = runtime
        self._table: _Table = {}
        self._unsaved: dict[str, dict[str, Any]] = {}
        self._fresh_until = 0.0
        self._turn = PerLoop(asyncio.Lock)

    async def hints(self, origin: str) -> ServerHints:
        if self._kv is not None and self._is_stale():
            async with self._turn.get():
                if self._is_stale():
                    await self._load(self._kv)
        return self._table.get(origin, _NOTHING)

    async def note(self, origin: str, **members: Any) -> None:
        """Takes effect here at once, and elsewhere after `save`. MISSING removes a member."""
        known = await self.hints(origin)
        if any(getattr(known, name) != value for name, value in members.items()):
            members["at"] = self._runtime.now_ms()
            self._unsaved.setdefault(origin, {}).update(members)
            self._table[origin] = known.model_copy(update=members)

    async def save(self) -> None:
        if not self._unsaved:
            return
        changes, self._unsaved = self._unsaved, {}
        self._table = self._merged(self._table, {})
        if self._kv is None:
            return

        def merge(stored: Any) -> Any:
            table = self._merged(_read(stored), changes)
            return KnownServers.model_construct(version=1, servers=table).to_wire()

        async with best_effort("store what is known of other servers"):
            if isinstance(self._kv, CasKvStore):
                await self._kv.update(KEY, merge, ttl=TTL)
            else:
                await self._kv.set(KEY, merge(await self._kv.get(KEY)), ttl=TTL)

    def _is_stale(self) -> bool:
        return self._runtime.clock.now() >= self._fresh_until

    async def _load(self, kv: KvStore) -> None:
        async with best_effort("read what is known of other servers"):
            self._table = self._merged(_read(await kv.get(KEY)), self._unsaved)
        self._fresh_until = self._runtime.clock.now() + _CACHE_SECONDS

    def _merged(self, table: _Table, changes: dict[str, dict[str, Any]]) -> _Table:
        """Without what is empty or too old, and with only the newest if there are too many."""
        changed = {o: table.get(o, _NOTHING).model_copy(update=c) for o, c in changes.items()}
        oldest = self._runtime.now_ms() - TTL.total_seconds() * 1000
        kept = [
            (origin, hints)
            for origin, hints in (table | changed).items()
            if hints.at > oldest and (hints.takes, hints.shown, hints.slow) != (MISSING,) * 3
        ]
        return dict(sorted(kept, key=lambda item: item[1].at)[-MAX_SERVERS:])


def _read(stored: Any) -> _Table:
    if stored is None:
        return {}
    return read_stored(KnownServers, stored, "The record of other servers").servers
