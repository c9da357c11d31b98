"""Runs a task's message, and gives the pipeline the stage that goes around it."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

from fedify_netlify.concurrency.awaiting import must_be_awaited
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.messages import CHUNK, CHUNK_TASK, PARENT, new_id, read_message
from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.attempts import (
    Attempt,
    Next,
    Stage,
    current_attempt,
    layers_of,
    through,
    within_deadline,
)
from fedify_netlify.invocation.log_records import describe_tasks_in_records
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Snooze
from fedify_netlify.invocation.user_code import accepts, is_async
from fedify_netlify.tasks.registry import Tasks
from fedify_netlify.text.logs import get_logger

logger = get_logger()

CallForTask = Callable[..., Awaitable[Any]]
"""Calls a function of the user's with its context first: (data, message, job, function, *rest)."""

# After a task has used all its time, the hook gets this much of what is kept for bookkeeping.
_LEAST_HOOK_SECONDS = 1.2
# 0.2.0 sent such a message to look at a job's last attempt.
_ONLY_WATCHES = "onlyWatches"


@dataclass(frozen=True)
class TaskFailure:
    """A task that will not be tried again. `error` is None if it timed out or was killed."""

    task: str
    job_id: str
    reason: str
    payload: Any = field(default=None, repr=False)
    """As the task would get it, or None if it cannot be read."""
    error: BaseException | None = field(default=None, repr=False)


@dataclass(eq=False, repr=False)
class _TaskStage(Stage):
    """For a task that is no job."""

    timeout: float
    tell: Callable[[Failure], Awaitable[None]]

    async def admit(self, attempt: Attempt, call_next: Next) -> Outcome:
        outcome = await call_next(replace(attempt, timeout=self.timeout))
        if isinstance(outcome, Failure) and attempt.is_fatal(outcome):
            await self.tell(outcome)
        return outcome


