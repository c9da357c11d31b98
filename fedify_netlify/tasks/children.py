"""Runs child jobs and gathers their results, out of a job's ordinary steps and waits.

No child writes to its parent unless the parent waits for that very child. The parent takes its
children a window at a time: it waits for one of them, and then reads them all.
"""

import hashlib
import random
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.blocking import is_batch
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ChildFailedError, DoNotRetry
from fedify_netlify.generated.models.job_record import ChildPlan, JobRecord, StoredProgress
from fedify_netlify.jobs import records
from fedify_netlify.jobs.context import ADD_JOBS, NoJobError
from fedify_netlify.jobs.family import end_event, ids_in
from fedify_netlify.jobs.history import requests, results
from fedify_netlify.jobs.history.calls import Call, StepCall
from fedify_netlify.jobs.history.digests import digest_of_item
from fedify_netlify.jobs.run import Run
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.tasks.registry import Tasks

MAX_CHILDREN = 10_000
# A multiple of the jobs that share a note, and few enough to be sent in a step.
_SENT_A_STEP = 512
_WINDOW = 250
_FIRST_LOOK_MS = 5 * 60_000
# What one step gathers must fit a step's result, even when it is escaped.
_GATHERED_BYTES, _LARGE_BYTES = 40_000, 20_000

Program = Generator[Call | StoredProgress, Any, Any]
"""Yields what a job's code would ask of `ctx`, and is sent each answer."""


