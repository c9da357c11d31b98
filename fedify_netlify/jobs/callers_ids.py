"""Gives the same job for a caller's own id, for as long as that job's record is kept.

Unlike a deduplication key, an id has no period and no entry that Fedify shares.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from fedify_netlify.durable.id_holders import SENDING_MS, IdHolder, holder_key
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import CallersId
from fedify_netlify.jobs.store import Jobs


async def enqueue_once(
    jobs: Jobs, task: str, callers_id: str, job_id: str, send: Callable[[], Awaitable[None]]
) -> str:
    """Gives the job that holds the id. Only a job that can be found holds one."""
    key = holder_key(jobs.driver.name, task, callers_id)
    entry, now = IdHolder(jobs.kv, key, jobs.runtime), jobs.runtime.now_ms
    gone: CallersId | None = None

    def take(holder: CallersId | None) -> CallersId | None:
        return CallersId(job=job_id, taken_at=now()) if holder in (None, gone) else holder

    for looks in count(1):
        holder = await entry.change(take)
        assert holder is not None
        if holder.job == job_id:
            break
        is_sent = holder.taken_at + SENDING_MS <= now()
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
