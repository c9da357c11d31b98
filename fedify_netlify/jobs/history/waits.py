"""The sleeps, timers and waits for events that are open, and which of them ends next."""

import asyncio
import heapq
import math
from collections import defaultdict
from itertools import count
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry, StoredEvent
from fedify_netlify.jobs.history import results, values
from fedify_netlify.jobs.history.calls import Call, EventCall, TimerCall
from fedify_netlify.jobs.history.recorder import Recorder
from fedify_netlify.jobs.run import Run
from fedify_netlify.jobs.store import Jobs
from fedify_netlify.payloads.codec import Codec
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import storable

logger = get_logger()

_MOST_SCHEMAS = 8
_LONGEST_SCHEMA = 2000


class Waits:
    def __init__(self, run: Run, recorder: Recorder) -> None:
        self._run, self._recorder = run, recorder
        self._durable: dict[Call, None] = {}
        self._timers: dict[Call, None] = {}
        """Those that still go by the loop's own clock, as no earlier run began them."""
        self._by_time: list[tuple[int, int, Call]] = []
        self._by_event: dict[str, dict[EventCall, None]] = defaultdict(dict)
        self._order = count()

    @property
    def outlast_a_run(self) -> bool:
        return bool(self._durable)

    @property
    def next_end(self) -> float:
        return min([self._next_durable_end, *(timer.until or 0 for timer in self._timers)])

    def resume(self, call: Call, entry: HistoryEntry, code: str) -> None:
        """For a wait that an earlier run began."""
        call.until = given(entry.until, None)
        has_lengths = call.kind == "sleep" and call.digest.isdigit() and entry.digest.isdigit()
        if has_lengths and entry.code != code:
            # A deploy may have changed its length.
            call.until = entry.started_at + int(call.digest)
        if isinstance(call, TimerCall):
            call.handle.cancel()

    def add(self, call: Call) -> None:
        if call.kind == "timer" and call.entry is None:
            self._timers[call] = None
            return
        self._recorder.begin(call)
        self._durable[call] = None
        if call.until is not None:
            heapq.heappush(self._by_time, (call.until, next(self._order), call))
        if isinstance(call, EventCall):
            self._by_event[call.name][call] = None

    def remove(self, call: Call) -> None:
        self._timers.pop(call, None)
        self._durable.pop(call, None)
        if isinstance(call, EventCall):
            self._by_event[call.name].pop(call, None)

    async def next_to_end(self, *, is_raced: bool) -> tuple[Call, HistoryEntry] | None:
        """They end in the order of their times, however late this run is."""
        end = self._next_durable_end
        is_over = end <= self._run.now()
        for event in self._run.mailbox:
            if not self._by_event.get(event.name):
                continue
            if is_over and event.sent_at > end:
                break
            if call := await self._taker(event):
                return call, await self._recorder.take(call, event)
        if not is_over or self._next_durable_end != end:
            return None
        due = self._by_time[0][2]
        return due, self._recorder.end(due, is_raced=is_raced)

    async def pass_time(self, stirred: asyncio.Event) -> None:
        """Until something happens, or the next wait ends."""
        left = self._next_durable_end - self._run.now()
        if left == math.inf:
            await stirred.wait()
            return
        sleeping = asyncio.ensure_future(self._run.runtime.clock.sleep(left / 1000))
        sleeping.add_done_callback(lambda task: None if task.cancelled() else stirred.set())
        try:
            await stirred.wait()
        finally:
            sleeping.cancel()

    def suspend(self, for_steps_at: int | None) -> None:
        for timer in self._timers:
            self._recorder.begin(timer)
        due = self.next_end if for_steps_at is None else max(for_steps_at, self._run.now())
        self._run.due_at = None if due == math.inf else int(due)
        self._run.waiting_for = {name for name, calls in self._by_event.items() if calls}
        # For the operator, whose dashboard cannot read a type out of the job's code.
        sole = [next(iter(calls)) for calls in self._by_event.values() if len(calls) == 1]
        typed = [call for call in sole if call.codec.adapter][:_MOST_SCHEMAS]
        self._run.expects = {call.name: _brief_schema(call.codec) for call in typed}

    @property
    def _next_durable_end(self) -> float:
        while self._by_time and self._by_time[0][2] not in self._durable:
            heapq.heappop(self._by_time)
        return self._by_time[0][0] if self._by_time else math.inf

    async def _taker(self, event: StoredEvent) -> EventCall | None:
        """An event that fits no wait is set aside, so that a right one can follow."""
        reason = ""
        for call in self._by_event[event.name]:
            try:
                _read_event(event.data, call, self._run.jobs)
            except TaskDataError as error:
                reason = storable(str(error))
            else:
                return call
        logger.warning("Job %s has set an event aside. %s", self._run.job_id, reason)
        await self._recorder.set_aside(event, reason)
        return None


def answer_from(entry: HistoryEntry, call: Call, jobs: Jobs) -> Any:
    """None for a sleep, or a wait that timed out."""
    if not isinstance(call, EventCall) or entry.value is MISSING:
        return None
    try:
        return _read_event(entry.value, call, jobs)
    except TaskDataError as error:
        raise DoNotRetry(str(error)) from None


def _brief_schema(codec: Codec) -> dict[str, Any]:
    schema = codec.json_schema() or {}
    text = ascii(schema)
    is_brief = len(text) <= _LONGEST_SCHEMA and "\\x00" not in text
    return schema if is_brief else {"title": storable(str(schema.get("title", "JSON")))[:200]}


def _read_event(data: str, call: EventCall, jobs: Jobs) -> Any:
    try:
        value = values.load(data, jobs)
        return call.codec.validated(value) if call.codec.adapter else value
    except TaskDataError:
        # Its sender may have classes of its own.
        plain = results.plain_result(data)
        return call.codec.validated(plain) if call.codec.adapter else plain
