"""Keeps the events of one key that reach a process together out of each other's way."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from fedify_netlify.core.kv import ABSENT, KvKey, KvStore
from fedify_netlify.core.loops import PerLoop, detach

# Turns only save requests, so a write that hangs must not cost another its claim.
_PATIENCE_SECONDS = 0.5

_Waiting = dict[KvKey, list["asyncio.Future[Any]"]]


class Sharing:
    def __init__(self) -> None:
        self._waiting: PerLoop[_Waiting] = PerLoop(dict)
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
        waiting = self._waiting.get()
        if key in waiting:
            waiting[key].append(future := asyncio.get_running_loop().create_future())
            return await future
        waiting[key] = []
        try:
            return await kv.get(key, ABSENT)
        finally:
            if waiting[key]:
                detach(_serve(kv, key, waiting))
            else:
                del waiting[key]


async def _serve(kv: KvStore, key: KvKey, waiting: _Waiting) -> None:
    futures: list[asyncio.Future[Any]] = []
    try:
        while futures := waiting[key]:
            waiting[key] = []
            value, failure = None, None
            try:
                value = await kv.get(key, ABSENT)
            except Exception as error:
                failure = error
            for future in futures:
                if failure and not future.done():
                    future.set_exception(failure)
                elif not future.done():
                    future.set_result(value)
    finally:
        for future in futures + waiting.pop(key):
            future.cancel()
