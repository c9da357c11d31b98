"""The calls that a job's code waits on."""

from collections import Counter

from fedify_netlify.jobs.history.branches import Branch, Branches
from fedify_netlify.jobs.history.calls import Call, StepCall
from fedify_netlify.jobs.history.recorder import Recorder
from fedify_netlify.jobs.history.replay import Replay
from fedify_netlify.jobs.history.waits import Waits
from fedify_netlify.jobs.run import Run


class OpenCalls:
    def __init__(
        self, run: Run, replay: Replay, recorder: Recorder, waits: Waits, branches: Branches
    ) -> None:
        self.open: dict[Call, None] = {}
        self.not_live: dict[Call, None] = {}
        self.is_over = False
        self._run, self._replay, self._recorder = run, replay, recorder
        self._waits, self._branches = waits, branches
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, call: Call, branch: Branch) -> None:
        self._counts[call.kind, call.name] += 1
        call.branch, call.count = branch, self._counts[call.kind, call.name]
        call.place, call.started_at = branch.next_place(call.kind, call.name), self._run.now()
        self._replay.add(call)
        self.open[call] = self.not_live[call] = None
        branch.open_calls += call.kind != "timer"

    def go_live(self, call: Call) -> None:
        call.is_live = True
        del self.not_live[call]
        self._replay.withdraw(call)

    def close(self, call: Call) -> None:
        call.is_open = False
        del self.open[call]
        self.not_live.pop(call, None)
        self._replay.close(call)
        self._waits.remove(call)
        call.branch.open_calls -= call.kind != "timer"
        self._branches.note_change(call.branch)

    def cancel(self, call: Call) -> None:
        """The code has stopped waiting for it."""
        if not call.is_open:
            return
        self.close(call)
        if call.is_live and not self.is_over:
            self._recorder.cancel(call)
            if isinstance(call, StepCall) and call.task:
                call.task.cancel()

    def end(self) -> bool:
        """Unwinds whatever still waits on `ctx`, and says whether anything did."""
        self.is_over = True
        waiting = [call for call in self.open if call.kind != "timer"]
        for call in waiting:
            call.answer.cancel()
        return bool(waiting)
