"""The steps that are running, and the steps and timers that have ended and are yet to be told."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.outcomes import Snooze
from fedify_netlify.jobs.history.calls import Call, StepCall, TimerCall
from fedify_netlify.jobs.history.recorder import Recorder
from fedify_netlify.jobs.history.steps import StepEnd, perform
from fedify_netlify.jobs.run import Run


class Ends:
    def __init__(
        self,
        run: Run,
        recorder: Recorder,
        stir: Callable[[], None],
        stop_with: Callable[[BaseException], None],
    ) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self.to_hand: deque[tuple[Call, HistoryEntry, Exception | None]] = deque()
        """They are in the history, in this order."""
        self._run, self._recorder, self._stir, self._stop_with = run, recorder, stir, stop_with
        self._unrecorded: deque[tuple[Call, StepEnd]] = deque()
        self._holds_timers = True

    def start(self, call: StepCall) -> None:
        self._recorder.check_room(len(self.running))
        call.task = self._run.loop.create_task(self._perform(call), context=call.context)
        self.running.add(call.task)
        call.task.add_done_callback(partial(self._note_stopped, call))

    def note_due(self, timer: TimerCall) -> None:
        if self._holds_timers:
            self._unrecorded.append((timer, StepEnd({})))
            self._stir()
        else:
            timer.fire()

    async def record(self, *, is_raced: bool) -> None:
        """Steps that end together share a write."""
        while self._unrecorded:
            call, end = self._unrecorded[0]
            if isinstance(call, TimerCall) and self.to_hand:
                # What the code hears first may well make it cancel this timer.
                break
            self._unrecorded.popleft()
            if call.is_open or (isinstance(call, StepCall) and not end.error):
                entry = self._recorder.end(call, is_raced=is_raced, **end.members)
                self.to_hand.append((call, entry, end.error))
        await self._recorder.flush_if_effects()

    def release_timers(self) -> None:
        """When the run is over, they are asyncio's own again."""
        if self._holds_timers:
            self._holds_timers = False
            for call, _ in self._unrecorded:
                if isinstance(call, TimerCall) and call.is_open:
                    self._run.loop.call_soon(call.fire)

    async def finish(self) -> None:
        """Waits for the steps that still run, and records those that return."""
        while self.running:
            await asyncio.wait(self.running)
        for call, end in self._unrecorded:
            if isinstance(call, StepCall) and not end.error:
                self._recorder.end(call, **end.members)

    async def _perform(self, call: StepCall) -> None:
        end = await perform(call, self._run.jobs)
        if isinstance(end.error, Snooze):
            self._stop_with(end.error)
        else:
            self._unrecorded.append((call, end))

    def _note_stopped(self, call: StepCall, task: "asyncio.Task[None]") -> None:
        self.running.discard(task)
        if not task.cancelled():
            if error := task.exception():
                self._stop_with(error)
        elif call.is_open:
            self._stop_with(RuntimeError(f"The step {call.name!r} raised CancelledError."))
        self._stir()
