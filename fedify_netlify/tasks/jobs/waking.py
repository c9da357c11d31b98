"""When a waiting job is next looked at, and the events that make that happen."""

import zlib
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.durations import format_duration, milliseconds
from fedify_netlify.core.events import current_event
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.tasks.jobs import records
from fedify_netlify.tasks.jobs.store import Jobs
from fedify_netlify.throttling.limits import ONLY_WATCHES

WAKE_AT = "wakeAt"
# Each sleep adds 82 bytes to an event. After so many, fresh events keep the job's times.
MOST_SLEEPS = 100

_MINUTE = 60_000
_HOUR = 60 * _MINUTE
_WEEK = 168 * _HOUR
_MAX_ALARMS = 8


def wake_time(message: Mapping[str, Any]) -> int:
    """0 for a job's own event."""
    time = message.get(WAKE_AT)
    return time if isinstance(time, int) else 0


async def send_wake_up(
    jobs: Jobs, record: JobRecord, at: int | None = None, *, only_watches: bool = False
) -> None:
    now = jobs.runtime.now_ms()
    message = {**record.message, WAKE_AT: at or now}
    if only_watches:
        message[ONLY_WATCHES] = True
    delay = None if at is None else timedelta(milliseconds=max(0, at - now))
    # It goes on with the same job, so it is no link in a chain of events.
    mark = current_event.set(None)
    try:
        await jobs.queue.enqueue(message, delay=delay)
    finally:
        current_event.reset(mark)


def next_look(jobs: Jobs, record: JobRecord, now: int) -> int:
    """A wake-up can be lost, so a job that relies on one is looked at too, ever more rarely."""
    # Jobs that began together must not all fall due together.
    spread = 1 + zlib.crc32(record.id.encode()) % 1000 / 2000
    if record.state == "running" or records.is_due(record, now):
        age = now - given(record.started_at, now)
        return now + int(min(max(age / 4, _MINUTE), 15 * _MINUTE) * spread)
    times = [now + milliseconds(jobs.queue._longest_delay)]
    if record.due_at is not MISSING:
        times.append(record.due_at)
    if record.waiting_for is not MISSING:
        waited = now - given(record.runs[-1].ended_at, now)
        times.append(now + int(min(max(waited, _HOUR), _WEEK) * spread))
    return min(times)


def has_alarm(record: JobRecord, now: int, by: int) -> bool:
    return any(now < alarm <= by for alarm in (*record.alarms, given(record.own_alarm, 0)))


def with_alarm(record: JobRecord, now: int, at: int) -> JobRecord:
    alarms = sorted({at, *(alarm for alarm in record.alarms if alarm > now)})
    return records.changed(record, alarms=alarms[:_MAX_ALARMS])


def describe_wait(record: JobRecord, now: int) -> str:
    if record.state == "running" or records.is_due(record, now):
        return f"its job goes on in another invocation, after {record.step_count} steps"
    names = " or ".join(map(repr, given(record.waiting_for, ())))
    if record.due_at is MISSING:
        return f"its job waits for the event {names}"
    left = format_duration(timedelta(seconds=round((record.due_at - now) / 1000)))
    wait = f"waits for the event {names}" if names else "waits"
    return f"its job {wait} for {left}, until {instant_of(record.due_at):%Y-%m-%dT%H:%M:%SZ}"
