"""Keeps the events of one key that reach a process together out of each other's way."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.concurrency.rounds import Rounds
from fedify_netlify.core.kv import ABSENT, KvKey, KvStore

# Turns only save requests, so a write that hangs must not cost another its claim.
_PATIENCE_SECONDS = 0.5


class Sharing:
    def __init__(self) -> None:
        self._reads = Rounds()
        self._writers: PerLoop[WeakValueDictionary[KvKey, asyncio.Lock]] = PerLoop(
            WeakValueDictionary
        )

    @asynccontextmanager
    async def turn_to_write(self, key: KvKey) -> AsyncIterator[None]:
        """In a race, a run of messages would win every time, and the loser pays two requests."""
        lock, has_turn = self._writers.get().setdefault(key, asyncio.Lock()), False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    has_turn = await lock.acquire()
            yield
        finally:
            if has_turn:
                lock.release()

    async def read(self, kv: KvStore, key: KvKey) -> Any:
        """Calls that come during a read share the next one. So none gets a value from before it."""
        return await self._reads.share(key, None, lambda _: kv.get(key, ABSENT))
