"""Starts a failed job again, from its history."""

from collections.abc import Collection
from contextlib import suppress
from secrets import randbelow

from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.jobs import records
from fedify_netlify.jobs.history.entries import to_rerun
from fedify_netlify.jobs.status import key_of
from fedify_netlify.jobs.store import JobEntry

_RETRY_NAMES = 1_000_000


async def retry_job(entry: JobEntry, rerun: Collection[str]) -> bool:
    """For an entry that has been read. False if the job has not failed."""
    jobs, found = entry.jobs, entry.record
    assert found is not None
    failed = records.with_kill_noted(found, jobs.runtime.now_ms(), jobs.keep_ms)
    if failed.state != "failed":
        return False
    struck = to_rerun(await entry.history(), rerun) if rerun else []
    await entry.tidy()
    if is_full := entry.is_full:
        await entry.write_page()
    before = entry.record
    # It names this retry, and not only counts it, so that of two at once only one sends an event.
    count = found.message.get(records.RETRY, 0) // _RETRY_NAMES + 1
    message = {**found.message, records.RETRY: count * _RETRY_NAMES + randbelow(_RETRY_NAMES)}

    def revive(record: JobRecord | None) -> JobRecord | None:
        if record != before:
            return record
        record = records.revive(failed)
        if is_full:
            record = records.changed(record, pages=record.pages + 1, steps=[])
        steps = [*record.steps, *struck]
        return records.changed(record, message=message, steps=steps, event_away=True)

    revived = await entry.change(revive)
    if revived is None or revived.message != message:
        return False
    try:
        await jobs.queue.enqueue(message, ordering_key=key_of(failed))
    except BaseException:
        with suppress(FedifyNetlifyError):
            await entry.change(lambda record: before if record == revived else record)
        raise
    return True