@dataclass
class _Gathered:
    now: int
    read: int
    """How many of the children it was given it has looked at."""
    done: dict[str, str]
    """Their results as they are stored, by their ids."""
    failed: dict[str, str]
    """The text of each one's error, if errors are to be returned."""
    others: list[str]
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
        self._tasks, self._run, self._name = tasks, run, name
        self._payloads: list[str] = []
        self._digests: list[str] = []
        self._seed = ""
        for payload in payloads:
            if len(self._payloads) == MAX_CHILDREN:
                raise DoNotRetry(
                    f"ctx.map takes at most {MAX_CHILDREN:,} items. Give each child a batch."
                )
            self._payloads.append(self._task.encode(payload))
            self._digests.append(digest_of_item(payload))
        self._results: dict[str, Any] = {}
        # A child's record must be read before it expires.
        self._patience_ms = run.jobs.keep_ms // 4

    def one(self) -> Program:
        [result] = yield from self._all(return_exceptions=False, reports=False)
        return result

    def each(self, return_exceptions: bool) -> Program:
        return (yield from self._all(return_exceptions=return_exceptions, reports=True))

    def _all(self, *, return_exceptions: bool, reports: bool) -> Program:
        plan = ChildPlan.from_wire((yield self._planning()))
        self._check_items(plan.items.split())
        ids, self._seed = ids_in(plan), plan.seed
        for start in range(0, len(ids), _SENT_A_STEP):
            yield self._step("start", self._send, ids, slice(start, start + _SENT_A_STEP))
        all_read_at = now = plan.children_at
        choice, passes = random.Random(plan.seed), 0
        while pending := self._pending(ids):
            for start in range(0, len(pending), _WINDOW):
                if not (window := self._pending(pending[start : start + _WINDOW])):
                    continue
                if reports:
                    yield requests.progress(len(self._results), len(ids), None)
                # The last usually ends last. Of stragglers, a random one ends after half of them.
                yield from self._wait_for(
                    choice.choice(window) if passes else window[-1], now - plan.children_at
                )
                now = yield from self._gather(window, return_exceptions)
                if now - all_read_at >= self._patience_ms:
                    all_read_at = yield from self._gather(self._pending(ids), return_exceptions)
                    all_read_at = all_read_at or now
            passes += 1
        if reports:
            yield requests.progress(len(ids), len(ids), None)
        return [self._results[child_id] for child_id in ids]

    def _check_items(self, begun: list[str]) -> None:
        """A deploy may change what an item holds. But no result may go to another item."""
        known = set(begun)
        if len(begun) != len(self._digests) or any(
            now != then and now in known for now, then in zip(self._digests, begun, strict=True)
        ):
            raise DoNotRetry(
                f"{self._name!r} began its children with other items, or in another order. Get "
                "the items in a step."
            )

    def _pending(self, ids: Sequence[str]) -> list[str]:
        return [child_id for child_id in ids if child_id not in self._results]

    def _wait_for(self, child_id: str, waited_ms: int) -> Program:
        """Not for ever, since the others may fail or end meanwhile."""
        if (yield self._step("watch", self._watch, child_id)):
            wait_ms = min(max(waited_ms, _FIRST_LOOK_MS), self._patience_ms)
            patience = timedelta(milliseconds=wait_ms)
            yield requests.wait_for(end_event(child_id), Any, patience, self._run.now())

    def _gather(self, ids: list[str], return_exceptions: bool) -> Program:
        """Gives the time of its last reading."""
        now = 0
        while ids:
            gathered = _Gathered(
                **(yield self._step("gather", self._read, ids[:_WINDOW], return_exceptions))
            )
            now, ids = gathered.now, ids[gathered.read :]
            self._results |= {i: self._result(data) for i, data in gathered.done.items()}
            self._results |= {i: ChildFailedError(text, i) for i, text in gathered.failed.items()}
            for child_id in gathered.others:
                try:
                    for result in (yield self._step("result", self._read_one, child_id)):
                        self._results[child_id] = result
                except ChildFailedError as error:
                    if not return_exceptions:
                        raise
                    self._results[child_id] = error
        return now

    def _planning(self) -> StepCall:
        async def plan() -> dict[str, Any]:
            seed = secrets.token_hex(16)
            return ChildPlan(children_at=self._run.now(), seed=seed, items=items).to_wire()

        items = " ".join(self._digests)
        data = f"{self._task.name} {items}".encode(errors="replace")
        call = self._step("plan", plan)
        call.digest, call.subject = hashlib.sha256(data).hexdigest()[:8], records.PLAN_MARK
        return call

    def _step(self, verb: str, function: Callable[..., Any], *arguments: Any) -> StepCall:
        # After a deploy, the seed tells its steps from those of another call of the same name.
        work = partial(function, *arguments)
        return requests.own_step(f"{self._name} ({verb})", work, self._seed[:8])

    async def _send(self, ids: list[str], part: slice) -> None:
        task, parent = self._task.name, self._run.job_id
        await self._tasks.enqueue_children(task, self._payloads[part], ids[part], parent)

    async def _watch(self, child_id: str) -> bool:
        """False if there is nothing to wait for."""

        def is_open(record: JobRecord | None) -> bool:
            seen = record and self._run.jobs.as_seen(record)
            return bool(seen and not records.has_ended(seen))

        def watch(record: JobRecord | None) -> JobRecord | None:
            is_new = record and is_open(record) and record.watched is MISSING
            return records.changed(record, watched=True) if record and is_new else record

        entry = self._run.jobs.entry(child_id)
        await entry.read()
        return is_open(await entry.change(watch))

    async def _read(self, ids: list[str], return_exceptions: bool) -> dict[str, Any]:
        gathered, size = _Gathered(self._run.now(), 0, {}, {}, []), 0
        for child_id, record in zip(ids, await read_each(self._run.jobs.seen, ids), strict=True):
            if size > _GATHERED_BYTES:
                break
            gathered.read += 1
            data = given(record.result, "") if record else ""
            if data and (length := len(data.encode(errors="replace"))) <= _LARGE_BYTES:
                gathered.done[child_id], size = data, size + length
            elif record and not records.has_ended(record):
                continue
            elif return_exceptions and not data:
                text = gathered.failed[child_id] = self._why_no_result(child_id, record)
                size += len(text.encode(errors="replace"))
            else:
                gathered.others.append(child_id)
        return vars(gathered)

    async def _read_one(self, child_id: str) -> list[Any]:
        """Empty if it has been retried. A failure is this step's, so a retry reads it again."""
        record = await self._run.jobs.seen(child_id)
        if record and not records.has_ended(record):
            return []
        if record and record.result is not MISSING:
            return [self._result(record.result)]
        raise ChildFailedError(self._why_no_result(child_id, record), child_id)

    def _why_no_result(self, child_id: str, record: JobRecord | None) -> str:
        if record is None:
            cause = "is gone, as its record has passed `keep`"
        elif record.state == "failed":
            last = records.last_failure(record)
            cause = f"failed: {given(last.error, '') if last else ''}"
        elif record.state == "cancelled":
            cause = "was cancelled"
        else:
            cause = f"is done, but its result was not kept. {given(record.unkept, '')}"
        return f"The child {child_id} of {self._name!r} {cause}"

    def _result(self, data: str) -> Any:
        codec = self._task.result
        try:
            return results.read_result(data, lambda: codec, self._run.jobs, is_current=False)
        except TaskDataError as error:
            raise DoNotRetry(f"A result of {self._name!r} cannot be read. {error}") from None
