"""Runs a Django task for the consumer, with Django's signals and context."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from fedify_netlify.core.wire import explain
from fedify_netlify.django.framework import base, normalize_json, signals
from fedify_netlify.django.results import (
    as_enqueued,
    django_time,
    new_result,
    result_of,
    task_at,
    worker_ids,
)
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.federation import Context
from fedify_netlify.generated.models.django_call import DjangoCall
from fedify_netlify.invocation.attempts import current_attempt
from fedify_netlify.invocation.outcomes import Failure, outcome_of
from fedify_netlify.invocation.user_code import call_user


def function_for(name: str) -> Callable[..., Any] | None:
    """A function of `(ctx, payload)`, if the name is the module path of a Django task."""
    if (task := task_at(name)) is None:
        return None

    async def run(ctx: Context, payload: Any) -> Any:
        try:
            call = DjangoCall.from_wire({} if payload is None else payload)
        except ValidationError as error:
            raise DoNotRetry(f"This is no call of a Django task: {explain(error)}.") from None
        return await _run(ctx, await _running(ctx, as_enqueued(task, call), call))

    return run


async def _running(ctx: Context, task: Any, call: DjangoCall) -> Any:
    if ctx._job:
        return result_of(task, call, await ctx.federation.job(ctx.message_id).status())
    now = django_time(ctx.now())
    return new_result(
        task,
        ctx.message_id,
        call,
        status=base.TaskResultStatus.RUNNING,
        started_at=now,
        last_attempted_at=now,
        worker_ids=worker_ids(ctx.message_id, ctx.attempt + 1),
    )


async def _run(ctx: Context, result: Any) -> Any:
    """Receivers run on threads, like a plain task, since they may use the database."""
    task, sender = result.task, type(result.task.get_backend())

    def finish(status: str) -> None:
        object.__setattr__(result, "status", base.TaskResultStatus[status])
        object.__setattr__(result, "finished_at", django_time(ctx.now()))
        signals.task_finished.send(sender, task_result=result)

    def fail(error: Exception) -> None:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        text = "".join(traceback.format_exception(error))
        result.errors.append(base.TaskError(exception_class_path=path, traceback=text))
        try:
            raise error
        except Exception:
            # Django's own receiver logs the exception that is being handled.
            finish("FAILED")

    await call_user(partial(signals.task_started.send, sender, task_result=result))
    first = [base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = await call_user(partial(task.func, *first, *result.args, **result.kwargs))
        object.__setattr__(result, "_return_value", _as_json(value))
    except Exception as error:
        attempt, outcome = current_attempt.get(), outcome_of(error, None)
        if isinstance(outcome, Failure) and (attempt is None or attempt.is_fatal(outcome)):
            await call_user(fail, error)
        raise
    await call_user(finish, "SUCCESSFUL")
    return result.return_value


def _as_json(value: Any) -> Any:
    try:
        return normalize_json(value)
    except (TypeError, ValueError) as error:
        # The task has done its work, and a retry would only repeat that.
        raise DoNotRetry(f"A Django task must return JSON: {error}") from error
