"""Runs only the last of a task's payloads that come close together.

Each enqueue writes its payload into the entry of its burst. The first also starts a job, which
sleeps until the burst is over, and then takes the payload in a step.
"""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.kv import OWN_PREFIX, instant_of
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.durable.record import SeenRecord
from fedify_netlify.generated.models.config import DebounceConfig
from fedify_netlify.generated.models.job_record import Burst
from fedify_netlify.jobs import records
from fedify_netlify.jobs.history import requests
from fedify_netlify.jobs.history.scheduler import Scheduler
from fedify_netlify.jobs.store import Jobs
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.keys import key_digest

_PREFIX = (*OWN_PREFIX, "debounce")
# Beyond its period, for a job that an outage or a limit holds up.
_LIFETIME = timedelta(days=30)


@dataclass(frozen=True)
class Debounce:
    jobs: Jobs
    task: str
    config: DebounceConfig

    @property
    def period(self) -> timedelta:
        return parse_duration(self.config.period)

    @property
    def first_wait(self) -> timedelta:
        return min(self.period, parse_duration(given(self.config.longest, self.config.period)))

    def entry_for(self, data: str) -> "_BurstEntry":
        """Raises TaskDataError if the payload lacks the key."""
        member, key = given(self.config.key, None), None
        if member and (key := key_digest(data, member)) is None:
            raise TaskDataError(f"This payload lacks {member!r}, the key of its task's `debounce`.")
        name = ascii((self.jobs.driver.name, self.task, key)).encode()
        stored_at = (*_PREFIX, hashlib.sha256(name).hexdigest()[:32])
        entry = _BurstEntry(self.jobs.kv, stored_at, self.jobs.runtime)
        entry.period = self.period
        return entry

    async def join(self, data: str, job_id: str) -> str:
        """Makes this the latest payload. Gives the job that is to run it, which may be this."""
        entry, now = self.entry_for(data), self.jobs.runtime.now_ms
        while True:
            burst = await entry.read()
            if burst and burst.job == job_id:
                return job_id
            if burst and burst.taken is not True and await self._is_alive(burst.job):
                after = burst.model_copy(update={"data": data, "last_at": now()})
            else:
                after = Burst(job=job_id, data=data, first_at=now(), last_at=now())
            if await entry.replace(after):
                return after.job

    async def last_payload(
        self, scheduler: Scheduler, data: str, *, has_joined: bool
    ) -> str | None:
        """For a job: waits for its burst to end. None if another job is to run the payload."""
        job_id = scheduler.run.job_id
        if not has_joined and await _step(scheduler, lambda: self.join(data, job_id)) != job_id:
            return None
        while isinstance(found := await _step(scheduler, lambda: self._take(data, job_id)), int):
            await scheduler.value_of(requests.sleep(instant_of(found), scheduler.run.now()))
        return found  # type: ignore[no-any-return]

    async def _take(self, data: str, job_id: str) -> str | int | None:
        """The payload, or the time at which to try again."""
        entry = self.entry_for(data)
        while burst := await entry.read():
            # A later enqueue may have found no job yet, and then failed to send its own.
            if burst.job != job_id and (burst.taken is True or await self._is_alive(burst.job)):
                return None
            due = burst.last_at + milliseconds(self.period)
            if longest := given(self.config.longest, None):
                due = min(due, burst.first_at + milliseconds(parse_duration(longest)))
            if burst.taken is not True and due > self.jobs.runtime.now_ms():
                return due
            taken = burst.model_copy(update={"job": job_id, "taken": True})
            if await entry.replace(taken):
                return burst.data
        return data

    async def _is_alive(self, job_id: str) -> bool:
        record = await self.jobs.seen(job_id)
        return (
            record is not None and not records.has_ended(record) and record.cancelling is not True
        )


class _BurstEntry(SeenRecord[Burst]):
    period: timedelta

    async def replace(self, after: Burst) -> bool:
        """False if another has changed it since it was read."""
        before = self.record
        return await self.change(lambda found: after if found == before else found) == after

    def decode(self, stored: Any) -> Burst:
        return read_stored(Burst, stored, "The entry of a debounced task")

    def lifetime(self, record: Burst) -> timedelta:
        return self.period + _LIFETIME


async def _step(scheduler: Scheduler, work: Callable[[], Awaitable[Any]]) -> Any:
    return await scheduler.value_of(requests.own_step("debounce", work))
