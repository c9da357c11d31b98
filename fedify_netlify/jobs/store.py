"""Reads and writes the records of one queue's jobs."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.jsontext import RawJson, stringify
from fedify_netlify.core.kv import CasKvStore, KvKey, KvStore
from fedify_netlify.core.messages import PARENT
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.queue_driver import OwedMessage
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.durable.job_ids import is_ours, time_in
from fedify_netlify.durable.record import SeenRecord
from fedify_netlify.errors import (
    FedifyNetlifyError,
    PayloadTooLargeError,
    StoredFormatError,
)
from fedify_netlify.generated.models.job_record import HistoryEntry, HistoryPage, JobRecord
from fedify_netlify.invocation.dead_letters import RETENTION
from fedify_netlify.jobs import records
from fedify_netlify.payloads.task_definition import TaskDefinition

RECORD_PREFIX = key_prefixes.JOBS
PAGE_PREFIX = key_prefixes.JOB_STEPS
INDEX_PREFIX = key_prefixes.JOB_STATES
MAX_ID_BYTES = 128
MAX_RESULT_BYTES = 256_000
MAX_EVENT_BYTES = 64_000
MAX_MAILBOX_BYTES = 256_000
MAX_STEPS = 10_000
# Small enough that the record stays one that Blobs can swap without reading it first.
_PAGE_BYTES = 6_000
# Longer than Netlify delays any event.
_UNTIL_ITS_EVENT_RETURNS = timedelta(days=400)
# If the verdict of an ended job is lost, its event comes again, and must find the record.
_WHILE_NOTED = timedelta(hours=1)
# A note is due a moment after its job was enqueued, even with no delay.
_ENQUEUEING_MS = 500

_by_queue: "WeakValueDictionary[str, Jobs]" = WeakValueDictionary()


class Jobs:
    def __init__(self, kv: KvStore, keep: timedelta, queue: MessageQueue, runtime: Runtime) -> None:
        if not isinstance(kv, CasKvStore):
            raise TypeError("Jobs need a store with compare-and-set (cas), such as one on Blobs.")
        self.kv = kv.strong()
        self.keep_ms = milliseconds(keep)
        self.queue, self.driver = queue, queue.driver
        self.runtime = runtime
        self.definitions: Mapping[str, TaskDefinition] = {}
        self.inline: WeakValueDictionary[str, JobEntry] = WeakValueDictionary()
        """The children that run in this process's chunks, whose records may not be stored yet."""
        self._awaited: dict[asyncio.Future[None], str] = {}
        _by_queue[queue.driver.name] = self

    @property
    def prefix(self) -> KvKey:
        return (*RECORD_PREFIX, self.driver.name)

    def index_prefix(self, state: str) -> KvKey:
        return (*INDEX_PREFIX, self.driver.name, state)

    def entry(self, job_id: str) -> "JobEntry":
        return JobEntry(self, job_id)

    async def seen(self, job_id: str) -> JobRecord | None:
        """The record as users see it."""
        record = await self.entry(job_id).read() if is_storable_id(job_id) else None
        return record and self.as_seen(record)

    @contextmanager
    def ending_here(self, job_id: str) -> Iterator["asyncio.Future[None]"]:
        """Is done once this process has ended the job, which spares a wait for the next look."""
        ended = asyncio.get_running_loop().create_future()
        self._awaited[ended] = job_id
        try:
            yield ended
        finally:
            del self._awaited[ended]

    def note_end(self, job_id: str) -> None:
        for ended, awaited in self._awaited.copy().items():
            if awaited == job_id:
                # Unlike a result, a cancel may come twice. The loop may have closed.
                with suppress(RuntimeError):
                    ended.get_loop().call_soon_threadsafe(ended.cancel)

    def as_seen(self, record: JobRecord) -> JobRecord | None:
        return records.as_seen(record, self.runtime.now_ms(), self.keep_ms)


