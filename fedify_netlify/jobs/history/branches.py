"""Follows the asyncio tasks and timers that a job's code starts, and tells when they all wait.

While a branch's code runs, and only then, its calls of `create_task`, `call_at` and
`run_in_executor` come to this module first.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from types import FrameType
from typing import Any, Protocol

from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.coroutines import LoopHooks, Surrounded
from fedify_netlify.invocation.exits import contained
from fedify_netlify.jobs.history.busy import is_toolkit, waits_for_the_world
from fedify_netlify.jobs.history.entries import label
from fedify_netlify.jobs.history.origins import Project

# A result takes one turn of the loop for each `gather` or `shield` that it passes through.
_QUIET_TURNS = 8
# Code may spin on `asyncio.sleep(0)` until another branch is done.
_MOST_TURNS = 1000


class Watcher(Protocol):
    def stir(self) -> None:
        """Some branch has run."""

    def on_timer(
        self, branch: "Branch", when: float, callback: Any, *args: Any, context: Any = None
    ) -> Any:
        """Stands in for `loop.call_at`."""

    def on_start(self, branch: "Branch") -> None: ...

    def on_wake(self, branch: "Branch", *, by_a_signal: bool) -> None: ...

    def on_end(self, branch: "Branch", *, has_failed: bool) -> None: ...


class Branch:
    """One asyncio task of a job."""

    task: "asyncio.Task[Any]"

    def __init__(self, parent: "Branch | None", *, is_own: bool) -> None:
        self.parent = parent
        self.is_own = is_own
        """False for one that a library started for its own ends, such as a connection pool's."""
        self.open_calls = 0
        self.waits_on: Any = None
        self.answer: Any = None
        """The future of its latest call."""
        self.coroutine: Any = None
        self._counts: Counter[object] = Counter()
        self._path = ""
        if parent:
            # Counted apart, as a library may start tasks in one run and not in the next.
            mark = "/" if is_own else "~"
            self._path = parent._next(mark, mark)

    @property
    def waits_for_a_call(self) -> bool:
        return self.open_calls > 0 and not (self.waits_on and self.waits_on.done())

    def next_place(self, kind: str, name: str) -> str:
        """Names a call by what this branch last heard, and its count since then.

        That is the same in every run, whatever other branches did meanwhile.
        """
        return self._next((kind, name), ":")

    def note_answer(self, entry: HistoryEntry) -> None:
        self._path = label(entry)
        self._counts.clear()

    def _next(self, what: object, mark: str) -> str:
        self._counts[what] += 1
        return f"{self._path}{mark}{self._counts[what]}"


