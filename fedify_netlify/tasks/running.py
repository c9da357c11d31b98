"""Runs a task's message: as it is, or with its timeout, its job's record and the failure hook."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.messages import new_id, read_message
from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.attempts import (
    Attempt,
    Middleware,
    Next,
    current_attempt,
    run_through,
)
from fedify_netlify.invocation.outcomes import Concluded, Failure, Outcome, Result
from fedify_netlify.invocation.user_code import accepts
from fedify_netlify.tasks.registry import Tasks
from fedify_netlify.throttling.limits import LATE, ONLY_WATCHES

if TYPE_CHECKING:
    from fedify_netlify.tasks.jobs.run import Run
    from fedify_netlify.tasks.jobs.store import Jobs
    from fedify_netlify.tasks.jobs.tracking import Tracker

logger = get_logger()

# Calls a function of the user's with its context first: (message, run, function, *arguments).
Call = Callable[..., Awaitable[Any]]

# After a task has used all its time, the hook gets this much of what is kept for bookkeeping.
_LEAST_HOOK_SECONDS = 1.2
_MOST_CUES = 3


@dataclass(frozen=True)
class TaskFailure:
    """A task that will not be tried again. `error` is None if it timed out or was killed."""

    task: str
    job_id: str
    reason: str
    payload: Any = field(default=None, repr=False)
    """As the task would get it, or None if it cannot be read."""
    error: BaseException | None = field(default=None, repr=False)


class TaskRunner:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._hook: Callable[..., Any] | None = None

    def set_hook(self, hook: Callable[..., Any]) -> None:
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, failure).")
        if self._hook:
            raise ValueError("There is a hook for failed tasks already.")
        self._hook = hook

    async def run(self, message: Mapping[str, Any], call: Call) -> None:
        task = read_message(TaskMessage, message)
        timeout = self._tasks.timeouts.get(task.task_name)
        jobs = self._tasks.jobs_of(task.task_name)
        if message.get(ONLY_WATCHES) and not jobs:
            # A deploy has turned jobs off since it was sent.
            return
        if not (jobs or self._hook or timeout):
            await self._invoke(task, call)
            return
        hosted = current_attempt.get()
        attempt = replace(hosted, message=message) if hosted else _lone_attempt(message)
        outcome = await _past_the_deadline(self._through_middleware(task, call, attempt), attempt)
        if isinstance(outcome, Result):
            return
        if hosted:
            raise Concluded(outcome)
        if isinstance(outcome, Failure):
            raise outcome.error or DoNotRetry(outcome.reason)
        raise FedifyNetlifyError(f"Only a queue's handler can let a task wait: {outcome.reason}.")

    async def review_death(self, attempt: Attempt, reason: str, call: Call) -> Outcome | None:
        jobs = self._tasks.jobs_of(attempt.message.get("taskName"))
        if not jobs or attempt.message.get("type") != "task":
            return None
        try:
            task = read_message(TaskMessage, attempt.message)
        except DoNotRetry:
            return None
        tell = partial(self._tell, task, call, attempt)
        return await _tracker(jobs, attempt, tell).review_death(reason)

    async def review_wait(self, attempt: Attempt) -> Outcome | None:
        if not (jobs := self._tasks.jobs_of(attempt.message.get("taskName"))):
            return None
        return await _tracker(jobs, attempt).review_wait()

    async def _through_middleware(self, task: TaskMessage, call: Call, attempt: Attempt) -> Outcome:
        tell = partial(self._tell, task, call, attempt)
        timeout = self._tasks.timeouts.get(task.task_name)
        inner: list[Middleware] = [partial(_with_timeout, timeout)] if timeout else []
        if jobs := self._tasks.jobs_of(task.task_name):
            tracker = _tracker(jobs, attempt, tell if self._hook else None)
            return await tracker.track(partial(self._execute, task, call, attempt, inner))
        outcome = await run_through(inner, lambda _: self._invoke(task, call), attempt)
        if isinstance(outcome, Failure) and attempt.is_fatal(outcome):
            await tell(task.id, outcome)
        return outcome

    async def _execute(
        self, task: TaskMessage, call: Call, attempt: Attempt, inner: list[Middleware], run: Run
    ) -> Outcome:
        from fedify_netlify.tasks.jobs.execution import explained, run_job

        async def code(_: Attempt) -> Any:
            # A busy loop may have made it late. It waits anew outside of the task's timeout.
            if attempt.cue and (late := await attempt.cue()):
                raise Concluded(late)
            return await run_job(run, attempt, self._tasks.named(task.task_name), task, call)

        for _ in range(_MOST_CUES):
            if attempt.cue and (wait := await attempt.cue()):
                return wait
            if (outcome := await run_through(inner, code, attempt)) is not LATE:
                return explained(outcome, run)
        return LATE

    async def _invoke(self, task: TaskMessage, call: Call) -> Any:
        known = self._tasks.named(task.task_name)
        return await call(task, None, known.function, *known.arguments(task.data))

    async def _tell(
        self, task: TaskMessage, call: Call, attempt: Attempt, job_id: str, failure: Failure
    ) -> None:
        if self._hook is None:
            return
        try:
            payload = self._tasks.by_name[task.task_name].payload.decode(task.data)
        except Exception:
            payload = None
        told = TaskFailure(task.task_name, job_id, failure.reason, payload, failure.error)
        soon = asyncio.get_running_loop().time() + _LEAST_HOOK_SECONDS
        hooks_own = replace(attempt, deadline=max(attempt.deadline, soon))
        outcome = await run_through((), lambda _: call(task, None, self._hook, told), hooks_own)
        if isinstance(outcome, Failure):
            logger.error("The hook for the failed task %s failed: %s", job_id, outcome.reason)


def _tracker(jobs: Jobs, attempt: Attempt, tell: Call | None = None) -> Tracker:
    from fedify_netlify.tasks.jobs.tracking import Tracker

    return Tracker(jobs, attempt, tell)


async def _with_timeout(timeout: timedelta, attempt: Attempt, call_next: Next) -> Outcome:
    end = asyncio.get_running_loop().time() + timeout.total_seconds()
    return await call_next(replace(attempt, deadline=min(attempt.deadline, end)))


async def _past_the_deadline(work: Awaitable[Outcome], attempt: Attempt) -> Outcome:
    """The work ends the user's code at the deadline by itself, and must then record that."""
    working = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        if asyncio.get_running_loop().time() < attempt.deadline - 0.05:
            working.cancel()
            raise
    return await working


def _lone_attempt(message: Mapping[str, Any]) -> Attempt:
    """For a direct call of `process_queued_task`, which nothing retries."""
    event = WorkloadEvent("", new_id(), {"message": message})
    return Attempt(event, message, float("inf"))
