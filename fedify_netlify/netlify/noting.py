"""Brings an event's note up to date, before Netlify hears its verdict."""

from datetime import timedelta

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.logs import get_logger
from fedify_netlify.durable.waiting import BATCH, NOTED, Notes, owed_event, subject_of
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.netlify.envelopes import position_of
from fedify_netlify.throttling.limits import has_ticket

logger = get_logger()


async def note_verdict(
    notes: Notes, event: WorkloadEvent, verdict: Verdict, policy: RetryPolicy, reports_deaths: bool
) -> None:
    """Never raises. A note that is left as it was only makes a sweep ask Netlify about it."""
    envelope = event.event_data
    dead_task = subject_of(envelope) if reports_deaths and verdict.kind == "dead-letter" else None
    # Others may wait on an event that watches a key or a line, whatever its own message is.
    is_owed = notes.covers(envelope.get("message")) or position_of(envelope) or has_ticket(envelope)
    if not (is_owed or NOTED in envelope or BATCH in envelope or dead_task):
        return
    try:
        if verdict.kind in ("done", "dead-letter"):
            await notes.settle(event.event_id, envelope, dead_task)
            return
        wait = verdict.delay or timedelta(0)
        if verdict.kind == "retry":
            wait = policy.wait_after(event.attempt, verdict.delay)
        due_at = notes.runtime.now_ms() + milliseconds(wait)
        await notes.owe([owed_event(event.event_id, {**envelope, NOTED: True})], due_at)
    except FedifyNetlifyError as error:
        logger.error("Could not note what became of event %s: %s", event.event_id, error)
