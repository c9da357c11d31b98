"""The methods that a job gives to a task's `ctx`, with and without `await`.

Every `ctx` has them, so each imports its work late: a queue without jobs never loads it.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from fedify_netlify.core import bridge
from fedify_netlify.core.durations import Duration
from fedify_netlify.errors import ConfigError, DoNotRetry
from fedify_netlify.invocation.user_code import call_user

if TYPE_CHECKING:
    from fedify_netlify.tasks.jobs.run import Run

P = ParamSpec("P")
T = TypeVar("T")

ADD_JOBS = "Add `jobs: {store: NAME}` to the queue in the YAML, or pass jobs_kv to its Federation."
JOB_METHODS = ("step", "sleep", "wait_for", "progress")


class NoJobError(ConfigError, DoNotRetry):
    """No retry would mend it."""


class JobContext:
    _job: Run | None
    _is_context = True

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the function and records its result. Once it has returned, it never runs again.

        The result comes back as the function's annotated type.
        """
        from fedify_netlify.tasks.jobs import steps

        run, task = self._run("step"), asyncio.current_task()
        step = await steps.begin_step(run, name, function, args, kwargs, task)
        if step.end:
            try:
                with step.running():
                    value = await call_user(partial(function, *args, **kwargs))
                await step.record(value)
            finally:
                step.end()
        return step.result()

    async def sleep(self, duration: Duration | datetime) -> None:
        """Waits for a time, or until one, with no function running. The job keeps its turn."""
        from fedify_netlify.tasks.jobs import steps

        await steps.sleep(self._run("sleep"), duration)

    @overload
    async def wait_for(
        self, name: str, type: type[T], *, timeout: Duration | None = None
    ) -> T | None: ...
    @overload
    async def wait_for(
        self, name: str, type: Any = Any, *, timeout: Duration | None = None
    ) -> Any: ...
    async def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """The data of the oldest unread event of that name from `job.send`, or None on timeout."""
        from fedify_netlify.tasks.jobs import steps

        return await steps.wait_for(self._run("wait_for"), name, type, timeout)

    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Sets what `job.status()` gives as its progress."""
        from fedify_netlify.tasks.jobs import steps

        await steps.progress(self._run("progress"), done, total, message)

    def _run(self, method: str) -> Run:
        if self._job is None:
            raise NoJobError(f"ctx.{method} works only in a task that is a job. {ADD_JOBS}")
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
        from fedify_netlify.tasks.jobs import steps

        run = self._run("step")
        step = _on_loop(run, steps.begin_step, run, name, function, args, kwargs)
        if step.end:
            try:
                with step.running():
                    value = function(*args, **kwargs)
                    if inspect.isawaitable(value):
                        value = _on_loop(run, _awaited, value)
                _on_loop(run, step.record, value)
            finally:
                run.loop.call_soon_threadsafe(step.end)
        return step.result()

    def sleep(self, duration: Duration | datetime) -> None:  # type: ignore[override]
        """See the async method."""
        _on_loop(self._run("sleep"), JobContext.sleep, self, duration)

    @overload  # type: ignore[override]
    def wait_for(
        self, name: str, type: type[T], *, timeout: Duration | None = None
    ) -> T | None: ...
    @overload
    def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any: ...
    def wait_for(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """See the async method."""
        from fedify_netlify.tasks.jobs import steps

        run = self._run("wait_for")
        return _on_loop(run, steps.wait_for, run, name, type, timeout)

    def progress(  # type: ignore[override]
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """See the async method."""
        _on_loop(self._run("progress"), JobContext.progress, self, done, total, message)


def _on_loop(run: Run, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
    if asyncio._get_running_loop() is run.loop:
        raise bridge.WouldHangError("A plain task's ctx cannot be used in an async function.")
    return asyncio.run_coroutine_threadsafe(work(*arguments), run.loop).result()


async def _awaited(value: Awaitable[T]) -> T:
    return await value
