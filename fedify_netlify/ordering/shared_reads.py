"""Lets the events of one key that reach a process together share their reads."""

import asyncio
from typing import Any

from fedify_netlify.core.kv import ABSENT, KvKey, KvStore
from fedify_netlify.core.loops import PerLoop, detach

_Waiting = dict[KvKey, list["asyncio.Future[Any]"]]


class SharedReads:
    """Calls that come during a read share the next one. So none gets a value from before it."""

    def __init__(self) -> None:
        self._waiting: PerLoop[_Waiting] = PerLoop(dict)

    async def get(self, kv: KvStore, key: KvKey) -> Any:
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
