"""Makes sure that new jobs can be found by their ids, and sends their messages."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.errors import FedifyNetlifyError, ServiceError
from fedify_netlify.generated.models.job_record import JobRecord, JobTurn
from fedify_netlify.jobs import records
from fedify_netlify.jobs.store import JobEntry, Jobs
from fedify_netlify.text.logs import get_logger

logger = get_logger()


async def enqueue_jobs(
    jobs: Jobs,
    messages: Sequence[Mapping[str, Any]],
    delay: timedelta,
    send: Callable[..., Awaitable[Sequence[int]]],
) -> None:
    """`send` gives the messages' sequences, if they have any."""
    if jobs.driver.is_noted(messages[0]):
        # Their notes stand for their records until they begin.
        await send(as_new_jobs=True)
        return
    now = jobs.runtime.now_ms()
    due = now + milliseconds(delay) if delay else None
    entries = [jobs.entry(message["id"]) for message in messages]

    async def create(place: int) -> None:
        entry = entries[place]
        entry.expect_absent()
        await entry.change(lambda old: old or records.queued(entry.id, messages[place], now, due))

    may_run: set[int] = set()
    try:
        await read_each(create, range(len(entries)))
        try:
            sequences = await send()
        except Exception as error:
            fates = vars(error)
            may_run = {*fates.get("acknowledged", ()), *fates.get("unknown", ())}
            if isinstance(error, ServiceError) and "unknown" not in fates and error.status is None:
                may_run = set(range(len(entries)))
            raise
    except Exception:
        # Should one arrive after all, its consumer writes the record again.
        unsent = [
            entry
            for place, entry in enumerate(entries)
            if entry.record and entry.record.enqueued_at == now and place not in may_run
        ]
        with suppress(FedifyNetlifyError):
            await read_each(lambda entry: entry.swap(None), unsent)
        raise
    if due and sequences:
        await read_each(_note_turn, list(zip(entries, sequences, strict=True)))


async def _note_turn(numbered: tuple[JobEntry, int]) -> None:
    """A delayed job holds up its key before any consumer has seen it. A cancel must free that."""
    entry, sequence = numbered

    def note(record: JobRecord | None) -> JobRecord | None:
        if record is None or not record.event_away or record.turn is not MISSING:
            return record
        turn = JobTurn.model_construct(key=record.message["orderingKey"], sequence=sequence)
        return records.changed(record, turn=turn)

    try:
        await entry.change(note)
        await entry.tidy()
    except FedifyNetlifyError as error:
        logger.warning("If job %s is cancelled, its key waits out its delay: %s", entry.id, error)


async def enqueue_with_records(jobs: Jobs, messages: Sequence[Mapping[str, Any]]) -> None:
    """For jobs whose ids were chosen earlier, and which may have begun. It can be repeated."""
    now = jobs.runtime.now_ms()

    async def needs_an_event(message: Mapping[str, Any]) -> bool:
        entry = jobs.entry(message["id"])
        entry.expect_absent()
        record = await entry.change(lambda old: old or records.queued(entry.id, message, now))
        assert record is not None
        if record.lease is not MISSING and record.lease.last:
            # It has had its event, and a kill may have failed it already.
            return False
        # To a job that has failed, a new event would look like a retry of its dead letter.
        return not records.has_ended(record) or records.lacks_letter(record)

    needed = await read_each(needs_an_event, messages)
    if unsent := [message for message, needs in zip(messages, needed, strict=True) if needs]:
        await jobs.driver.enqueue(unsent, delay=None, ordering_key=None, priority=None)
