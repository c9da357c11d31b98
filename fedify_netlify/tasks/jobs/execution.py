"""Runs a task's function as a job: over its history, and to a result that can be stored."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.origins import Project
from fedify_netlify.core.secrets import storable
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Failure, Outcome
from fedify_netlify.tasks.definition import TaskDefinition
from fedify_netlify.tasks.jobs.history.results import store_result
from fedify_netlify.tasks.jobs.history.scheduler import Scheduler
from fedify_netlify.tasks.jobs.run import Run

logger = get_logger()


async def run_job(
    run: Run,
    attempt: Attempt,
    task: TaskDefinition,
    message: TaskMessage,
    call: Callable[..., Awaitable[Any]],
) -> str | None:
    """The result as it is stored. None if the job is to wait, or the result cannot be kept."""
    arguments = task.arguments(message.data)
    project = Project(task.function)
    scheduler = Scheduler(run, run.history, project, code_version(project, attempt))
    value = await scheduler.execute(lambda: call(message, scheduler, task.function, *arguments))
    if run.is_halted:
        return None
    try:
        if codec := task.result:
            codec.validated(value)
        return store_result(value, codec, run.jobs)
    except ValueError as error:
        # Its work is done, which a failure would have an operator repeat.
        run.unkept = storable(str(error))
        logger.warning("Job %s is done, but its result cannot be kept. %s", run.job_id, error)
        return None


def code_version(project: Project, attempt: Attempt) -> str:
    """A deploy may change only a template or a variable, so its id counts too."""
    deploy = attempt.event.headers.get("x-nf-deploy-id", "")
    return hashlib.sha256(f"{deploy} {project.version}".encode()).hexdigest()[:8]


def explained(outcome: Outcome, run: Run) -> Outcome:
    """A failure that stands would be raised again by every retry, so there is none."""
    if not isinstance(outcome, Failure) or run.failed_for_good is None:
        return outcome
    remedy = f"The job has acted on this failure of the step {run.failed_for_good!r}"
    reason = f"{outcome.reason} ({remedy}, so only a retry that names the step runs it again.)"
    return replace(outcome, reason=reason, permanent=True)
