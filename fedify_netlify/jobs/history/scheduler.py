"""Runs a job's code, and answers its calls one at a time: from the history, and then for real."""

import asyncio
import math
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.awaiting import check_awaits
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.exits import end_if_forked
from fedify_netlify.jobs.history import steps
from fedify_netlify.jobs.history.branches import Branch, Branches
from fedify_netlify.jobs.history.calls import Call, StepCall, TimerCall
from fedify_netlify.jobs.history.ends import Ends
from fedify_netlify.jobs.history.open_calls import OpenCalls
from fedify_netlify.jobs.history.origins import Project
from fedify_netlify.jobs.history.recorder import Recorder
from fedify_netlify.jobs.history.replay import Replay
from fedify_netlify.jobs.history.standing import Standing
from fedify_netlify.jobs.history.waits import Waits, answer_from
from fedify_netlify.jobs.records import SHORT_WAIT_MS
from fedify_netlify.jobs.run import Run, StopError

# Code that catches everything in a loop would call for ever. It is then never resumed.
_MOST_REFUSALS = 100
_SECONDS_FOR_STRAY_BRANCHES = 1.0


class Halt(asyncio.CancelledError):
    """Unwinds the code of a job that is to wait or stop."""


class Scheduler:
    def __init__(
        self, run: Run, stored: Sequence[HistoryEntry], project: Project, code: str
    ) -> None:
        self.run = run
        self.thread: int | None = None
        """The thread of a plain task, while its function runs."""
        self._code = code
        self._replay = Replay(stored, code)
        self._recorder = Recorder(run, stored, code, self._replay)
        self._branches = Branches(project, self)
        self._standing = Standing()
        self._waits = Waits(run, self._recorder)
        self._root: Branch
        self._calls = OpenCalls(run, self._replay, self._recorder, self._waits, self._branches)
        self._ends = Ends(run, self._recorder, self.stir, self._stop_with)
        self._stirred = asyncio.Event()
        self._stop: BaseException | None = None
        self._was_cut_off = False
        self._refusals = 0
        run.on_change = self.stir

    async def execute(self, code: Callable[[], Awaitable[Any]]) -> Any:
        """The code's result or exception. None, with `run.wait` set, if the job is to wait."""
        self._root = self._branches.start(_in_this_process(code))
        driving = asyncio.ensure_future(self._drive())
        while not driving.done():
            try:
                await asyncio.wait([driving])
            except asyncio.CancelledError as cancel:
                # A plain task's thread cannot be stopped, so its real outcome counts.
                if self.thread is None:
                    self._stop_with(cancel)
                    self._cancel_all()
        return driving.result()

    # What the job's code does.

    async def call(self, call: Call, *, from_thread: bool = False) -> tuple[Any, Any]:
        """The value or exception that answers it."""
        branch = self._root if from_thread else self._branches.current
        if self._calls.is_over or self._stop or self.run.must_stop:
            await self.refuse()
        try:
            self._calls.add(call, self._checked(branch))
        except DoNotRetry as error:
            self._stop_with(error)
            await self.refuse()
        self.stir()
        self._standing.note_call(call.branch)
        call.answer = call.branch.answer = self.run.loop.create_future()
        try:
            return await call.answer
        finally:
            self._calls.cancel(call)

    async def value_of(self, call: Call) -> Any:
        value, error = await self.call(call)
        if error:
            raise error
        return value

    async def refuse(self) -> None:
        """Once the job is to wait or stop, `ctx` starts nothing, whatever the code catches."""
        self._was_cut_off = True
        self._refusals += 1
        if self._refusals > _MOST_REFUSALS + self._branches.started:
            self._branches.abandon()
        self.stir()
        await asyncio.sleep(0)
        raise Halt

    async def report(self, progress: Any) -> None:
        if self._calls.is_over or self._stop or self.run.must_stop:
            await self.refuse()
        # A write would let other branches overtake this one, which they would not in a replay.
        is_alone = len(self._branches.alive) < 2 and self._replay.position is None
        await self.run.report(progress, at_once=is_alone)

    @property
    def is_abandoned(self) -> bool:
        return self._branches.are_abandoned

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        self.thread = threading.get_ident()
        try:
            yield
        finally:
            self.thread = None

    # What `Branches` tells.

    def stir(self) -> None:
        self._stirred.set()

    def on_start(self, branch: Branch) -> None:
        self._standing.note_start(branch)

    def on_wake(self, branch: Branch, *, by_a_signal: bool) -> None:
        self._standing.note_wake(branch, by_a_signal=by_a_signal)

    def on_end(self, branch: Branch, *, has_failed: bool) -> None:
        self._standing.note_end(branch, has_failed=has_failed)

    def on_timer(
        self, branch: Branch, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> TimerCall:
        seconds = when - self.run.loop.time()
        timer = TimerCall(
            kind="timer",
            digest=f"{seconds:.1f}",
            until=self.run.now() + math.ceil(min(seconds, 10**10) * 1000),
            loop_time=when,
            fire=partial((context or copy_context()).run, callback, *args),
            on_cancel=self._calls.cancel,
        )
        timer.handle = self.run.loop.call_at(when, self._ends.note_due, timer)
        self._calls.add(timer, branch)
        return timer

    # The loop that answers.

    async def _drive(self) -> Any:
        try:
            while not self._stop and not self._root.task.done():
                await self._take_turn()
            if not self._stop and not self._has_raised():
                # As in plain asyncio, a step that was started and never awaited still runs.
                await self._branches.settle()
                await self._start_steps(list(self._calls.not_live))
        except (DoNotRetry, StopError) as error:
            self._stop_with(error)
        except BaseException as error:
            self._stop_with(error)
            self._cancel_all()
        await self._wind_up()
        return self._conclude()

    async def _take_turn(self) -> None:
        await self._branches.settle()
        self._stirred.clear()
        if self._stop or self._root.task.done():
            return
        if self.run.must_stop:
            raise StopError
        if self._ends.to_hand:
            self._hand(*self._ends.to_hand.popleft())
        elif match := self._replay.next():
            self._hand(*match)
        elif self._replay.position is None or not await self._realign():
            await self._go_on()

    async def _realign(self) -> bool:
        """For when the next entry has no call. False if the rest of the history is of no use."""
        if self._branches.are_busy() and not self.run.is_late:
            await self._stirred.wait()
            return True
        if (found := self._replay.search()) is None:
            return False
        if self._replay.passes_over_some(found[0]):
            # A step that a deploy has added runs first, so that the rest can keep their order.
            added = [call for call in self._calls.not_live if not self._replay.may_answer(call)]
            if not self._must_hold(added):
                await self._start_steps(added)
            if any(call.is_live and call.kind == "step" for call in self._calls.open):
                if not await self._hand_what_has_ended():
                    await self._stirred.wait()
                return True
        self._hand(*self._replay.take(*found))
        return True

    async def _go_on(self) -> None:
        new = list(self._calls.not_live)
        is_holding = self._must_hold(new)
        for call in new:
            if isinstance(call, TimerCall) and call.entry is None and (is_holding or call.is_held):
                call.hold()
            elif call.kind != "step":
                self._calls.go_live(call)
                self._waits.add(call)
        if not is_holding:
            await self._start_steps(new)
        if await self._hand_what_has_ended():
            return
        if match := await self._waits.next_to_end(is_raced=len(self._calls.open) > 1):
            self._hand(*match)
        elif self._stirred.is_set():
            return
        elif self._must_suspend():
            self._waits.suspend(self._replay.held_until if self._calls.not_live else None)
            raise StopError
        else:
            await self._waits.pass_time(self._stirred)

    def _must_suspend(self) -> bool:
        if self._ends.running:
            return False
        if self._calls.not_live:
            # These are steps, and their timers, that must wait for a later invocation.
            return True
        if not self._waits.outlast_a_run or self._branches.are_busy():
            return False
        is_short = self._waits.next_end - self.run.now() <= SHORT_WAIT_MS
        return not is_short or (self.run.is_late and self.run.has_advanced)

    def _must_hold(self, calls: list[Call]) -> bool:
        """So a step always starts with half an invocation's time, or is the first in it."""
        if not any(call.kind == "step" for call in calls):
            return False
        is_late = self.run.has_advanced and self.run.is_late
        return is_late or self._replay.held_until > self.run.now()

    async def _start_steps(self, calls: list[Call]) -> None:
        if not (new := [call for call in calls if isinstance(call, StepCall)]):
            return
        await self.run.before_steps()
        await self._recorder.flush_if_acted_on()
        for call in new:
            if call.is_open and not self._stop and not self.run.must_stop:
                self._calls.go_live(call)
                self._ends.start(call)

    async def _hand_what_has_ended(self) -> bool:
        await self._ends.record(is_raced=len(self._calls.open) > 1)
        if not self._ends.to_hand:
            return False
        self._hand(*self._ends.to_hand.popleft())
        return True

    def _hand(self, call: Call, entry: HistoryEntry, raised: Exception | None = None) -> None:
        if entry.ended_at is MISSING:
            self._waits.resume(call, entry, self._code)
        if not call.is_open or entry.ended_at is MISSING or entry.outcome == "cancelled":
            return
        self._branches.unsettle()
        if isinstance(call, TimerCall):
            self._calls.close(call)
            call.handle.cancel()
            self._standing.note_handed(call.branch, entry, None)
            call.fire_as_if_due(self.run.loop)
            return
        if call.answer.cancelled():
            return
        if raised:
            answer: tuple[Any, BaseException | None] = None, raised
        elif isinstance(call, StepCall):
            answer = steps.answer_from(entry, call, self.run.jobs, self._code)
        else:
            answer = answer_from(entry, call, self.run.jobs), None
        self._calls.close(call)
        if answer[1]:
            self._standing.note_handed(call.branch, entry, answer[1])
        call.branch.note_answer(entry)
        call.answer.set_result(answer)

    def _checked(self, branch: Branch | None) -> Branch:
        if outer := steps.open_step.get():
            raise DoNotRetry(
                f"The step {outer.name!r} makes a step or waits, which a replay would skip. Call "
                "its function directly, and not as a step."
            )
        if branch is None:
            raise DoNotRetry(
                "A replay could not tell this call of ctx from others, since it comes from another "
                "thread, or from a task that the job did not start. To do things side by side, "
                "make the task async, and use asyncio.gather."
            )
        check_awaits()
        branch.is_own = True
        return branch

    # The end of a run.

    def _stop_with(self, reason: BaseException) -> None:
        self._stop = self._stop or reason
        self.stir()

    def _has_raised(self) -> bool:
        root = self._root.task
        return root.done() and (root.cancelled() or root.exception() is not None)

    def _cancel_all(self) -> None:
        self._end_calls()
        for task in self._ends.running:
            task.cancel()
        for branch in list(self._branches.alive):
            if branch.is_own:
                branch.task.cancel()

    def _end_calls(self) -> None:
        self._branches.is_following = False
        self._was_cut_off |= self._calls.end()
        self._ends.release_timers()

    async def _wind_up(self) -> None:
        """Returns once the code has stopped, and the steps that have returned are recorded."""
        has_ended = self._root.task.done()
        if self.run.must_stop:
            self._cancel_all()
        self._end_calls()
        if not has_ended:
            for branch in list(self._branches.alive):
                if branch.is_own and self.thread is None:
                    branch.task.cancel()
            await asyncio.wait([self._root.task])
            if stray := [branch.task for branch in self._branches.alive if branch.is_own]:
                await asyncio.wait(stray, timeout=_SECONDS_FOR_STRAY_BRANCHES)
        else:
            self._was_cut_off = False
        await self._ends.finish()

    def _conclude(self) -> Any:
        stop, root = self._stop, self._root.task
        error = root.exception() if root.done() and not root.cancelled() else None
        if isinstance(stop, StopError):
            self.run.is_halted = True
            return None
        has_own_end = root.done() and not root.cancelled() and not self._was_cut_off
        if stop and not (isinstance(stop, asyncio.CancelledError) and has_own_end):
            self._recorder.forget([])
            raise stop
        if not self._has_raised():
            self._recorder.drop_timers()
            return root.result()
        provisional = self._standing.provisional
        # A step that failed while the code was already on its way out was never received.
        self._recorder.forget([*provisional, *(e for _, e, raised in self._ends.to_hand if raised)])
        if error and (failure := self._standing.raised_again(error)):
            self.run.failed_for_good = failure.name
        return root.result()


async def _in_this_process(code: Callable[[], Awaitable[Any]]) -> Any:
    process_id = os.getpid()
    try:
        value = await code()
    except BaseException as error:
        end_if_forked(process_id, error)
        raise
    end_if_forked(process_id)
    return value
