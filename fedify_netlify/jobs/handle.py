"""A job, as any process can ask after it, send to it and cancel it."""

import asyncio
import math
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from pydantic_core import MISSING

from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.awaiting import must_be_awaited
from fedify_netlify.concurrency.blocking import Facade, HasBlockingForm
from fedify_netlify.core.durations import Duration, as_timedelta, format_duration
from fedify_netlify.core.messages import DEBOUNCED, PARENT
from fedify_netlify.core.wire import given
from fedify_netlify.errors import (
    FedifyNetlifyError,
    JobCancelledError,
    JobFailedError,
    JobNotFoundError,
    JobTimeoutError,
)
from fedify_netlify.generated.models.job_record import JobRecord, StoredEvent
from fedify_netlify.jobs import records, store
from fedify_netlify.jobs.context import ADD_JOBS, NoJobError
from fedify_netlify.jobs.history import results, values
from fedify_netlify.jobs.history.requests import check_job_name
from fedify_netlify.jobs.retrying import retry_job
from fedify_netlify.jobs.status import JobStatus, status_of, task_of
from fedify_netlify.jobs.store import Jobs
from fedify_netlify.jobs.waking import owe_wake_up
from fedify_netlify.payloads.codec import encode_undeclared
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import printable

logger = get_logger()

R = TypeVar("R")

_RECEIPTS_KEPT = 16
# What an event takes in the mailbox beside its name and data.
_EVENT_OVERHEAD_BYTES = 50


class Job(HasBlockingForm, values.Reference, Generic[R]):
    """One enqueued task. It holds only the id: each method asks the store."""

    id: str
    duplicate: bool
    """Whether `enqueue` found its deduplication key taken, and so gave an earlier job."""

    def __init__(
        self, id: str, jobs: Jobs | None, *, task: str | None = None, duplicate: bool = False
    ) -> None:
        if not isinstance(id, str):
            raise TypeError(f"A job's id is a string, not {type(id).__name__}.")
        self.id = id
        self.duplicate = duplicate
        self._kept = jobs
        self._task = task

    def __repr__(self) -> str:
        return f"<Job {self.id!r}>"

    async def status(self) -> JobStatus[R]:
        """The job's state, progress and result, as they are now.

        Raises JobNotFoundError for an unknown id, or one whose record has passed `keep`.
        """
        record = self._checked(await self._jobs.seen(self.id))
        return status_of(record, None if record.result is MISSING else self._result(record))

    async def result(self, timeout: Duration | None = None) -> R:
        """Waits for the job to end. Raises JobFailedError, JobCancelledError or JobTimeoutError."""
        limit = None if timeout is None else as_timedelta(timeout, "timeout")
        loop = asyncio.get_running_loop()
        started = loop.time()
        while True:
            with self._jobs.ending_here(self.id) as ended:
                if (status := await self.status()).finished_at is not None:
                    break
                waited = loop.time() - started
                left = math.inf if limit is None else limit.total_seconds() - waited
                if limit is not None and left <= 0:
                    raise JobTimeoutError(
                        f"The job {self.id} is still {status.state} after {format_duration(limit)}."
                    )
                await asyncio.wait([ended], timeout=min(max(waited / 5, 0.025), 2, left))
        if status.state == "failed":
            error = JobFailedError(f"The job {self.id} failed: {printable(status.error)}")
            if status.traceback:
                error.add_note(status.traceback)
            raise error
        if status.state == "cancelled":
            raise JobCancelledError(f"The job {self.id} was cancelled.")
        if status.error:
            raise TaskDataError(
                f"The job {self.id} is done, but its result was not kept. {status.error}"
            )
        result: Any = status.result
        return result  # type: ignore[no-any-return]

    @must_be_awaited
    async def send(self, name: str, data: object = True) -> bool:
        """Gives an event to `ctx.wait_for`, now or later. False if the job has ended."""
        text = checked_event(name, data)
        now, receipt = self._jobs.runtime.now_ms(), uuid.uuid4().hex[:12]
        event = StoredEvent.model_construct(name=name, data=text, sent_at=now)

        def deliver(record: JobRecord) -> JobRecord:
            if receipt in record.received or self._has_ended(record):
                return record
            events = [*record.events, event]
            check_unread(events)
            received = [*record.received, receipt][-_RECEIPTS_KEPT:]
            return records.changed(record, events=events, received=received)

        def ends_its_wait(before: JobRecord, after: JobRecord) -> bool:
            was_woken = records.has_awaited_event(before)
            return after.state == "waiting" and records.has_awaited_event(after) and not was_woken

        record = await self._change(deliver, ends_its_wait)
        return record is not None and receipt in record.received

    @must_be_awaited
    async def cancel(self) -> bool:
        """Ends the job, and frees its ordering key. False if it is done or has failed.

        One that runs stops within seconds if it is async, and otherwise at its next use of `ctx`.
        """
        jobs = self._jobs

        def cancel(record: JobRecord) -> JobRecord:
            if self._has_ended(record):
                return record
            return records.cancel(record, jobs.runtime.now_ms(), jobs.keep_ms)

        def leaves_something(before: JobRecord, after: JobRecord) -> bool:
            if after.cancelling is True and before.cancelling is not True:
                # If it runs in its chunk and is killed, no event of its own comes back.
                return PARENT in after.message
            has_ties = after.turn is not MISSING or after.watchers is not MISSING
            return after.state == "cancelled" and (has_ties or records.may_have_children(after))

        async def leave_burst(record: JobRecord) -> None:
            if DEBOUNCED in record.message and not records.has_ended(record):
                from fedify_netlify.jobs.debouncing import before_cancel

                await before_cancel(jobs, record)

        record = await self._change(cancel, leaves_something, leave_burst)
        return record is not None and (record.state == "cancelled" or record.cancelling is True)

    @must_be_awaited
    async def retry(self, rerun: str | Iterable[str] = ()) -> bool:
        """Gives a failed job its attempts again. False if it has not failed.

        It goes on from its history, at the end of its ordering key. A step that has returned, or
        whose failure the job has handled, runs again only if `rerun` names it.
        """
        entry = self._jobs.entry(self.id)
        # Like its dead letter, a failed job's history outlasts `keep`.
        self._checked(await entry.read() if store.is_storable_id(self.id) else None)
        return await retry_job(entry, [rerun] if isinstance(rerun, str) else list(rerun))

    @property
    def blocking(self) -> "BlockingJob[R]":
        """The same job without `await`, for plain functions."""
        return BlockingJob(self)

    @property
    def _jobs(self) -> Jobs:
        if self._kept is None:
            raise NoJobError(f"This queue keeps no record of its jobs. {ADD_JOBS}")
        return self._kept

    def _has_ended(self, record: JobRecord) -> bool:
        return (seen := self._jobs.as_seen(record)) is None or records.has_ended(seen)

    async def _change(
        self,
        transition: Callable[[JobRecord], JobRecord],
        needs_an_event: Callable[[JobRecord, JobRecord], bool],
        prepare: Callable[[JobRecord], Awaitable[None]] | None = None,
    ) -> JobRecord | None:
        """A wake-up is noted before the change, so that no kill can come between the two."""
        entry = self._jobs.entry(self.id)
        found = await entry.read() if store.is_storable_id(self.id) else None
        seen = self._checked(found and self._jobs.as_seen(found))
        if prepare:
            await prepare(seen)
        send_wake_up, is_held_up = None, False

        def once_noted(before: JobRecord | None) -> JobRecord | None:
            nonlocal is_held_up
            after = before and transition(before)
            is_held_up = bool(
                before and after and not send_wake_up and needs_an_event(before, after)
            )
            return before if is_held_up else after

        while (record := await entry.change(once_noted)) and is_held_up:
            send_wake_up = await owe_wake_up(self._jobs, record)
        try:
            if send_wake_up:
                await send_wake_up()
        except FedifyNetlifyError as error:
            # To raise would make the caller do it twice.
            logger.error("Job %s will hear of this late: %s", self.id, error)
        return record

    def _checked(self, record: JobRecord | None) -> JobRecord:
        if record is None:
            raise not_found(self.id)
        if self._task not in (None, task_of(record)):
            raise JobNotFoundError(
                f"The job {self.id} is of the task {task_of(record)!r}, and not of {self._task!r}."
            )
        return record

    def _result(self, record: JobRecord) -> Any:
        data, known = given(record.result, ""), self._jobs.definitions.get(task_of(record))
        codec = known.result if known else None
        try:
            return results.read_result(data, lambda: codec, self._jobs, is_current=False)
        except TaskDataError:
            if codec:
                raise
            return results.plain_result(data)

    def _address(self) -> list[Any]:
        return [self.id, self._kept and self._kept.driver.name, self._task, self.duplicate]

    @classmethod
    def _at(cls, address: list[Any], near: Jobs | None) -> "Job[Any]":
        job_id, queue, task, duplicate = address
        return Job(job_id, store.jobs_of(queue, near), task=task, duplicate=duplicate)