class JobEntry(SeenRecord[JobRecord]):
    """One job's record, with the pages of its history and its place in the index of states."""

    def __init__(self, jobs: Jobs, job_id: str) -> None:
        super().__init__(jobs.kv, (*jobs.prefix, job_id), jobs.runtime)
        self.jobs = jobs
        self.id = job_id
        self._entry_texts: dict[int, tuple[HistoryEntry, RawJson]] = {}

    async def read(self) -> JobRecord | None:
        """Until a job has begun, it may have only the note of its event."""
        if await self.read_stored() or not is_ours(self.id):
            return self.record
        if (inline := self.jobs.inline.get(self.id)) and inline.record and not inline.text:
            self.record = inline.record
            return self.record
        if owed := await self.jobs.driver.owed_job(self.id):
            self.record = unbegun(owed)
            return self.record
        # Its note may have gone because it has just run.
        return await self.read_stored()

    async def read_stored(self) -> JobRecord | None:
        return await super().read()

    async def make_durable(self) -> None:
        """Stores what this object has so far kept to itself."""

    def expect_absent(self) -> None:
        self.jobs.kv._expect_absent(self.key)

    async def swap(self, after: JobRecord | None) -> bool:
        """The index may list a job that it need not, but never lacks one."""
        before = given(self.record.indexed, None) if self.record else None
        wanted: str | None = before
        if after and is_ours(self.id):
            after, wanted = records.indexed(after)
        if after and wanted and (wanted != before or wanted != "waiting"):
            await self.jobs.kv.set(self._index_key(wanted), True, ttl=self.lifetime(after))
        if (
            after
            and self.record
            and records.has_ended(self.record)
            and not records.has_ended(after)
        ):
            # First, so that a job which goes on never has pages that expire.
            await self._keep_pages(self.record, None)
        if not await super().swap(after):
            return False
        if after and records.has_ended(after):
            self.jobs.note_end(self.id)
        if before and wanted != before:
            with suppress(FedifyNetlifyError):
                await self.jobs.kv.delete(self._index_key(before))
        return True

    def decode(self, stored: Any) -> JobRecord:
        return read_stored(JobRecord, stored, f"The record of the job {self.id}")

    def encode(self, record: JobRecord) -> dict[str, Any]:
        return {**records.changed(record, steps=[]).to_wire(), "steps": self._step_texts(record)}

    def lifetime(self, record: JobRecord) -> timedelta | None:
        if record.lease is not MISSING and record.lease.last:
            until = record.lease.expires_at + self.jobs.keep_ms
        elif record.kept_until is not MISSING:
            until = record.kept_until
        else:
            return None
        left = timedelta(milliseconds=max(1, until - self.jobs.runtime.now_ms()))
        # Without the record, its event would start it afresh, and a retry would repeat its steps.
        # A child's would do nothing, and so could not be retried.
        is_child = PARENT in record.message
        if record.state == "running" or (
            record.state == "failed" and (record.step_count or is_child)
        ):
            left = max(left, RETENTION)
        # After `job.retry()`, its first event may still sleep, or be a dead letter.
        may_return = not is_child and (record.event_away or records.RETRY in record.message)
        return max(left, _UNTIL_ITS_EVENT_RETURNS if may_return else _WHILE_NOTED)

    async def history(self) -> list[HistoryEntry]:
        assert self.record is not None
        record = self.record
        pages = await read_each(self._page, range(record.pages))
        if None in pages:
            raise StoredFormatError(f"Some steps of the job {self.id} are gone from the store.")
        return [entry for page in pages if page for entry in page.steps] + record.steps

    async def write_page(self) -> None:
        """No step is added to a full record, so whoever writes this page writes the same."""
        assert self.record is not None
        key, page = (
            self._page_key(self.record.pages),
            {"version": 1, "steps": self._step_texts(self.record)},
        )
        await self.persist(lambda: self.jobs.kv.set(key, page))

    async def _keep_pages(self, record: JobRecord, ttl: timedelta | None) -> None:
        """The last may have been written, and not yet counted."""

        async def renew(number: int) -> None:
            if page := await self._page(number):
                await self.jobs.kv.set(self._page_key(number), page, ttl=ttl)

        await read_each(renew, range(record.pages + self.is_full))

    async def tidy(self) -> None:
        """Frees the key of a job that has ended, and lets its steps expire. It can be repeated."""
        if self.record is None or not records.has_ended(self.record):
            return
        if position := records.position_of(self.record):
            await self.jobs.driver.release(position)
            await self.change(lambda record: record and records.without_turn(record, position))
        if self.record:
            has_ended = records.has_ended(self.record)
            await self._keep_pages(self.record, self.lifetime(self.record) if has_ended else None)

    @property
    def is_full(self) -> bool:
        if self.record is None or (self.text and len(self.text.text) <= _PAGE_BYTES):
            return False
        return sum(len(each.text) for each in self._step_texts(self.record)) > _PAGE_BYTES

    def _step_texts(self, record: JobRecord) -> list[RawJson]:
        """Each step writes the whole record, so an entry is turned into JSON only once."""
        self._entry_texts = {
            id(entry): self._entry_texts.get(id(entry)) or (entry, RawJson(stringify(entry)))
            for entry in record.steps
        }
        return [text for _, text in self._entry_texts.values()]

    def _index_key(self, state: str) -> KvKey:
        return (*self.jobs.index_prefix(state), self.id)

    def _page_key(self, number: int) -> KvKey:
        return (*PAGE_PREFIX, self.jobs.driver.name, self.id, str(number))

    async def _page(self, number: int) -> HistoryPage | None:
        stored = await self.persist(lambda: self.jobs.kv.get(self._page_key(number)))
        what = f"A page of steps of the job {self.id}"
        return None if stored is None else read_stored(HistoryPage, stored, what)


def unbegun(owed: OwedMessage) -> JobRecord:
    """The record of a job that has only its note."""
    job_id = str(owed.message["id"])
    enqueued_at = time_in(job_id) or owed.due_at
    due = owed.due_at if owed.due_at - enqueued_at > _ENQUEUEING_MS else None
    return records.with_turn(records.queued(job_id, owed.message, enqueued_at, due), owed.position)


def jobs_of(queue: str | None, near: Jobs | None) -> Jobs | None:
    """For a stored handle, whose job may be in another queue of this process."""
    return near if near and near.driver.name == queue else _by_queue.get(queue or "")


def check_size(data: str, limit: int, what: str) -> str:
    if (size := len(data.encode(errors="replace"))) > limit:
        raise PayloadTooLargeError(
            f"{what} takes {size:,} bytes, and the limit is {limit:,}. Keep the bulk in a store, "
            "and pass its key."
        )
    return data


def is_storable_id(job_id: str) -> bool:
    return job_id.isprintable() and 0 < len(job_id.encode()) <= MAX_ID_BYTES
