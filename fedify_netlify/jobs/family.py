"""What a job's end means for its parent, and a parent's cancel for its children."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.messages import PARENT
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.job_ids import seeded_job_ids
from fedify_netlify.errors import JobNotFoundError, PayloadTooLargeError
from fedify_netlify.generated.models.job_record import ChildPlan, HistoryEntry, JobRecord
from fedify_netlify.jobs import records
from fedify_netlify.jobs.handle import Job
from fedify_netlify.jobs.history.results import plain_result
from fedify_netlify.jobs.store import JobEntry, Jobs


def end_event(child_id: str) -> str:
    return f"end of child {child_id}"


def ids_in(plan: ChildPlan) -> list[str]:
    return seeded_job_ids(plan.children_at, plan.seed, len(plan.items.split()))


async def tell_family(entry: JobEntry, ended: JobRecord) -> None:
    """It can be repeated."""
    if ended.watched is True:
        # A parent that cannot be told looks again by itself.
        with suppress(JobNotFoundError, PayloadTooLargeError):
            await Job(ended.message[PARENT], entry.jobs).send(end_event(ended.id))
    if ended.state == "cancelled" and records.may_have_children(ended):

        async def cancel(child_id: str) -> None:
            with suppress(JobNotFoundError):
                await Job(child_id, entry.jobs).cancel()

        await read_each(cancel, _children_in(await entry.history()))


async def count_children(jobs: Jobs, history: Iterable[HistoryEntry]) -> dict[str, int]:
    """By state, of those whose records are kept."""
    found = await read_each(jobs.seen, _children_in(history))
    return dict(Counter(record.state for record in found if record))


def _children_in(history: Iterable[HistoryEntry]) -> list[str]:
    return [
        child_id
        for entry in history
        if entry.subject == records.PLAN_MARK and entry.value is not MISSING
        for child_id in ids_in(read_stored(ChildPlan, plain_result(entry.value), "A job's plan"))
    ]
