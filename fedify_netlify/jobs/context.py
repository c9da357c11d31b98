"""The methods that a job gives to a task's `ctx`, with and without `await`.

Every `ctx` has them, and a queue without jobs never loads the history that they work on.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast, overload

from fedify_netlify.concurrency.awaiting import must_be_awaited
from fedify_netlify.core.durations import Duration
from fedify_netlify.errors import ConfigError, DoNotRetry
from fedify_netlify.jobs import history

if TYPE_CHECKING:
    from fedify_netlify.jobs.history.calls import Call
    from fedify_netlify.jobs.history.scheduler import Scheduler

P = ParamSpec("P")
T = TypeVar("T")

ADD_JOBS = (
    "In the YAML, give the queue a Python consumer or a `store`, and leave out `jobs: false` and "
    "`job: false`. Without YAML, pass jobs_kv to the Federation."
)
JOB_METHODS = ("step", "sleep", "wait_for", "progress", "call", "map")


class NoJobError(ConfigError, DoNotRetry):
    """No retry would mend it."""


class JobContext:
    _job: Scheduler | None
    _is_context = True

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @must_be_awaited
    async def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the function and records its result. Once it has returned, it never runs again."""
        return await self._answer("step", history.requests.step(name, function, args, kwargs))

    @must_be_awaited
    async def sleep(self, duration: Duration | datetime) -> None:
        """Waits for a time, or until one, with no function running. The job keeps its turn."""
        await self._answer(
            "sleep", history.requests.sleep(duration, self._scheduler("sleep").run.now())
        )

    @overload
    async def wait_for(
        self, name: str, type: type[T], *, timeout: Duration | None = None
    ) -> T | None: ...
    @overload
    async def wait_for(
        self, name: str, type: Any = Any, *, timeout: Duration | None = None
    ) -> Any: ...
    @must_be_awaited
    async def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """The data of the oldest unread event of that name from `job.send`, or None on timeout."""
        now = self._scheduler("wait_for").run.now()
        return await self._answer("wait_for", history.requests.wait_for(name, type, timeout, now))

    @must_be_awaited
    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Sets what `job.status()` gives as its progress."""
        await self._scheduler("progress").report(history.requests.progress(done, total, message))

    async def _answer(self, method: str, call: Call) -> Any:
        return await self._scheduler(method).value_of(call)

    def _scheduler(self, method: str) -> Scheduler:
        if self._job is None:
            raise NoJobError(
                f"ctx.{method} works only in a task that is a job, and in no middleware or hook. "
                + ADD_JOBS
            )
        return self._job


class PlainJobContext(JobContext):
    """A step's function runs on the task's own thread, where its connections and locks are."""

    @overload  # type: ignore[override]
    def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """See the async method."""
        return history.threads.call(
            self._scheduler("step"), history.requests.step(name, function, args, kwargs)
        )

    def sleep(self, duration: Duration | datetime) -> None:  # type: ignore[override]
        """See the async method."""
        scheduler = self._scheduler("sleep")
        history.threads.call(scheduler, history.requests.sleep(duration, scheduler.run.now()))

    @overload  # type: ignore[override]
    def wait_for(
        self, name: str, type: type[T], *, timeout: Duration | None = None
    ) -> T | None: ...
    @overload
    def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any: ...
    def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """See the async method."""
        scheduler = self._scheduler("wait_for")
        call = history.requests.wait_for(name, type, timeout, scheduler.run.now())
        return history.threads.call(scheduler, call)

    def progress(  # type: ignore[override]
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """See the async method."""
        history.threads.report(
            self._scheduler("progress"), history.requests.progress(done, total, message)
        )

    def _follow_on_this_thread(self, method: str, program: Generator[Any, Any, T]) -> T:
        scheduler, answer = self._scheduler(method), (None, None)
        while not isinstance(request := _resumed(program, *answer), StopIteration):
            if isinstance(request, history.Call):
                answer = history.threads.answer_to(scheduler, request)
            else:
                history.threads.report(scheduler, request)
                answer = None, None
        return cast(T, request.value)


async def follow(scheduler: Scheduler, program: Generator[Any, Any, T]) -> T:
    """Makes each call that `program` yields, and gives it the answer."""
    answer = None, None
    while not isinstance(request := _resumed(program, *answer), StopIteration):
        if isinstance(request, history.Call):
            answer = await scheduler.call(request)
        else:
            await scheduler.report(request)
            answer = None, None
    return cast(T, request.value)


def _resumed(program: Generator[Any, Any, Any], value: Any, error: BaseException | None) -> Any:
    try:
        return program.throw(error) if error else program.send(value)
    except StopIteration as end:
        return end
