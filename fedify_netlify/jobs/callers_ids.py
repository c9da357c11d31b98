"""Gives the same job for a caller's own id, for as long as that job's record is kept."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Any

from fedify_netlify.core.kv import OWN_PREFIX
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.record import SeenRecord
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import CallersId
from fedify_netlify.jobs.store import Jobs

_PREFIX = (*OWN_PREFIX, "job-id")
# Nobody knows how long a job will wait, so its id is remembered far beyond its `keep`.
_LIFETIME = timedelta(days=400)
# After this, an enqueue that has left no job was killed.
_SENDING_MS = 45_000


async def enqueue_once(
    jobs: Jobs, task: str, callers_id: str, job_id: str, send: Callable[[], Awaitable[None]]
) -> str:
    """Gives the job that holds the id. Only a job that can be found holds one."""
    digest = hashlib.sha256(ascii((jobs.driver.name, task, callers_id)).encode()).hexdigest()[:32]
    entry, now = _Holder(jobs.kv, (*_PREFIX, digest), jobs.runtime), jobs.runtime.now_ms
    gone: CallersId | None = None

    def take(holder: CallersId | None) -> CallersId | None:
        return CallersId(job=job_id, taken_at=now()) if holder in (None, gone) else holder

    for looks in count(1):
        holder = await entry.change(take)
        assert holder is not None
        if holder.job == job_id:
            break
        is_sent = holder.taken_at + _SENDING_MS <= now()
        if await jobs.seen(holder.job):
            return holder.job
        if is_sent:
            gone = holder
        else:
            await jobs.runtime.back_off(looks, first=0.05, longest=2)
            await entry.read()
    try:
        await send()
    except Exception:
        # Otherwise the next caller waits until this enqueue counts as killed.
        with suppress(FedifyNetlifyError):
            if not await jobs.seen(job_id):
                await entry.change(lambda held: None if held and held.job == job_id else held)
        raise
    return job_id


class _Holder(SeenRecord[CallersId]):
    def decode(self, stored: Any) -> CallersId:
        return read_stored(CallersId, stored, "The holder of a job's id")

    def lifetime(self, record: CallersId) -> timedelta:
        return _LIFETIME
