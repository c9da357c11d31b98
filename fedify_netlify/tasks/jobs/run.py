"""One stretch of running a job: its lease, its writes, and how it stops."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

from pydantic_core import MISSING

from fedify_netlify.core.logs import get_logger
from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError
from fedify_netlify.generated.models.job_record import JobRecord, StoredProgress, StoredStep
from fedify_netlify.invocation.outcomes import leaves_of
from fedify_netlify.tasks.codec import Codec
from fedify_netlify.tasks.jobs import records
from fedify_netlify.tasks.jobs.journal import Journal
from fedify_netlify.tasks.jobs.store import MAX_RESULT_BYTES, Entry, check_size

logger = get_logger()

# A lease outlasts its run's time by this much, for clocks that disagree.
_LEASE_MARGIN_SECONDS = 15
_LEAST_LEASE_SECONDS = 10
# How often a run looks whether it has been cancelled.
_LOOK_SECONDS = 2.0
_PROGRESS_SECONDS = 0.5
_TICKS_TO_SETTLE = 20


class Halt(BaseException):
    """Unwinds a task that is to wait or stop. `except Exception` does not catch it."""


def lease_expiry(now: int, deadline: float) -> int:
    left = deadline - asyncio.get_running_loop().time()
    seconds = max(left, _LEAST_LEASE_SECONDS) if math.isfinite(left) else 60
    return now + int((seconds + _LEASE_MARGIN_SECONDS) * 1000)


class Run:
    def __init__(
        self,
        entry: Entry,
        token: str,
        deadline: float,
        steps: list[StoredStep],
        on_page: Callable[[], Awaitable[None]],
    ) -> None:
        assert entry.record is not None
        self.job_id = entry.id
        self.attempt = entry.record.failures
        self.journal = Journal(steps)
        self.runtime = entry.jobs.runtime
        self.loop = asyncio.get_running_loop()
        self.halted = False
        self.has_advanced = False
        """Whether this run has recorded a step, so that a new one would get further."""
        self.waits: list[StoredStep] = []
        self._entry = entry
        self._token = token
        self._on_page = on_page
        self._deadline = deadline
        self._seconds = self.seconds_left()
        self._goes_on_at_once = False
        self._is_over = False
        self._task: asyncio.Task[Any] | None = None
        self._under_way: dict[asyncio.Future[None], asyncio.Task[Any] | None] = {}
        self._writing = asyncio.Lock()
        self._progress: StoredProgress | None = None
        self._progress_waits = asyncio.Event()
        self._progress_written = -math.inf

    def seconds_left(self) -> float:
        return self._deadline - self.loop.time()

    def wait(self, now: int) -> tuple[int | None, set[str]]:
        """When a halted job is due, and the events that it waits for."""
        times = [wait.until for wait in self.waits if wait.until is not MISSING]
        names = {wait.name for wait in self.waits if wait.kind == "event"}
        return now if self._goes_on_at_once or not self.waits else min(times, default=None), names

    async def guard(self, code: Callable[[], Awaitable[Any]]) -> Any:
        """Runs the task, and returns only once steps that it began side by side are recorded."""
        self._task = asyncio.current_task()
        try:
            return await code()
        except BaseException as error:
            if not all(isinstance(leaf, Halt) for leaf in leaves_of(error)):
                raise
            return None
        finally:
            self._is_over = True
            await self._finish_steps()

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        watching = asyncio.ensure_future(self._watch())
        try:
            yield
            # Not in the middle of a request, which would leave the entry stale.
            async with self._writing:
                watching.cancel()
        finally:
            watching.cancel()

    def halt(self) -> NoReturn:
        self.halted = True
        raise Halt

    def check_open(self) -> None:
        if self._is_over or self._must_stop():
            # A stray branch of a task that has returned must not make its job wait.
            self.halted |= not self._is_over
            raise Halt

    def make_way_if_late(self) -> None:
        """So a step always starts with half an invocation's time, or is the first in it."""
        if self.has_advanced and self.seconds_left() < self._seconds / 2:
            self._goes_on_at_once = True
            self.halt()

    async def halt_for(self, wait: StoredStep) -> NoReturn:
        """Branches that run side by side first get as far as they can."""
        self.waits.append(wait)
        try:
            quiet = 0
            while quiet < _TICKS_TO_SETTLE:
                quiet = 0 if self._under_way else quiet + 1
                await (asyncio.wait(self._under_way) if self._under_way else asyncio.sleep(0))
        except asyncio.CancelledError:
            if not self.halted:
                self.waits.remove(wait)
            raise
        self.check_open()
        self.halt()

    def begin(self, task: "asyncio.Task[Any] | None" = None) -> Callable[[], None]:
        """Notes work that the run must see to its end. Returns what to call at that end."""
        marker = self.loop.create_future()
        self._under_way[marker] = task

        def end() -> None:
            del self._under_way[marker]
            marker.set_result(None)

        return end

    async def write(self, change: Callable[[JobRecord], JobRecord]) -> JobRecord:
        """It goes on if its caller is cancelled: a step that has returned must be recorded."""
        end = self.begin()
        writing = asyncio.ensure_future(self._write(change))
        writing.add_done_callback(lambda _: end())
        if (record := await asyncio.shield(writing)) is None:
            self._goes_on_at_once = True
            self.halt()
        return record

    def encode(self, codec: Codec, value: object, owner: str) -> str:
        """A retry would repeat the work, and end the same way."""
        try:
            return check_size(codec.encode(value), MAX_RESULT_BYTES, "It")
        except (TypeError, ValueError) as error:
            raise DoNotRetry(f"The result of the {owner} cannot be kept. {error}") from None

    async def report(self, progress: StoredProgress) -> None:
        self.check_open()
        self._progress = progress
        if (
            self.journal.is_replaying
            or self.loop.time() < self._progress_written + _PROGRESS_SECONDS
        ):
            self._progress_waits.set()
            return
        self._progress_written = self.loop.time()
        await self.write(lambda record: record)
        self.check_open()

    def with_progress(self, record: JobRecord) -> JobRecord:
        if self._progress is None or self._progress == record.progress:
            return record
        return records.changed(record, progress=self._progress)

    async def _write(self, change: Callable[[JobRecord], JobRecord]) -> JobRecord | None:
        """None if the lease is lost, or the store stays down."""
        entry = self._entry

        def while_held(record: JobRecord) -> JobRecord:
            if not records.is_held(record, self._token):
                return record
            if record.pages == spilled:
                record = records.changed(record, pages=record.pages + 1, steps=[])
            return self._renewed(self.with_progress(change(record)))

        async with self._writing:
            try:
                held = entry.record
                if held is None or not records.is_held(held, self._token):
                    return None
                if (spilled := held.pages if entry.is_full else None) is not None:
                    await self._on_page()
                    await entry.write_page()
                record = await entry.change(while_held)
            except FedifyNetlifyError as error:
                logger.error("Could not write the record of the job %s: %s", self.job_id, error)
                return None
        self.has_advanced |= record is not None and record.step_count > held.step_count
        return record if record and records.is_held(record, self._token) else None

    def _renewed(self, record: JobRecord) -> JobRecord:
        """For code that outlives its time, such as a plain function's thread."""
        now, lease = self.runtime.now_ms(), record.lease
        if lease is MISSING or lease.expires_at - now > _LEASE_MARGIN_SECONDS * 1000:
            return record
        expiry = lease_expiry(now, self._deadline)
        return records.changed(record, lease=lease.model_copy(update={"expires_at": expiry}))

    def _must_stop(self) -> bool:
        record = self._entry.record
        return not (record and records.is_held(record, self._token)) or record.cancelling is True

    async def _watch(self) -> None:
        has_stopped_it = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._progress_waits.wait()
                    await asyncio.sleep(_PROGRESS_SECONDS)
            self._progress_waits.clear()
            with suppress(FedifyNetlifyError):
                async with self._writing:
                    await self._entry.read()
            await self._write(lambda record: record)
            if self._must_stop() and self._task and not has_stopped_it:
                has_stopped_it = self._task.cancel()

    async def _finish_steps(self) -> None:
        is_cancelled = self._task is not None and self._task.cancelling() > 0
        while self._under_way:
            if is_cancelled:
                for task in filter(None, self._under_way.values()):
                    task.cancel()
            try:
                await asyncio.wait(self._under_way)
            except asyncio.CancelledError:
                is_cancelled = True
