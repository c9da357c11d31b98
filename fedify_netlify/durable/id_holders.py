"""The entries that say which job holds a caller's id, and their removal.

The exported `ids.mts` reads and writes them too.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import OWN_PREFIX, CasKvStore, KvKey
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.record import SeenRecord
from fedify_netlify.generated.models.job_record import CallersId

ID_PREFIX = (*OWN_PREFIX, "job-id")
LIFETIME = timedelta(days=400)
"""For a store that no sweep cleans. Nobody knows how long a job will wait."""
SENDING_MS = 45_000
"""After this, whoever took an id and has left no job was killed."""

_BEING_REMOVED = "removed"


class IdHolder(SeenRecord[CallersId]):
    def decode(self, stored: Any) -> CallersId:
        return read_stored(CallersId, stored, "The holder of a job's id")

    def lifetime(self, record: CallersId) -> timedelta:
        return LIFETIME


def holder_key(queue: str, task: str, callers_id: str) -> KvKey:
    digest = hashlib.sha256(stringify([task, callers_id]).encode()).hexdigest()[:32]
    return (*ID_PREFIX, queue, digest)


async def remove_unheld(
    kv: CasKvStore,
    queue: str,
    runtime: Runtime,
    keep_ms: int,
    has_job: Callable[[str], Awaitable[bool]],
) -> None:
    """Blobs has no conditional delete. So this takes each id as an enqueue would, and the next
    enqueue waits until the entry is gone."""

    async def remove(key: KvKey) -> None:
        entry = IdHolder(kv, key, runtime)
        if holder := await entry.read():
            is_young = runtime.now_ms() < holder.taken_at + max(keep_ms, SENDING_MS)
            if is_young or await has_job(holder.job):
                return
        # A delete that came late could remove the next holder.
        with suppress(TimeoutError):
            async with asyncio.timeout(SENDING_MS / 3000):
                if await entry.swap(CallersId(job=_BEING_REMOVED, taken_at=runtime.now_ms())):
                    await kv.delete(key)

    await read_each(remove, [key async for key in kv.list_keys((*ID_PREFIX, queue))])