class TaskRunner:
    def __init__(self, tasks: Tasks, call: CallForTask) -> None:
        self._tasks, self._call = tasks, call
        describe_tasks_in_records()
        self._hook: Callable[..., Any] | None = None
        self._middleware: list[Callable[..., Any]] = []

    def add_middleware(self, function: Callable[..., Any]) -> None:
        if not (is_async(function) and accepts(function, 2)):
            raise TypeError(
                "A middleware is an async function of (ctx, call_next). It wraps plain tasks too."
            )
        self._middleware.append(function)

    def set_hook(self, hook: Callable[..., Any]) -> None:
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, failure).")
        if self._hook:
            raise ValueError("There is a hook for failed tasks already.")
        self._hook = hook

    def defines(self, queue: object, message: Mapping[str, Any]) -> bool:
        chunk = message.get(CHUNK)
        name = chunk.get("task") if isinstance(chunk, Mapping) else message.get("taskName")
        return queue is self._tasks.queue and str(name) in self._tasks.by_name

    def definitions(self) -> tuple[str, dict[str, str]]:
        tasks = self._tasks.by_name.items()
        modules = {name: getattr(task.function, "__module__", "") for name, task in tasks}
        return getattr(self._tasks.queue, "event_name", ""), modules

    def stage_for(self, attempt: Attempt, data: Callable[[], Awaitable[Any]]) -> Stage:
        try:
            if attempt.message.get("type") != "task":
                return Stage()
            task = read_message(TaskMessage, attempt.message)
        except DoNotRetry:
            return Stage()
        limit = self._tasks.timeouts.get(task.task_name)
        timeout = limit.total_seconds() if limit else math.inf
        tell = partial(self._tell, task, data, attempt)
        if jobs := self._tasks.jobs_of(task.task_name):
            from fedify_netlify.jobs.stage import JobStage

            tells = self._hook and task.task_name != CHUNK_TASK
            return JobStage(jobs, attempt, timeout, tell if tells else None)
        return _TaskStage(timeout, partial(tell, task.id))

    async def run(self, data: Any, message: Mapping[str, Any]) -> None:
        task, attempt = read_message(TaskMessage, message), current_attempt.get()
        if attempt and attempt.job and attempt.message.get("id") == message.get("id"):
            await self._run(data, task, attempt)
        elif self._tasks.jobs_of(task.task_name):
            await self._run_without_a_stage(data, task, message, attempt)
        elif attempt or not (self._hook or task.task_name in self._tasks.timeouts):
            if not message.get(_ONLY_WATCHES):
                await self._run(data, task, None)
        else:
            await self._run_without_a_stage(data, task, message, None)

    async def _run(self, data: Any, task: TaskMessage, attempt: Attempt | None) -> None:
        if attempt and attempt.job and task.task_name == CHUNK_TASK:
            from fedify_netlify.tasks.chunks import run_chunk

            await run_chunk(self._tasks, attempt)
            return
        known, call = self._tasks.named(task.task_name), partial(self._call, data)
        around = partial(self._through_middleware, data, task)
        if attempt and attempt.job:
            from fedify_netlify.jobs.execution import run_job

            # A parent waits for each of its children, so none may stand in for another.
            debounce = None if PARENT in attempt.message else self._tasks.debounce_of(known.name)
            await run_job(attempt.job, attempt, known, task, call, around, debounce)
        else:
            await around(
                None, partial(call, task, None, known.function, *known.arguments(task.data))
            )

    async def _through_middleware(
        self, data: Any, task: TaskMessage, job: Any, call_next: Callable[[], Awaitable[Any]]
    ) -> Any:
        for middleware in reversed(self._middleware):
            call_next = partial(
                self._call_middleware, (data, task, job, _without_history, middleware), call_next
            )
        return await call_next()

    async def _call_middleware(
        self, call: tuple[Any, ...], call_next: Callable[[], Awaitable[Any]]
    ) -> Any:
        results: list[Any] = []

        @must_be_awaited
        async def call_next_layer() -> Any:
            results.append(await call_next())
            return results[-1]

        # One that forgets to return it must not cost a job its result.
        returned = await self._call(*call, call_next_layer)
        if inspect.isawaitable(returned):
            returned = await returned
        return results[-1] if returned is None and results else returned

    async def _run_without_a_stage(
        self, data: Any, task: TaskMessage, message: Mapping[str, Any], hosted: Attempt | None
    ) -> None:
        """For the user's own call of `process_queued_task`, which can only return or raise."""

        async def same_data() -> Any:
            return data

        event = WorkloadEvent("", new_id(), {"message": message})
        outer = hosted or Attempt(event, message, math.inf)
        attempt = replace(outer, message=message, job=None, pipeline=None, inline=None)
        code = partial(within_deadline, partial(self._run, data, task))
        running = through(layers_of([self.stage_for(attempt, same_data)]), code)(attempt)
        outcome = await _past_the_deadline(running, attempt)
        if isinstance(outcome, Result):
            return
        if isinstance(outcome, Failure):
            if hosted and outcome.permanent:
                raise DoNotRetry(outcome.reason) from outcome.error
            raise outcome.error or (FedifyNetlifyError if hosted else DoNotRetry)(outcome.reason)
        if hosted:
            raise Snooze(outcome.delay or timedelta(hours=1))
        raise FedifyNetlifyError(f"Only a queue's handler can let a task wait: {outcome.reason}.")

    async def _payload_run_by(self, job_id: str, task: TaskMessage) -> Any:
        if debounce := self._tasks.debounce_of(task.task_name):
            from fedify_netlify.jobs.debouncing import payload_run_by

            if record := await (entry := debounce.jobs.entry(job_id)).read():
                return payload_run_by(record, await entry.history())
        return task.data

    async def _tell(
        self,
        task: TaskMessage,
        data: Callable[[], Awaitable[Any]],
        attempt: Attempt,
        job_id: str,
        failure: Failure,
    ) -> None:
        if self._hook is None:
            return
        try:
            payload = self._tasks.by_name[task.task_name].payload.decode(
                await self._payload_run_by(job_id, task)
            )
        except Exception:
            payload = None
        told = TaskFailure(task.task_name, job_id, failure.reason, payload, failure.error)

        async def call_hook(attempt: Attempt) -> None:
            current_attempt.set(attempt)
            await self._call(await data(), task, None, self._hook, told)

        soon = asyncio.get_running_loop().time() + _LEAST_HOOK_SECONDS
        outcome = await within_deadline(
            call_hook, replace(attempt, deadline=max(attempt.deadline, soon))
        )
        if isinstance(outcome, Failure):
            logger.error("The hook for the failed task %s failed: %s", job_id, outcome.reason)


async def _without_history(ctx: Any, middleware: Callable[..., Any], call_next: Any) -> Any:
    """A middleware is outside the job's code, so it can make no step and cannot wait."""
    return await middleware(replace(ctx, _job=None), call_next)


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