class BlockingJob(Facade[Job[R]], values.Reference, Generic[R]):
    """A Job without `await`."""

    def __init__(self, job: Job[R]) -> None:
        self.asynchronous = job
        self.id = job.id
        self.duplicate = job.duplicate

    def __repr__(self) -> str:
        return f"<blocking Job {self.id!r}>"

    def status(self) -> JobStatus[R]:
        """See the async method."""
        return bridge.wait(self.asynchronous.status, self._store)

    def result(self, timeout: Duration | None = None) -> R:
        """See the async method."""
        return bridge.wait(lambda: self.asynchronous.result(timeout), self._store)

    def send(self, name: str, data: object = True) -> bool:
        """See the async method."""
        return bridge.wait(lambda: self.asynchronous.send(name, data), self._store)

    def cancel(self) -> bool:
        """See the async method."""
        return bridge.wait(self.asynchronous.cancel, self._store)

    def retry(self, rerun: str | Iterable[str] = ()) -> bool:
        """See the async method."""
        return bridge.wait(lambda: self.asynchronous.retry(rerun), self._store)

    def _address(self) -> list[Any]:
        return self.asynchronous._address()

    @classmethod
    def _at(cls, address: list[Any], near: Jobs | None) -> "BlockingJob[Any]":
        return Job._at(address, near).blocking

    @property
    def _store(self) -> object:
        return self.asynchronous._jobs.kv


def checked_event(name: str, data: object) -> str:
    """The data as it is stored."""
    check_job_name(name, 'job.send("confirmed", data)')
    try:
        text = values.dump(data)
    except TaskDataError:
        # Such as a model that is defined in a function. The wait's own type can rebuild it.
        text = encode_undeclared(data)
    return store.check_size(text, store.MAX_EVENT_BYTES, "The event")


def check_unread(events: Iterable[StoredEvent]) -> None:
    unread = "".join(each.name + each.data + " " * _EVENT_OVERHEAD_BYTES for each in events)
    store.check_size(unread, store.MAX_MAILBOX_BYTES, "With this event, the job's unread mail")


def not_found(job_id: str) -> JobNotFoundError:
    return JobNotFoundError(
        f"There is no job {job_id[:200]!r}. Its record may have passed `keep`, and one that "
        "Python did not enqueue has none until it starts."
    )
