"""Runs child jobs and gathers their results, out of a job's ordinary steps and waits.

The parent starts chunks of children, and those that are too few for one. No job writes to the
parent unless the parent waits for that very job. It takes them a window at a time: it waits for
one of them, and then reads them all.
"""

import hashlib
import random
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.blocking import is_batch
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ChildFailedError, DoNotRetry
from fedify_netlify.generated.models.job_record import ChildPlan, JobRecord, StoredProgress
from fedify_netlify.jobs import records
from fedify_netlify.jobs.context import ADD_JOBS, NoJobError
from fedify_netlify.jobs.family import Planned, patience_ms, report_in, report_of, wait_for_end
from fedify_netlify.jobs.history import requests, results
from fedify_netlify.jobs.history.calls import Call, StepCall
from fedify_netlify.jobs.history.digests import digest_of_item
from fedify_netlify.jobs.run import Run
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.tasks.child_plans import PLANNED_A_STEP, ChildSender
from fedify_netlify.tasks.registry import Tasks

# Each run of the parent looks at every item again, within one invocation.
MAX_CHILDREN = 100_000
# In children. A large map has no more windows than this, as each costs a run of the parent.
WINDOW, _MOST_WINDOWS = 250, 8
# Of a task with no limit. More would only crowd its store, and a worker's one process.
_CHUNKS_AT_ONCE = 8
# What one step gathers must fit a step's result, even when it is escaped.
_GATHERED_BYTES, _LARGE_BYTES = 40_000, 20_000

Program = Generator[Call | StoredProgress, Any, Any]
"""Yields what a job's code would ask of `ctx`, and is sent each answer."""


@dataclass
class _Gathered:
    now: int
    read: int = 0
    """How many of the jobs it was given it has looked at."""
    done: dict[str, str] = field(default_factory=dict)
    """Their results as they are stored, by their ids."""
    failed: dict[str, str] = field(default_factory=dict)
    """The text of each one's error, if errors are to be returned."""
    chunks: dict[str, dict[str, str] | None] = field(default_factory=dict)
    """Those that have ended, with their results by place. None for one that was cancelled."""
    under_way: dict[str, list[Any]] = field(default_factory=dict)
    """The other chunks that have begun, with a count of results and the places of the detached."""
    others: list[str] = field(default_factory=list)
    """Those that have ended, and take a step of their own."""