class Branches:
    def __init__(self, project: Project, watcher: Watcher) -> None:
        self.current: Branch | None = None
        """The branch whose code runs at this moment."""
        self.alive: dict[Branch, None] = {}
        self.started = 0
        self.is_following = True
        self.are_abandoned = False
        self._project, self._watcher = project, watcher
        self._loop = asyncio.get_running_loop()
        self._slices = self._slices_when_settled = 0
        self._maybe_busy: dict[Branch, None] = {}
        self._in_executors = 0
        self._started_early: dict[Any, asyncio.Task[Any]] = {}

    def start(self, code: Coroutine[Any, Any, Any]) -> Branch:
        return self._start(Branch(None, is_own=True), code)

    async def settle(self) -> None:
        """Lets the code run until it waits, so that it has answered all that it was told."""
        quiet = 0
        for _ in range(_MOST_TURNS):
            if self._is_settled() or quiet == _QUIET_TURNS:
                break
            slices = self._slices
            await asyncio.sleep(0)
            quiet = quiet + 1 if slices == self._slices else 0
        self._slices_when_settled = self._slices

    def unsettle(self) -> None:
        """For after the code was told something."""
        self._slices += 1

    def are_busy(self) -> bool:
        """Whether some branch waits for what the job does not record, such as a request."""
        for branch in list(self._maybe_busy):
            if self._is_busy(branch):
                return True
            del self._maybe_busy[branch]
        return self._in_executors > 0

    def abandon(self) -> None:
        """Ends every task without resuming its code."""
        self.are_abandoned = True
        for branch in self.alive:
            if branch.is_own:
                branch.task.cancel()

    def note_change(self, branch: Branch) -> None:
        self._maybe_busy[branch] = None

    def _is_settled(self) -> bool:
        if self._slices == self._slices_when_settled:
            return True
        # The usual job has one branch, and needs no idle turns to be sure.
        return len(self.alive) < 2 and all(branch.waits_for_a_call for branch in self.alive)

    def _is_busy(self, branch: Branch) -> bool:
        if branch not in self.alive or not branch.is_own or branch.waits_for_a_call:
            return False
        if branch.waits_on is None or branch.waits_on.done():
            return True
        return waits_for_the_world(branch.coroutine, branch.waits_on, self._project)

    def _start(self, branch: Branch, code: Any, **options: Any) -> Branch:
        branch.coroutine = code
        self.started += branch.is_own
        self.alive[branch] = self._maybe_busy[branch] = None
        self._slices += 1
        self._watcher.on_start(branch)
        followed: Any = contained(Surrounded(code, partial(self._run_slice, branch)))
        number = self.started if branch.is_own else id(branch)
        branch.task = _NumberedTask(followed, number, loop=self._loop, **options)
        return branch

    def _run_slice(self, branch: Branch, resume: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a branch from one `await` to the next."""
        loop, outer = self._loop, self.current
        hooks = LoopHooks(
            loop,
            create_task=partial(self._create_task, loop.create_task),
            call_at=partial(self._call_at, loop.call_at),
            call_later=partial(self._call_later, loop.call_later),
            run_in_executor=partial(self._run_in_executor, loop.run_in_executor),
        )
        self.current = branch
        is_signal = type(branch.waits_on) is asyncio.Future and branch.waits_on is not branch.answer
        self._watcher.on_wake(branch, by_a_signal=is_signal)
        try:
            if self.are_abandoned and branch.is_own:
                raise asyncio.CancelledError
            with hooks:
                branch.waits_on = resume(*arguments)
            return branch.waits_on
        except BaseException as end:
            del self.alive[branch]
            has_failed = not isinstance(end, StopIteration | asyncio.CancelledError)
            self._watcher.on_end(branch, has_failed=has_failed)
            raise
        finally:
            self.current = outer
            self._slices += 1
            self._maybe_busy[branch] = None
            self._watcher.stir()

    # The hooks keep asyncio's names for their parameters. One that was kept for later, as asgiref's
    # threads keep `create_task`, serves the branch that then runs, if any does.

    def _create_task(self, plain: Any, coro: Any, **options: Any) -> Any:
        if not (self.is_following and (parent := self.current) and asyncio.iscoroutine(coro)):
            return plain(coro, **options)
        if coro not in self._started_early and self._is_own_call():
            # as_completed would start them in the order of their addresses.
            for listed in filter(asyncio.iscoroutine, dict.fromkeys(_listed_for_as_completed())):
                self._started_early[listed] = self._start(Branch(parent, is_own=True), listed).task
        if task := self._started_early.pop(coro, None):
            return task
        frame = getattr(coro, "cr_frame", None)
        is_own = self._is_own_call() or bool(frame and self._project.owns(frame.f_globals))
        return self._start(Branch(parent, is_own=is_own), coro, **options).task

    def _call_at(self, plain: Any, when: float, *call: Any, **more: Any) -> Any:
        if not (self.is_following and self.current and self._is_own_call()):
            return plain(when, *call, **more)
        return self._watcher.on_timer(self.current, when, *call, **more)

    def _call_later(self, plain: Any, delay: float, *call: Any, **more: Any) -> Any:
        if not (self.is_following and self.current and self._is_own_call()):
            return plain(delay, *call, **more)
        return self._watcher.on_timer(self.current, self._loop.time() + delay, *call, **more)

    def _run_in_executor(self, plain: Any, *call: Any, **more: Any) -> Any:
        future = plain(*call, **more)
        if self.current and self._is_own_call():
            self._in_executors += 1
            future.add_done_callback(self._leave_executor)
        return future

    def _leave_executor(self, _: object) -> None:
        self._in_executors -= 1
        self._slices += 1
        self._watcher.stir()

    def _is_own_call(self) -> bool:
        """Whether the project's code called the hook that asks, and no library for itself."""
        frame: FrameType | None = sys._getframe(2)
        while frame and is_toolkit(frame):
            frame = frame.f_back
        if frame is None:
            return False
        if frame.f_code is Branches._run_slice.__code__:
            # The whole branch is a toolkit's, as with `create_task(asyncio.sleep(5))`.
            return self.current is not None and self.current.is_own
        return self._project.owns(frame.f_globals)


class _NumberedTask(asyncio.Task[Any]):
    """A set of these, as `asyncio.wait` returns, has the same order in every run."""

    def __init__(self, code: Any, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(code, **options)

    def __hash__(self) -> int:
        return self._number


def _listed_for_as_completed() -> Sequence[Any]:
    """What the code gave to `asyncio.as_completed`, if that is what starts a task."""
    frame: FrameType | None = sys._getframe(2)
    while frame and is_toolkit(frame):
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            given = frame.f_locals.get("fs", frame.f_locals.get("aws"))
            if isinstance(given, (Sequence, dict)):
                return list(given)
            raise DoNotRetry(
                "Give asyncio.as_completed a list. A set or a generator starts its tasks in "
                "another order in each run, so a replay could not tell them apart."
            )
        frame = frame.f_back
    return ()
