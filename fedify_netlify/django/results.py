"""Between Django's tasks and results, and a job's payload and record."""

from dataclasses import dataclass, replace
from datetime import datetime
from importlib import import_module
from typing import Any, Self

from django.conf import settings
from django.utils import timezone

from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.django.framework import BaseTask, base, normalize_json
from fedify_netlify.generated.models.django_call import DjangoCall
from fedify_netlify.jobs.status import JobStatus

_STATUSES = {"running": "RUNNING", "done": "SUCCESSFUL", "failed": "FAILED", "cancelled": "FAILED"}
_ERRORS = "fedify_netlify.errors"


@dataclass(frozen=True, kw_only=True)
class Task(BaseTask):  # type: ignore[misc]
    ordering_key: str | None = None

    def using(self, *, ordering_key: str | None = None, **changes: Any) -> Self:
        task: Self = super().using(**changes)
        return task if ordering_key is None else replace(task, ordering_key=ordering_key)


def task_at(path: str) -> Any:
    """The Django task with that module path, or None. What its import raises is raised."""
    module, _, name = path.rpartition(".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        return None
    try:
        found = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            return None
        raise
    return found if isinstance(found, BaseTask) else None


def call_of(task: Any, args: Any, kwargs: Any) -> DjangoCall:
    """Raises TypeError for an argument that is not JSON."""
    return DjangoCall(
        args=normalize_json(args),
        kwargs=normalize_json(kwargs),
        backend=task.backend,
        queue_name=task.queue_name,
        priority=int(task.priority),
        run_after=or_missing(task.run_after and task.run_after.isoformat()),
    )


def as_enqueued(task: Any, call: DjangoCall) -> Any:
    run_after = given(call.run_after, None)
    return task.using(
        backend=given(call.backend, None),
        queue_name=given(call.queue_name, None),
        priority=given(call.priority, None),
        run_after=datetime.fromisoformat(run_after) if run_after else None,
    )


def new_result(task: Any, job_id: str, call: DjangoCall, **members: Any) -> Any:
    empty = dict.fromkeys(("enqueued_at", "started_at", "finished_at", "last_attempted_at"))
    ready = {"status": base.TaskResultStatus.READY, "errors": [], "worker_ids": []}
    return base.TaskResult(
        task=task,
        id=job_id,
        args=given(call.args, []),
        kwargs=given(call.kwargs, {}),
        backend=task.backend,
        **(empty | ready | members),
    )


def result_of(task: Any, call: DjangoCall, status: JobStatus[Any]) -> Any:
    errors = [
        base.TaskError(
            exception_class_path=run.error_type or f"{_ERRORS}.JobFailedError",
            traceback=run.traceback or run.error or "",
        )
        for run in status.runs
        if run.outcome == "failed"
    ]
    if status.state == "cancelled":
        path = f"{_ERRORS}.JobCancelledError"
        errors.append(base.TaskError(exception_class_path=path, traceback="It was cancelled."))
    result = new_result(
        task,
        status.id,
        call,
        status=base.TaskResultStatus[_STATUSES.get(status.state, "READY")],
        enqueued_at=django_time(status.enqueued_at),
        started_at=django_time(status.started_at),
        finished_at=django_time(status.finished_at),
        last_attempted_at=django_time(status.runs[-1].started_at if status.runs else None),
        errors=errors,
        worker_ids=worker_ids(status.id, status.attempts),
    )
    object.__setattr__(result, "_return_value", status.result)
    return result


def worker_ids(job_id: str, attempts: int) -> list[str]:
    """Django counts attempts by them. No worker outlives an attempt here."""
    return [f"{job_id}/{attempt + 1}" for attempt in range(attempts)]


def django_time(time: datetime | None) -> Any:
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)
