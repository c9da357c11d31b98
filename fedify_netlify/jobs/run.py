"""One stretch of running a job: its lease, its writes, and how it stops."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from pydantic_core import MISSING

from fedify_netlify.durable.lease import Lease
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import (
    HistoryEntry,
    JobRecord,
    StoredEvent,
    StoredProgress,
)
from fedify_netlify.jobs import records
from fedify_netlify.jobs.store import MAX_RESULT_BYTES, JobEntry
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# How often a run looks whether it has been cancelled.
LOOK_SECONDS = 2.0
_PROGRESS_SECONDS = 0.5
# Roughly what an entry takes beside its values.
_ENTRY_BYTES = 250


class StopError(Exception):
    """The run ends here with no outcome: its job is to wait, was cancelled, or is another's now."""


class Run:
    def __init__(
        self,
        entry: JobEntry,
        lease: Lease,
        deadline: float,
        history: list[HistoryEntry],
        on_page: Callable[[], Awaitable[None]],
    ) -> None:
        assert entry.record is not None
        self.job_id, self.jobs = entry.id, entry.jobs
        self.attempt = entry.record.failures
        self.has_failed = records.last_failure(entry.record) is not None
        """Also before a retry gave it its attempts again."""
        self.history = history
        self.runtime = entry.jobs.runtime
        self.now = self.runtime.now_ms
        self.loop = asyncio.get_running_loop()
        self.unwritten: list[HistoryEntry] = []
        self.call_count = entry.record.step_count
        self.on_change: Callable[[], None] = lambda: None
        """Is called when the record may have news: an event, or a cancel."""
        self.is_halted = False
        self.due_at: int | None = self.now()
        """With `waiting_for`, what a halted job waits for. By default it goes on at once."""
        self.waiting_for: set[str] = set()
        self.expects: dict[str, dict[str, object]] = {}
        self.failed_for_good: str | None = None
        """The step whose failure the code handled and then raised again."""
        self.result: str | None = None
        self.unkept: str | None = None
        """Why the job's result cannot be stored."""
        self._entry = entry
        self._lease, self.token = lease, lease.token
        self._on_page = on_page
        self._deadline = deadline
        self._first_count = self.call_count
        self._has_progressed = False
        self._seconds = self.seconds_left()
        self._writing = asyncio.Lock()
        self._progress: StoredProgress | None = None
        self._progress_waits = asyncio.Event()
        self._progress_written = -math.inf

    def seconds_left(self) -> float:
        return self._deadline - self.loop.time()

    @property
    def is_late(self) -> bool:
        return self.seconds_left() < self._seconds / 2

    @property
    def has_advanced(self) -> bool:
        """Whether this run has added to the history, so that a new one would get further."""
        return self._has_progressed or self.call_count > self._first_count

    @property
    def must_stop(self) -> bool:
        record = self._entry.record
        return not (record and records.is_held(record, self.token)) or record.cancelling is True

    @property
    def is_cancelled(self) -> bool:
        return self._entry.record is not None and self._entry.record.cancelling is True

    @property
    def mailbox(self) -> list[StoredEvent]:
        return self._entry.record.events if self._entry.record else []

    def make_way(self) -> None:
        """Leaves the next step to a new invocation."""
        self._seconds = math.inf

    async def before_steps(self) -> None:
        """A step may hand the job's id to others, who must then find it."""
        if self._entry.text is None:
            try:
                async with self._writing:
                    await self._entry.make_durable()
            except FedifyNetlifyError as error:
                logger.error("Could not write the record of the job %s: %s", self.job_id, error)
                raise StopError from None

    def note_progress(self) -> None:
        """A step has returned, which gives the job its attempts back."""
        self._has_progressed = True

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        watching = asyncio.ensure_future(self._watch())
        try:
            with self._lease.kept(self._renew, self.jobs.kv):
                yield
            # The write that ends the run takes a few entries along, but never starts a page.
            if self.unwritten and (self._entry.is_full or len(self.unwritten) > 10):
                with suppress(StopError):
                    await self.flush()
            # Not in the middle of a request, which would leave the entry stale.
            async with self._writing:
                watching.cancel()
        finally:
            watching.cancel()

    async def flush(self, taking: StoredEvent | None = None) -> None:
        """Writes the entries that wait. The last of them holds `taking`, if that is given."""
        while self.unwritten:
            batch = self._next_batch()
            taken = taking if len(batch) == len(self.unwritten) else None
            try:
                if not await self._write(batch, taken):
                    raise StopError
            except BaseException:
                # No later write may store that entry, and leave its event in the mailbox.
                if taking:
                    self.unwritten.pop()
                raise
            del self.unwritten[: len(batch)]

    async def report(self, progress: StoredProgress, *, at_once: bool) -> None:
        self._progress = progress
        if at_once and self.loop.time() >= self._progress_written + _PROGRESS_SECONDS:
            self._progress_written = self.loop.time()
            await asyncio.shield(self._write([]))
        else:
            self._progress_waits.set()

    def closed(self, record: JobRecord) -> JobRecord:
        """With all that this run has yet to write."""
        return self._with_news(record, [] if self._entry.is_full else self.unwritten, None)

    def _next_batch(self) -> list[HistoryEntry]:
        size = 0
        for length, entry in enumerate(self.unwritten, 1):
            values = (value for value in (entry.value, entry.changes) if value is not MISSING)
            size += _ENTRY_BYTES + sum(map(len, values))
            if size > MAX_RESULT_BYTES:
                return self.unwritten[:length]
        return self.unwritten[:]

    def _with_news(
        self, record: JobRecord, batch: list[HistoryEntry], taken: StoredEvent | None
    ) -> JobRecord:
        if self._progress is not None and self._progress != record.progress:
            record = records.changed(record, progress=self._progress)
        if not batch:
            return record
        forgiven = record.failures if self._has_progressed else record.forgiven
        record = records.with_entries(record, batch, taken)
        return records.changed(record, step_count=self.call_count, forgiven=forgiven or MISSING)

    async def _write(self, batch: list[HistoryEntry], taken: StoredEvent | None = None) -> bool:
        """False if the lease is lost, or the store stays down."""
        entry = self._entry

        def while_held(record: JobRecord | None) -> JobRecord | None:
            if record is None or not records.is_held(record, self.token):
                return record
            if record.pages == spilled:
                record = records.changed(record, pages=record.pages + 1, steps=[])
            return self._with_news(record, batch, taken)

        async with self._writing:
            try:
                held = entry.record
                if held is None or not records.is_held(held, self.token):
                    return False
                if (spilled := held.pages if batch and entry.is_full else None) is not None:
                    await self._on_page()
                    await entry.write_page()
                record = await entry.change(while_held)
            except FedifyNetlifyError as error:
                logger.error("Could not write the record of the job %s: %s", self.job_id, error)
                return False
        return record is not None and records.is_held(record, self.token)

    async def _renew(self) -> None:
        """Another thread may call it, which must not touch this run's own entry."""

        def renew(record: JobRecord | None) -> JobRecord | None:
            if record is None or record.lease is MISSING or record.lease.token != self.token:
                return record
            lease = record.lease.model_copy(update={"expires_at": self._lease.expiry()})
            return records.changed(record, lease=lease)

        entry = self.jobs.entry(self.job_id)
        await entry.read_stored()
        await entry.change(renew)

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await self._progress_waits.wait()
                    await asyncio.sleep(_PROGRESS_SECONDS)
            self._progress_waits.clear()
            with suppress(FedifyNetlifyError):
                async with self._writing:
                    await self._entry.read_stored()
            await self._write([])
            self.on_change()
