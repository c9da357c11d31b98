"""Runs one step's function, and turns its end into an entry and back."""

import os
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import MISSING

from fedify_netlify.concurrency.awaiting import awaits_checked
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.exits import end_if_forked
from fedify_netlify.invocation.user_code import call_user, signature_of
from fedify_netlify.jobs.history import changes, results
from fedify_netlify.jobs.history.calls import StepCall
from fedify_netlify.jobs.history.failures import hide_credentials, read_failure, store_failure
from fedify_netlify.jobs.store import Jobs
from fedify_netlify.payloads.codec import Codec
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.text.secrets import describe_error, storable

open_step: ContextVar[StepCall | None] = ContextVar("open_step", default=None)


class StepEnd(NamedTuple):
    members: dict[str, Any]
    """Of its entry."""
    error: Exception | None = None


async def perform(call: StepCall, jobs: Jobs) -> StepEnd:
    open_step.set(call)
    before, process_id = changes.snapshot(call.reach), os.getpid()
    work = partial(call.function, *call.args, **call.kwargs)
    try:
        with awaits_checked():
            value = await call_user(work, executor=call.executor)
    except Exception as error:
        end_if_forked(process_id, error)
        hide_credentials(error)
        failed = {"outcome": "failed", "reason": describe_error(error, None)}
        changed = or_missing(changes.since(before, jobs))
        return StepEnd({**failed, "value": store_failure(error), "changes": changed}, error)
    end_if_forked(process_id)
    try:
        data = results.store_result(value, _annotation(call)(), jobs)
        return StepEnd({"value": data, "changes": or_missing(changes.since(before, jobs))})
    except Exception as error:
        # Whatever went wrong, the step has had its effect, and must be recorded.
        return StepEnd({"outcome": "unkept", "reason": storable(str(error))[:400]})


def answer_from(
    entry: HistoryEntry, call: StepCall, jobs: Jobs, code: str
) -> tuple[Any, BaseException | None]:
    """Even the first run reads a value from its entry, so that every run sees the same."""
    if entry.changes is not MISSING and not call.is_live:
        try:
            changes.apply(entry.changes, call.reach, jobs)
        except TaskDataError as lost:
            raise DoNotRetry(f"The step {call.name!r} cannot be replayed. {lost}") from None
    if entry.outcome == "failed":
        error = read_failure(given(entry.value, ""))
        error.add_note(f"The step {call.name!r} raised this in an earlier run.")
        return None, error
    if entry.outcome == "unkept":
        if _returns_nothing(call):
            return None, None
        raise DoNotRetry(
            f"The result of the step {call.name!r} cannot be kept. {entry.reason} The step has "
            "run. To go on without its result, annotate its function `-> None` and retry the job. "
            "To run it again, name it in the retry."
        )
    try:
        if entry.place is MISSING and (codec := _annotation(call)()):
            # 0.2.0 left a value's type to the annotation.
            return codec.decode(given(entry.value, "")), None
        data, is_current = given(entry.value, ""), entry.code == code
        return results.read_result(data, _annotation(call), jobs, is_current=is_current), None
    except TaskDataError as error:
        raise DoNotRetry(
            f"The step {call.name!r} has a result that cannot be read. {error}"
        ) from None


def _annotation(call: StepCall) -> results.Annotation:
    return partial(Codec.for_result, f"step {call.name!r}", call.function)


def _returns_nothing(call: StepCall) -> bool:
    try:
        return signature_of(call.function).return_annotation in (None, "None")
    except ValueError:
        return False
