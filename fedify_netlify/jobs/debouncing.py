"""Runs only the last of a task's payloads that come close together.

Each enqueue writes its payload into the entry of its burst. The first also starts a job, which
sleeps until the burst is over, and then takes the payload in a step.
"""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.messages import DEBOUNCED
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.durable.job_ids import was_made_before
from fedify_netlify.durable.record import Record, SeenRecord
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.config import DebounceConfig
from fedify_netlify.generated.models.job_record import Burst, HistoryEntry, JobRecord
from fedify_netlify.jobs import records
from fedify_netlify.jobs.history import requests
from fedify_netlify.jobs.history.results import plain_result
from fedify_netlify.jobs.history.scheduler import Scheduler
from fedify_netlify.jobs.store import Jobs
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.keys import key_digest

# Beyond its period, for a job that an outage or a limit holds up.
_LIFETIME = timedelta(days=30)
_JOINERS_KEPT = 16
_STEP = "debounce"
_WHAT = "The entry of a debounced task"

Send = Callable[[dict[str, Any], timedelta], Awaitable[None]]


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

    def entry_for(self, data: str) -> "BurstEntry":
        """Raises TaskDataError if the payload lacks the key."""
        member, key = given(self.config.key, None), None
        if member and (key := key_digest(data, member)) is None:
            raise TaskDataError(f"This payload lacks {member!r}, the key of its task's `debounce`.")
        name = ascii((self.jobs.driver.name, self.task, key)).encode()
        return BurstEntry(self.jobs, hashlib.sha256(name).hexdigest()[:32], self.period)

    async def enqueue(self, message: Mapping[str, Any], send: Send) -> str:
        """Gives the job that is to run the payload. It is sent only if it begins a burst."""
        entry, job_id = self.entry_for(message["data"]), message["id"]
        now = self.jobs.runtime.now_ms()
        if holder := await entry.join_queued(message["data"], job_id, now):
            return holder
        if (holder := await self._join(entry, message["data"], job_id)) != job_id:
            return holder
        await send({**message, DEBOUNCED: entry.key[-1]}, self.first_wait)
        with suppress(FedifyNetlifyError):
            await entry.note_queued(job_id, now + milliseconds(self.first_wait))
        return job_id  # type: ignore[no-any-return]

    async def _join(
        self, entry: "BurstEntry", data: str, job_id: str, *, came_by_event: bool = False
    ) -> str:
        """Makes this the latest payload. Gives the job that is to run it, which may be this.

        Events overtake each other, so one's payload does not replace one that was enqueued later.
        """
        now = self.jobs.runtime.now_ms
        while True:
            burst = await entry.read()
            joiners = given(burst.joiners, list[str]()) if burst else []
            if burst and job_id in (burst.job, *joiners):
                return burst.job
            if burst and burst.taken is not True and await self._is_alive(burst):
                after = burst.model_copy(update={"last_at": now()})
                if not (came_by_event and was_made_before(job_id, given(burst.data_of, ""))):
                    after.data, after.data_of = data, job_id
            else:
                after = Burst(job=job_id, data=data, data_of=job_id, first_at=now(), last_at=now())
            after.joiners = [*joiners, job_id][-_JOINERS_KEPT:]
            if await entry.replace(after):
                return after.job

    async def last_payload(
        self, scheduler: Scheduler, data: str, *, has_joined: bool
    ) -> str | None:
        """For a job: waits for its burst to end. None if another job is to run the payload."""
        job_id = scheduler.run.job_id
        join = partial(self._join, self.entry_for(data), data, job_id, came_by_event=True)
        if not has_joined and await _step(scheduler, join, "debounce (join)") != job_id:
            return None
        while isinstance(found := await _step(scheduler, lambda: self._take(data, job_id)), int):
            await scheduler.value_of(requests.sleep(instant_of(found), scheduler.run.now()))
        return found  # type: ignore[no-any-return]

    async def _take(self, data: str, job_id: str) -> str | int | None:
        """The payload, or the time at which to try again."""
        entry = self.entry_for(data)
        while burst := await entry.read():
            # A later enqueue may have found no job yet, and then failed to send its own.
            if burst.job != job_id and (burst.taken is True or await self._is_alive(burst)):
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

    async def _is_alive(self, burst: Burst) -> bool:
        """Whether its job will come. One whose enqueue is under way may yet be withdrawn."""
        record = await self.jobs.seen(burst.job)
        if record is None or records.has_ended(record) or record.cancelling is True:
            return False
        return bool(record.runs) or burst.queued_until is not MISSING


class BurstEntry(SeenRecord[Burst]):
    def __init__(self, jobs: Jobs, name: str, period: timedelta) -> None:
        super().__init__(jobs.kv, (*key_prefixes.DEBOUNCE, name), jobs.runtime)
        self._period = period

    async def join_queued(self, data: str, data_of: str, now: int) -> str | None:
        """The quick way in, while the burst's job is known to wait. Gives that job."""
        burst = Burst(job="", data="", first_at=0, last_at=0)
        record = Record(self._kv, self.key, self._runtime, burst, _WHAT, self.lifetime(burst))

        def is_queued(burst: Burst) -> bool:
            return burst.taken is not True and now < given(burst.queued_until, 0)

        edit = {"data": data, "data_of": data_of, "last_at": now}
        burst = await record.change(lambda b: b.model_copy(update=edit) if is_queued(b) else b)
        return burst.job if is_queued(burst) else None

    async def note_queued(self, job_id: str, until: int) -> None:
        """A cancel's 0 stands."""

        def note(burst: Burst | None) -> Burst | None:
            if burst and burst.job == job_id and until < given(burst.queued_until, until + 1):
                return burst.model_copy(update={"queued_until": until})
            return burst

        await self.change(note)

    async def replace(self, after: Burst) -> bool:
        """False if another has changed it since it was read."""
        before = self.record
        return await self.change(lambda found: after if found == before else found) == after

    def decode(self, stored: Any) -> Burst:
        return read_stored(Burst, stored, _WHAT)

    def lifetime(self, record: Burst) -> timedelta:
        return self._period + _LIFETIME


async def before_cancel(jobs: Jobs, record: JobRecord) -> None:
    """From now on, whoever joins the job's burst looks whether the job is still there."""
    # The longest that a period can be, which is not known here.
    entry = BurstEntry(jobs, record.message[DEBOUNCED], jobs.driver.longest_delay)
    await entry.read()
    await entry.note_queued(record.id, 0)


def payload_run_by(record: JobRecord, history: Iterable[HistoryEntry]) -> Any:
    """As it is stored. A debounced job's message holds only the first of its burst."""
    for entry in history:
        is_own = entry.name == _STEP and not entry.digest and entry.value is not MISSING
        if is_own and isinstance(data := plain_result(given(entry.value, "")), str):
            return data
    return record.message.get("data")


async def _step(scheduler: Scheduler, work: Callable[[], Awaitable[Any]], name: str = _STEP) -> Any:
    return await scheduler.value_of(requests.own_step(name, work))
