"""Starts a failed job again, from its history."""

from collections.abc import Collection
from contextlib import suppress

from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.tasks.jobs import records
from fedify_netlify.tasks.jobs.history.entries import to_rerun
from fedify_netlify.tasks.jobs.status import key_of
from fedify_netlify.tasks.jobs.store import Entry


async def retry_job(entry: Entry, rerun: Collection[str]) -> bool:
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
    message = {**found.message, records.RETRY: found.message.get(records.RETRY, 0) + 1}

    def revive(record: JobRecord) -> JobRecord:
        if record != before:
            return record
        record = records.revive(failed)
        if is_full:
            record = records.changed(record, pages=record.pages + 1, steps=[])
        steps = [*record.steps, *struck]
        return records.changed(record, message=message, steps=steps, event_away=True)

    revived = await entry.change(revive)
    if revived is None or before is None or revived.to_wire() != revive(before).to_wire():
        return False
    try:
        await entry.renew_pages()
        await jobs.queue.enqueue(message, ordering_key=key_of(failed))
    except BaseException:
        with suppress(FedifyNetlifyError):
            await entry.change(lambda record: before if record == revived else record)
        raise
    return True
