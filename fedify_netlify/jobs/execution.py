"""Runs a task's function as a job: over its history, and to a result that can be stored."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from fedify_netlify.core.messages import DEBOUNCED
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.jobs.history.origins import Project
from fedify_netlify.jobs.history.results import store_result
from fedify_netlify.jobs.history.scheduler import Halt, Scheduler
from fedify_netlify.jobs.run import Run
from fedify_netlify.payloads.task_definition import TaskDefinition
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import storable

if TYPE_CHECKING:
    from fedify_netlify.jobs.debouncing import Debounce

logger = get_logger()

_SUPERSEDED = object()


async def run_job(
    run: Run,
    attempt: Attempt,
    task: TaskDefinition,
    message: TaskMessage,
    call: Callable[..., Awaitable[Any]],
    around: Callable[[Scheduler, Callable[[], Awaitable[Any]]], Awaitable[Any]],
    debounce: "Debounce | None",
) -> None:
    """Leaves in `run` the result as it is stored, or what the job waits for.

    `around` is the user's middleware. It is outside the history, so its timeouts count one run.
    """
    # A burst's first payload may be wrong, and its last one right.
    arguments = () if debounce else task.arguments(message.data)
    project = Project(task.function)
    scheduler = Scheduler(run, run.history, project, code_version(project, attempt))

    async def code() -> Any:
        if debounce is None:
            return await call(message, scheduler, task.function, *arguments)
        has_joined = DEBOUNCED in attempt.message
        data = await debounce.last_payload(scheduler, message.data, has_joined=has_joined)
        if data is None:
            return _SUPERSEDED
        return await call(message, scheduler, task.function, *task.arguments(data))

    has_run = False

    async def run_once() -> Any:
        nonlocal has_run
        if has_run:
            raise RuntimeError("In a job, call call_next() once. The job's retries repeat it.")
        has_run = True
        value = await scheduler.execute(code)
        if run.is_halted:
            raise Halt
        if value is not _SUPERSEDED:
            return value
        run.unkept = "A later job runs the last payload of its burst."
        return None

    try:
        value = await around(scheduler, run_once)
    except (Exception, asyncio.CancelledError):
        if run.is_halted:
            return
        raise
    if run.is_halted or run.unkept:
        return
    try:
        if codec := task.result:
            codec.validated(value)
        run.result = store_result(value, codec, run.jobs)
    except ValueError as error:
        # Its work is done, which a failure would have an operator repeat.
        run.unkept = storable(str(error))
        logger.warning("Job %s is done, but its result cannot be kept. %s", run.job_id, error)


def code_version(project: Project, attempt: Attempt) -> str:
    """A deploy may change only a template or a variable, so its id counts too."""
    deploy = attempt.event.headers.get("x-nf-deploy-id", "")
    return hashlib.sha256(f"{deploy} {project.version}".encode()).hexdigest()[:8]