class Children:
    """Those of one `ctx.call` or `ctx.map`."""

    def __init__(
        self, tasks: Tasks, run: Run, name: str, task: Callable[..., Any], payloads: Iterable[Any]
    ) -> None:
        requests.check_job_name(name, 'ctx.map("rows", import_row, rows)')
        if not callable(task):
            raise DoNotRetry("After the name comes the child's task itself, and not its name.")
        if not is_batch(payloads):
            raise DoNotRetry("ctx.map takes a list of payloads. For one, use ctx.call.")
        self._task = tasks.by_name[tasks.name_of(task)]
        if tasks.jobs_of(self._task.name) is None:
            raise NoJobError(f"A child must be a job, and {self._task.name!r} is not. {ADD_JOBS}")
        self._run, self._name = run, name
        self._sender = ChildSender(tasks, run, self._task)
        self._items = list(islice(payloads, MAX_CHILDREN + 1))
        if len(self._items) > MAX_CHILDREN:
            raise DoNotRetry(
                f"ctx.map takes at most {MAX_CHILDREN:,} items. Give each child a batch, or a map "
                "of its own."
            )
        self._seed = ""
        self._pending: dict[str, list[str]] = {}
        """The jobs that are still to be read, each with its children if it is a chunk."""
        self._stored: dict[str, str] = {}
        """Results, which are decoded only once all are there."""
        self._outcomes: dict[str, Any] = {}
        self._done_in: dict[str, int] = {}
        """How many children are done in each chunk that is under way."""
        self._unbegun: set[str] = set()
        """Children of a cancelled chunk, which may have no record."""

    def one(self) -> Program:
        [result] = yield from self._all(return_exceptions=False, reports=False)
        return result

    def each(self, return_exceptions: bool) -> Program:
        return (yield from self._all(return_exceptions=return_exceptions, reports=True))

    def _all(self, *, return_exceptions: bool, reports: bool) -> Program:
        plans = yield from self._plan()
        ids = yield from self._start(plans)
        all_read_at = now = began = plans[0].children_at
        choice, passes = random.Random(self._seed), 0
        while self._pending:
            for window in self._windows():
                if reports:
                    done = len(self._stored) + len(self._outcomes) + sum(self._done_in.values())
                    yield requests.progress(done, len(ids), None)
                # The last usually ends last. Of stragglers, a random one ends after half of them.
                awaited = choice.choice(window) if passes else window[-1]
                name = f"{self._name} (watch)"
                yield from wait_for_end(self._run, name, self._seed[:8], awaited, now - began)
                now = yield from self._gather(window, return_exceptions)
                if now - all_read_at >= patience_ms(self._run.jobs):
                    all_read_at = yield from self._gather([*self._pending], return_exceptions)
                    all_read_at = all_read_at or now
            passes += 1
        if reports:
            yield requests.progress(len(ids), len(ids), None)
        stored, outcomes = self._stored, self._outcomes
        return [self._result(stored.pop(i)) if i in stored else outcomes[i] for i in ids]

    def _plan(self) -> Generator[Call, Any, list[ChildPlan]]:
        """Every item is checked before any starts."""
        plans, moved, total = [], set(), len(self._items)
        for start in range(0, total or 1, PLANNED_A_STEP):
            items = self._items[start : start + PLANNED_A_STEP]
            digests = " ".join(map(digest_of_item, items))
            call = self._step("plan", self._sender.plan, items, digests, total)
            data = f"{self._task.name} {digests}".encode(errors="replace")
            call.digest, call.subject = hashlib.sha256(data).hexdigest()[:8], records.PLAN_MARK
            plans.append(plan := ChildPlan.from_wire((yield call)))
            if plan.total != total:
                raise self._other_items()
            if plan.items != digests:
                pairs = zip(digests.split(), plan.items.split(), strict=False)
                moved |= {now for now, then in pairs if now != then}
        # A deploy may change what an item holds. But no result may go to another item.
        if moved and any(not moved.isdisjoint(plan.items.split()) for plan in plans):
            raise self._other_items()
        self._seed = plans[0].seed
        return plans

    def _other_items(self) -> DoNotRetry:
        return DoNotRetry(
            f"{self._name!r} began its children with other items, or in another order. Get the "
            "items in a step."
        )

    def _start(self, plans: list[ChildPlan]) -> Generator[Call, Any, list[str]]:
        ids: list[str] = []
        last_of_line: dict[str | int, str] = {}
        lanes = cycle(range(_CHUNKS_AT_ONCE))
        for plan in plans:
            planned, after = Planned(plan), {}
            for chunk_id, chunk in planned.chunks.items():
                line = given(chunk.line, None) or next(lanes)
                if line in last_of_line:
                    after[chunk_id] = last_of_line[line]
                last_of_line[line] = chunk_id
            items = self._items[len(ids) : len(ids) + PLANNED_A_STEP]
            call = self._step("start", self._sender.start, planned, items, after)
            call.subject = records.START_MARK
            yield call
            ids += planned.children
            self._pending |= planned.members()
        return ids

    def _windows(self) -> Iterator[list[str]]:
        size, window, children = max(WINDOW, len(self._items) // _MOST_WINDOWS), [], 0
        for job_id in list(self._pending):
            if job_id in self._pending:
                window.append(job_id)
                children += len(self._pending[job_id]) or 1
            if children >= size:
                yield window
                window, children = [], 0
        if window:
            yield window

    def _gather(self, ids: list[str], return_exceptions: bool) -> Program:
        """Gives the time of its last reading."""
        now = 0
        while ids:
            gathered = _Gathered(
                **(yield self._step("gather", self._read, ids[:WINDOW], return_exceptions))
            )
            now, ids = gathered.now, ids[gathered.read :]
            self._stored |= gathered.done
            self._outcomes |= {i: ChildFailedError(text, i) for i, text in gathered.failed.items()}
            for job_id in (*gathered.done, *gathered.failed):
                del self._pending[job_id]
            for chunk_id, found in gathered.chunks.items():
                ids = ids + self._open_chunk(chunk_id, found)
            for chunk_id, (done, places) in gathered.under_way.items():
                self._done_in[chunk_id] = done
                ids = ids + self._follow(self._pending[chunk_id][place] for place in places)
            for child_id in gathered.others:
                try:
                    for result in (yield self._step("result", self._read_one, child_id)):
                        self._outcomes[child_id] = result
                except ChildFailedError as error:
                    if not return_exceptions:
                        raise
                    self._outcomes[child_id] = error
                if child_id in self._outcomes:
                    del self._pending[child_id]
        return now

    def _open_chunk(self, chunk_id: str, found: dict[str, str] | None) -> list[str]:
        """Gives the children that must be read by themselves."""
        members = self._pending.pop(chunk_id)
        self._stored |= {members[int(place)]: data for place, data in (found or {}).items()}
        self._done_in.pop(chunk_id, None)
        if found is None:
            self._unbegun.update(members)
        return self._follow(members)

    def _follow(self, children: Iterable[str]) -> list[str]:
        """Makes those pending of which nothing is known yet, and gives them."""
        known = (self._stored, self._outcomes, self._pending)
        new = [child_id for child_id in children if not any(child_id in each for each in known)]
        self._pending |= {child_id: [] for child_id in new}
        return new

    def _step(self, verb: str, function: Callable[..., Any], *arguments: Any) -> StepCall:
        # After a deploy, the seed tells its steps from those of another call of the same name.
        work = partial(function, *arguments)
        return requests.own_step(f"{self._name} ({verb})", work, self._seed[:8])

    async def _read(self, ids: list[str], return_exceptions: bool) -> dict[str, Any]:
        gathered, size = _Gathered(self._run.now()), 0
        # A chunk's record is large, and a step has room for only a few of their results.
        ids = ids[: 8 if any(map(self._pending.get, ids)) else None]
        for job_id, record in zip(ids, await read_each(self._run.jobs.seen, ids), strict=True):
            if size > _GATHERED_BYTES:
                break
            gathered.read += 1
            data = given(record.result, "") if record else ""
            length = len(data.encode(errors="replace"))
            if self._pending[job_id]:
                size += await self._read_chunk(job_id, record, gathered)
            elif record and not records.has_ended(record):
                continue
            elif data and length <= _LARGE_BYTES:
                gathered.done[job_id], size = data, size + length
            elif return_exceptions and not data:
                text = gathered.failed[job_id] = self._why_no_result(job_id, record)
                size += len(text.encode(errors="replace"))
            else:
                gathered.others.append(job_id)
        return vars(gathered)

    async def _read_chunk(self, chunk_id: str, seen: JobRecord | None, into: _Gathered) -> int:
        """Gives roughly the bytes that it has added."""
        entry = self._run.jobs.entry(chunk_id)
        if seen and seen.state == "failed" and await entry.read_stored():
            await self._sender.take_over(entry)
            seen = entry.record
        if seen is None or seen.state in ("done", "cancelled"):
            report = report_of(seen)
            into.chunks[chunk_id] = report.results if report else None if seen else {}
            return len(given(seen.result, "").encode(errors="replace")) if seen else 0
        if records.may_have_children(seen) and await entry.read_stored():
            report = report_in(await entry.history())
            into.under_way[chunk_id] = [len(report.results), report.detached]
        return _LARGE_BYTES // 10

    async def _read_one(self, child_id: str) -> list[Any]:
        """Empty if it has been retried. A failure is this step's, so a retry reads it again."""
        record = await self._run.jobs.seen(child_id)
        if record and not records.has_ended(record):
            return []
        if record and record.result is not MISSING:
            return [self._result(record.result)]
        raise ChildFailedError(self._why_no_result(child_id, record), child_id)

    def _why_no_result(self, child_id: str, record: JobRecord | None) -> str:
        if record.state == "cancelled" if record else child_id in self._unbegun:
            cause = "was cancelled"
        elif record is None:
            cause = "is gone, as its record has passed `keep`"
        elif record.state == "failed":
            last = records.last_failure(record)
            cause = f"failed: {given(last.error, '') if last else ''}"
        else:
            cause = f"is done, but its result was not kept. {given(record.unkept, '')}"
        return f"The child {child_id} of {self._name!r} {cause}"

    def _result(self, data: str) -> Any:
        codec = self._task.result
        try:
            return results.read_result(data, lambda: codec, self._run.jobs, is_current=False)
        except TaskDataError as error:
            raise DoNotRetry(f"A result of {self._name!r} cannot be read. {error}") from None
