"""Starts events when they are due, and carries out their verdicts."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from fedify_netlify.backends.netlify import limits, probes
from fedify_netlify.concurrency import loops
from fedify_netlify.core.durations import format_duration, milliseconds
from fedify_netlify.core.events import Handler, Verdict, WorkloadEvent
from fedify_netlify.core.wire import given
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.environment import DEPLOY_ID
from fedify_netlify.hosts.local.events import (
    NO_CONSUMER,
    NOT_HELD,
    RECURRING,
    STUCK,
    EventTable,
    Row,
)
from fedify_netlify.hosts.local.lines import SuccessorLines, log_event, logger, successors
from fedify_netlify.hosts.local.workloads.consumers import DOCTORS_EVENTS, Consumer
from fedify_netlify.hosts.local.workloads.endless import MAX_GENERATIONS, EndlessWork
from fedify_netlify.hosts.local.workloads.schedules import LocalSchedules
from fedify_netlify.hosts.local.workloads.sweeps import LocalSweeps, sweep_request
from fedify_netlify.hosts.local.workloads.timers import Timers
from fedify_netlify.text.secrets import describe_error

MAX_RUNNING = 32

_DEFAULT_SLEEP = timedelta(seconds=5)
_DEAD_LETTER_RETENTION_MS = 30 * 86_400_000
_KILLED = Verdict("retry", "the local platform was killed while the event ran")


class Dispatcher:
    """`accept` and `wake` may be called from any thread. Handlers run on the loop of `run`."""

    def __init__(
        self, events: EventTable, clock: VirtualClock, timeout: timedelta, pending_limit: int
    ) -> None:
        self.events = events
        self.clock = clock
        self.timeout = timeout
        self.pending_limit = pending_limit
        self.consumers: dict[str, Consumer] = {}
        self.endless = EndlessWork()
        self.holds_endless_work = False
        self.schedules = LocalSchedules(None, clock)
        self.sweeps = LocalSweeps(None, clock)
        self.timers = Timers(clock, self.wake, timeout.total_seconds() / 3)
        self.stalled = False
        self.paused = False
        self.overrunning: dict[int | None, Row] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._deadlines: dict[int | None, float] = {}
        self._running_since_skip = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._woken = asyncio.Event()
        self._changed = asyncio.Event()
        self.failure: BaseException | None = None

    def accept(self, row: Row, due: int, *, in_process: bool) -> None:
        now = self.clock.now_ms()
        consumer = self._consumer(row)
        if self._drops(row, consumer):
            return
        delayed = due - now > milliseconds(limits.IMMEDIATE_DELAY)
        generation = delayed + self.endless.generation(
            guess=self.holds_endless_work and not in_process
        )
        if consumer is None or consumer.handler is None:
            self._hold_for_consumer(row, max(due, now))
            return
        if delayed:
            sweep = sweep_request(row)
            generation = 0 if sweep else generation
            held = RECURRING if generation > MAX_GENERATIONS else NOT_HELD
            held = STUCK if sweep and sweep.idle is True else held
            row_id = self.events.schedule(row, due, now, held=held * self.holds_endless_work)
            level = logging.DEBUG if sweep else logging.INFO
            log_event(consumer.queue, row, f"delayed by {_rounded(due - now)}", level)
        else:
            row_id = self.events.save(row.changed(fn_name=consumer.function), "processing")
        self.endless.note_sent(row_id, generation)
        self.wake()

    def wake(self) -> None:
        if self._loop and not self._woken.is_set():
            # The loop may have closed beneath a late request.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._woken.set)

    def recover(self) -> None:
        """Takes up the events of an earlier run. As on Netlify, a kill uses an attempt."""
        database = self.events.database
        with database.transaction():
            database.change("UPDATE events SET held = 0 WHERE held != 0")
            # By real time, or a long drain would leave no trace of what failed in it.
            expired = round(time.time() * 1000) - _DEAD_LETTER_RETENTION_MS
            database.change("DELETE FROM events WHERE state = 'dead-lettered' AND due < ?", expired)
            for row in self.events.where("WHERE state = 'processing' AND started = 1"):
                if consumer := self._consumer(row):
                    self._carry_out(consumer, row, _KILLED)
                else:
                    self.events.save(row, "processing")

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            while True:
                self._woken.clear()
                self._start_due_events()
                self._changed.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._seconds_until_due()):
                        await self._woken.wait()
        except Exception as error:
            self._fail(error)
            self._changed.set()

    async def settle(self) -> None:
        """Returns when nothing runs and nothing that can start is due."""
        while True:
            if self.failure:
                raise self.failure
            self._start_due_events()
            if not self._awake:
                return
            self._changed.clear()
            await self._changed.wait()

    async def stop(self, grace: float) -> None:
        """Call it once `run` has ended. Events that are cut short keep their attempts."""
        self.timers.interrupt()
        if self._running and grace:
            await asyncio.wait(self._running, timeout=grace)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        self.events.database.change("UPDATE events SET started = 0 WHERE state = 'processing'")

    def next_due(self) -> int | None:
        """When the next event or scheduled run is."""
        times = (self.events.next_due(), self.schedules.next_due(), self.timers.next_due())
        return min((time for time in times if time is not None), default=None)

    def seconds_left(self) -> float | None:
        """Until the last deadline of the running events. None if each has given its verdict."""
        deadlines = list(self._deadlines.values())
        return max(deadlines) - time.monotonic() if deadlines else None

    def queue_of(self, row: Row) -> str:
        consumer = self._consumer(row)
        return consumer.queue if consumer else row.event.event_name

    @property
    def _awake(self) -> int:
        return len(self._running) - len(self.timers)

    def _consumer(self, row: Row) -> Consumer | None:
        name = row.event.event_name.lower()
        return DOCTORS_EVENTS if name == probes.OWN_EVENT else self.consumers.get(name)

    def _drops(self, row: Row, consumer: Consumer | None) -> bool:
        """Logs why Netlify would drop the event, if it would."""
        if consumer is None:
            reason = "no queue has this event name" if self.consumers else None
        elif (function := given(row.event.fn_name, consumer.function)) != consumer.function:
            reason = f"it belongs to the function {function}, which has been renamed"
        elif consumer.takes and not consumer.takes(row.event_data()):
            reason = "the queue's filter does not take it"
        else:
            reason = None
        if reason:
            log_event(self.queue_of(row), row, f"dropped: {reason}", logging.WARNING)
        return reason is not None

    def _hold_for_consumer(self, row: Row, due: int) -> None:
        self.events.schedule(row, due, self.clock.now_ms(), held=NO_CONSUMER)
        log_event(self.queue_of(row), row, "kept, as no Python consumer takes it")

    def _seconds_until_due(self) -> float | None:
        if not self.clock.flowing:
            return None
        due = self.next_due() or self.sweeps.next_due()
        # At least once a second, as the machine may have slept.
        return None if due is None else min(1, max(0.01, due / 1000 - self.clock.now()))

    def _start_due_events(self) -> None:
        if self.paused or (self._awake and self._running_since_skip != self.clock.skipped):
            return
        if self.timers.wake_due():
            # Their leases would look expired to a handler that started now.
            self._running_since_skip = -1
            return
        self._running_since_skip = self.clock.skipped
        for firing in (*self.schedules.take_due(), *self.sweeps.take_due()):
            self._launch(firing)
        flowing = self.events.tick(self.clock.now_ms(), self.pending_limit)
        if not flowing and not self.stalled:
            logger.error("%s", stall_notice(self.pending_limit))
        self.stalled = not flowing
        while rows := self.events.start(max(0, MAX_RUNNING - self._awake)):
            for row in rows:
                self._start(row)

    def _start(self, row: Row) -> None:
        consumer = self._consumer(row)
        if self._drops(row, consumer):
            self.events.remove(row)
        elif consumer is None or consumer.handler is None:
            self._hold_for_consumer(row, self.clock.now_ms())
        else:
            self._launch(self._invoke(consumer, consumer.handler, row, self.clock.skipped))

    def _launch(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
        self._woken.set()

    def _fail(self, error: BaseException) -> None:
        if not self.failure:
            logger.error("The local platform failed: %s", describe_error(error, None))
            self.failure = error

    async def _invoke(self, consumer: Consumer, handler: Handler, row: Row, skipped: float) -> None:
        limit = limits.BACKGROUND_TIMEOUT if consumer.background else self.timeout
        allowed = max(limit - limits.FUNCTION_RESERVE, limit / 2)
        loop = asyncio.get_running_loop()
        self.endless.enter(row)
        held = SuccessorLines(consumer.queue, row)
        successors.set(held.note)
        with self.clock.pinned(skipped):
            started = loop.time()
            self._deadlines[row.id] = time.monotonic() + limit.total_seconds()
            verdict = await _ask(handler, _workload_event(row, allowed), limit)
            overran = loop.time() - started > allowed.total_seconds() - 0.5
            # An event's own message ran before its successors.
            if verdict.reason and verdict.kind in ("done", "sleep"):
                held.flush()
            with self.events.database.transaction():
                self._carry_out(consumer, row.changed(fn_name=consumer.function), verdict)
            self._deadlines.pop(row.id, None)
            held.flush()
            # A thread cannot be cancelled. Until it ends, its claim must not be skipped over.
            if overran:
                self.overrunning[row.id] = row
                try:
                    await loops.finish_detached()
                finally:
                    self.overrunning.pop(row.id, None)

    def _carry_out(self, consumer: Consumer, row: Row, verdict: Verdict) -> None:
        now, attempt = self.clock.now_ms(), row.event.attempt_number
        is_sweep = sweep_request(row) is not None
        level = logging.DEBUG if is_sweep or self.endless.sleeps_on(row, verdict) else logging.INFO
        row = replace(row, reason=verdict.reason or "")
        if verdict.kind == "done":
            self.events.remove(row)
            outcome = f"done on attempt {attempt + 1}" if attempt else "done"
        elif verdict.kind == "sleep":
            outcome = f"sleeps {_rounded(self._put_to_sleep(row, verdict, now))}"
        elif verdict.kind == "retry" and not consumer.policy.is_last(attempt):
            longest = limits.MAX_BACKOFF if verdict.delay is None else limits.MAX_DELAY
            wait_ms = milliseconds(min(consumer.policy.wait_after(attempt, verdict.delay), longest))
            self.events.schedule(row.changed(attempt_number=attempt + 1), now + wait_ms, now)
            outcome = f"retry {attempt + 1} of {consumer.policy.max_retries} in {_rounded(wait_ms)}"
        else:
            self.events.bury(row, now)
            outcome, level = f"dead letter on attempt {attempt + 1}", logging.WARNING
        if verdict.kind != "sleep" and not is_sweep:
            self.endless.note_awake(row, finished=verdict.kind != "retry")
        if row.reason:
            # An event that is done for a reason has not run its message: it has parked it, say.
            outcome = row.reason if verdict.kind == "done" else f"{outcome} ({row.reason})"
        log_event(consumer.queue, row, outcome, level)

    def _put_to_sleep(self, row: Row, verdict: Verdict, now: int) -> int:
        wait_ms = max(1, milliseconds(_DEFAULT_SLEEP if verdict.delay is None else verdict.delay))
        step = {
            "stepId": f"awl:sleep:{str(uuid.uuid4())[:13]}",
            "stepResult": json.dumps({"duration": wait_ms}),
        }
        stuck = self.endless.is_stuck(row, verdict.waits_for, now) and self.holds_endless_work
        row = row.changed(step_results=[*given(row.event.step_results, []), step])
        self.events.schedule(row, now + wait_ms, now, held=STUCK if stuck else NOT_HELD)
        return wait_ms


def stall_notice(limit: int) -> str:
    return (
        f"Over {limit:,} events are due at once, so the scheduler delivers none, as on Netlify. "
        "Unset AWL_PENDING_UPPER_LIMIT, here and on the site."
    )


async def _ask(handler: Handler, event: WorkloadEvent, limit: timedelta) -> Verdict:
    try:
        async with asyncio.timeout(limit.total_seconds()) as deadline:
            verdict = await handler(event)
        if not isinstance(verdict, Verdict):
            raise TypeError("a handler must return a Verdict")
    except Exception as error:
        if deadline.expired():
            return Verdict("retry", f"the function timed out after {format_duration(limit)}")
        data = event.event_data
        return Verdict(
            "retry", describe_error(error, isinstance(data, dict) and data.get("message"))
        )
    return verdict


def _workload_event(row: Row, timeout: timedelta) -> WorkloadEvent:
    return WorkloadEvent(
        row.event.event_name,
        row.event.event_id,
        row.event_data(),
        row.event.attempt_number,
        {"x-nf-deploy-id": DEPLOY_ID},
        tuple(given(row.event.event_chain, ())),
        timeout=timeout,
    )


def _rounded(wait_ms: int) -> str:
    return format_duration(
        timedelta(milliseconds=round(wait_ms, -3) if wait_ms > 2000 else wait_ms)
    )
