"""Brings an event's note up to date, before Netlify hears its verdict."""

from datetime import timedelta

from fedify_netlify.backends.netlify.envelopes import message_of
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.wire import given
from fedify_netlify.durable.notes import NOTED, Notes, envelope_subject, owed_event
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.text.logs import get_logger

logger = get_logger()


async def note_verdict(
    notes: Notes, event: WorkloadEvent, verdict: Verdict, policy: RetryPolicy, reports_deaths: bool
) -> None:
    """Never raises. A note that is left as it was only makes a sweep ask Netlify about it."""
    envelope = event.event_data
    dead_task = (
        envelope_subject(envelope) if reports_deaths and verdict.kind == "dead-letter" else None
    )
    if not (notes.follows(envelope) or dead_task):
        return
    try:
        # A death that its job has not seen keeps its note, so that the sweep tells the job. So
        # does that of a message with no job, of which nothing else is left if its letter is lost.
        message = message_of(envelope)
        is_covered = notes.covers(message)
        has_no_job = isinstance(message, dict) and is_covered and message.get("type") != "task"
        is_owed = notes.follows(envelope) and (verdict.waits_for == "trouble" or has_no_job)
        if verdict.kind == "done" or (verdict.kind == "dead-letter" and not is_owed):
            owes_a_letter = is_covered and verdict.kind == "dead-letter"
            await notes.settle(event.event_id, envelope, dead_task, owes_a_letter=owes_a_letter)
            return
        wait = verdict.delay or timedelta(0)
        if verdict.kind == "retry":
            wait = policy.wait_after(event.attempt, verdict.delay)
        now, since = notes.runtime.now_ms(), None
        if verdict.waits_for == "trouble":
            before = await notes.read(event.event_id)
            since = given(before.troubled_since, now) if before else now
        owed = owed_event(event.event_id, {**envelope, NOTED: True})
        await notes.owe([owed], now + milliseconds(wait), troubled_since=since)
    except FedifyNetlifyError as error:
        logger.error("Could not note what became of event %s: %s", event.event_id, error)


async def remake_letter(notes: Notes, event: WorkloadEvent) -> Verdict | None:
    """For an event that was sent in place of a lost dead letter. None if it is being retried."""
    try:
        note = await notes.read(event.event_id)
        if note is None or note.resent is not True:
            return None
        await notes.settle(event.event_id, event.event_data, None, owes_a_letter=True)
    except FedifyNetlifyError as error:
        return Verdict("sleep", f"its note cannot be read or written: {error}", None, "trouble")
    return Verdict("dead-letter", "its job has failed, and its first dead letter was lost")
