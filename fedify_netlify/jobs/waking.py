"""The events that bring a waiting job back."""

import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.durations import format_duration, time_text
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.messages import WAKE_AT
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.jobs import records
from fedify_netlify.jobs.store import Jobs


async def owe_wake_up(
    jobs: Jobs, record: JobRecord, at: int | None = None
) -> Callable[[], Awaitable[None]]:
    """Notes a wake-up, and gives the call that sends it."""
    now = jobs.runtime.now_ms()
    # In microseconds, whose last digits tell it from others of the same moment.
    message = {**record.message, WAKE_AT: max(at or 0, now) * 1000 + secrets.randbelow(1000)}
    delay = timedelta(milliseconds=at - now) if at and at > now else None
    return await jobs.driver.owe(message, records.position_of(record), delay)


async def send_wake_up(jobs: Jobs, record: JobRecord, at: int | None = None) -> None:
    await (await owe_wake_up(jobs, record, at))()


def describe_wait(record: JobRecord, now: int) -> str:
    if record.state == "running" or records.is_due(record, now):
        return f"its job goes on in another invocation, after {record.step_count} steps"
    names = " or ".join(map(repr, given(record.waiting_for, ())))
    if record.due_at is MISSING:
        return f"its job waits for the event {names}"
    left = format_duration(timedelta(seconds=round((record.due_at - now) / 1000)))
    wait = f"waits for the event {names}" if names else "waits"
    return f"its job {wait} for {left}, until {time_text(instant_of(record.due_at))}"
