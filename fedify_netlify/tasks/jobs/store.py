"""Reads and writes the records of one queue's jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.jsontext import RawJson, json_equal, parse, stringify
from fedify_netlify.core.kv import ABSENT, MAX_UPDATE_TRIES, OWN_PREFIX, CasKvStore, KvKey, KvStore
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.errors import (
    AuthenticationError,
    ContentionError,
    OutcomeUnknownError,
    PayloadTooLargeError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.generated.models.job_record import HistoryEntry, HistoryPage, JobRecord
from fedify_netlify.invocation.dead_letters import RETENTION
from fedify_netlify.tasks.definition import TaskDefinition
from fedify_netlify.tasks.jobs import records

T = TypeVar("T")

RECORD_PREFIX = (*OWN_PREFIX, "job")
PAGE_PREFIX = (*OWN_PREFIX, "job-steps")
MAX_ID_BYTES = 128
MAX_RESULT_BYTES = 256_000
MAX_EVENT_BYTES = 64_000
MAX_MAILBOX_BYTES = 256_000
MAX_STEPS = 10_000
# Small enough that the record stays one that Blobs can swap without reading it first.
_PAGE_BYTES = 6_000
# Longer than Netlify delays any event.
_UNTIL_ITS_EVENT_RETURNS = timedelta(days=400)

_by_queue: "WeakValueDictionary[str, Jobs]" = WeakValueDictionary()


class Jobs:
    def __init__(self, kv: KvStore, keep: timedelta, queue: MessageQueue, runtime: Runtime) -> None:
        if not isinstance(kv, CasKvStore):
            raise TypeError("Jobs need a store with compare-and-set (cas), such as one on Blobs.")
        self.kv = kv.strong()
        self.keep_ms = milliseconds(keep)
        self.queue = queue
        self.runtime = runtime
        self.definitions: Mapping[str, TaskDefinition] = {}
        self._awaited: dict[asyncio.Future[None], str] = {}
        _by_queue[queue._identity] = self

    @property
    def prefix(self) -> KvKey:
        return (*RECORD_PREFIX, self.queue._identity)

    def entry(self, job_id: str) -> "Entry":
        return Entry(self, job_id)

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

    def lifetime(self, record: JobRecord) -> timedelta | None:
        if record.lease is not MISSING and record.lease.last:
            until = record.lease.expires_at + self.keep_ms
        elif record.kept_until is not MISSING:
            until = record.kept_until
        else:
            return None
        left = timedelta(milliseconds=max(1, until - self.runtime.now_ms()))
        # Without the record, its event would start it afresh, and a retry would repeat its steps.
        if record.state == "running" or (record.state == "failed" and record.step_count):
            left = max(left, RETENTION)
        return max(left, _UNTIL_ITS_EVENT_RETURNS) if record.event_away else left


class Entry:
    """One job's record as this process last saw it, so that a change is a single request."""

    def __init__(self, jobs: Jobs, job_id: str) -> None:
        self.jobs = jobs
        self.id = job_id
        self.record: JobRecord | None = None
        self.tries = 1
        """How often a request is made before the store's failure is raised."""
        self._key = (*jobs.prefix, job_id)
        self._stored: Any = ABSENT
        self._text: RawJson | None = None
        """Of `_stored`, if this entry wrote it."""
        self._entry_texts: dict[int, tuple[HistoryEntry, RawJson]] = {}

    async def read(self) -> JobRecord | None:
        stored = await self._persist(lambda: self.jobs.kv.get(self._key, ABSENT))
        what = f"The record of the job {self.id}"
        self.record = None if stored is ABSENT else read_stored(JobRecord, stored, what)
        self._stored, self._text = stored, None
        return self.record

    async def create(self, record: JobRecord) -> None:
        """For an id that nobody else knows yet."""
        stored = record.to_wire()
        await self.jobs.kv.set(self._key, stored)
        self.record, self._stored = record, stored

    async def withdraw(self) -> None:
        await self.jobs.kv.cas(self._key, self._stored, ABSENT)

    async def change(self, change: Callable[[JobRecord], JobRecord]) -> JobRecord | None:
        """`change` may be called again, even on a record that it has already changed."""
        return await self.change_or_create(lambda record: record and change(record))

    async def change_or_create(
        self, change: Callable[[JobRecord | None], JobRecord | None]
    ) -> JobRecord | None:
        troubles = 0
        for rounds in range(MAX_UPDATE_TRIES):
            new = change(self.record)
            if new is None or new is self.record:
                return self.record
            stored, ttl = self._to_store(new), self.jobs.lifetime(new)
            text = RawJson(stringify(stored))
            try:
                if await self.jobs.kv.cas(self._key, self._text or self._stored, text, ttl=ttl):
                    self.record, self._stored, self._text = new, stored, text
                    if records.has_ended(new):
                        self.jobs.note_end(self.id)
                    return new
            except (ServiceError, OutcomeUnknownError) as error:
                troubles += 1
                if troubles > self.tries or isinstance(error, AuthenticationError):
                    raise
                await self.jobs.runtime.back_off(troubles, first=0.2, longest=5)
            if rounds > 1:
                await self.jobs.runtime.back_off(rounds, first=0.01, longest=1)
            if await self.read() and json_equal(self._stored, parse(text.text)):
                return self.record
        raise ContentionError(f"Others kept changing the job {self.id}. Try again.")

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
            {"version": 1, "steps": self._stored["steps"]},
        )
        await self._persist(lambda: self.jobs.kv.set(key, page))

    async def renew_pages(self) -> None:
        """Gives them the record's expiry. The last may have been written, and not yet counted."""
        if (record := self.record) is None:
            return
        ttl = self.jobs.lifetime(record) if records.has_ended(record) else None

        async def renew(number: int) -> None:
            if page := await self._page(number):
                await self.jobs.kv.set(self._page_key(number), page, ttl=ttl)

        await read_each(renew, range(record.pages + self.is_full))

    async def tidy(self) -> None:
        """Frees the key of a job that has ended, and lets its steps expire. It can be repeated."""
        if self.record is None or not records.has_ended(self.record):
            return
        if turn := given(self.record.turn, None):
            await self.jobs.queue._give_up_turn(turn.key, turn.sequence)
            await self.change(lambda r: records.changed(r, turn=MISSING) if r.turn == turn else r)
        await self.renew_pages()

    @property
    def is_full(self) -> bool:
        if self._text and len(self._text.text) <= _PAGE_BYTES:
            return False
        return len(stringify(self._stored["steps"])) > _PAGE_BYTES

    def _to_store(self, record: JobRecord) -> dict[str, Any]:
        """Each step writes the whole record, so an entry is turned into JSON only once."""
        self._entry_texts = {
            id(entry): self._entry_texts.get(id(entry)) or (entry, RawJson(stringify(entry)))
            for entry in record.steps
        }
        texts = [text for _, text in self._entry_texts.values()]
        return {**records.changed(record, steps=[]).to_wire(), "steps": texts}

    def _page_key(self, number: int) -> KvKey:
        return (*PAGE_PREFIX, self.jobs.queue._identity, self.id, str(number))

    async def _page(self, number: int) -> HistoryPage | None:
        stored = await self._persist(lambda: self.jobs.kv.get(self._page_key(number)))
        what = f"A page of steps of the job {self.id}"
        return None if stored is None else read_stored(HistoryPage, stored, what)

    async def _persist(self, request: Callable[[], Awaitable[T]]) -> T:
        for failures in range(1, self.tries):
            try:
                return await request()
            except (ServiceError, OutcomeUnknownError):
                await self.jobs.runtime.back_off(failures, first=0.2, longest=5)
        return await request()


def jobs_of(queue: str | None, near: Jobs | None) -> Jobs | None:
    """For a stored handle, whose job may be in another queue of this process."""
    return near if near and near.queue._identity == queue else _by_queue.get(queue or "")


def check_size(data: str, limit: int, what: str) -> str:
    if (size := len(data.encode(errors="replace"))) > limit:
        raise PayloadTooLargeError(
            f"{what} takes {size:,} bytes, and the limit is {limit:,}. Keep the bulk in a store, "
            "and pass its key."
        )
    return data


def is_storable_id(job_id: str) -> bool:
    return job_id.isprintable() and 0 < len(job_id.encode()) <= MAX_ID_BYTES
