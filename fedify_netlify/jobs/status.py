"""What users are told about a job."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic_core import MISSING

from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.job_record import JobRecord, StoredRun
from fedify_netlify.jobs import records

R = TypeVar("R")

JobState = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]


@dataclass(frozen=True)
class JobProgress:
    """What `ctx.progress` last said."""

    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class JobRun:
    """One stretch of running, within one invocation. `attempt` starts at 0."""

    attempt: int
    started_at: datetime
    ended_at: datetime | None
    outcome: Literal["done", "failed", "suspended", "cancelled"] | None
    error: str | None
    error_type: str | None
    traceback: str | None = field(repr=False)


@dataclass(frozen=True)
class JobStatus(Generic[R]):
    """A job at one moment. One that waits for a retry is `queued`, with its last error."""

    id: str
    task: str
    state: JobState
    ordering_key: str | None
    attempts: int
    """Those that have begun."""
    steps: int
    """The steps and waits that are recorded."""
    progress: JobProgress | None
    error: str | None
    traceback: str | None = field(repr=False)
    waiting_for: tuple[str, ...]
    """The events that would end its wait."""
    cancelling: bool
    """It has been cancelled, and its code has not yet stopped."""
    enqueued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    due_at: datetime | None
    """When its delay, backoff, sleep or timeout ends."""
    runs: tuple[JobRun, ...] = field(repr=False)
    """The latest 20."""
    result: R | None = field(default=None, repr=False)


def status_of(record: JobRecord, result: Any = None) -> JobStatus[Any]:
    failure = records.last_failure(record) if record.state in ("queued", "failed") else None
    progress = given(record.progress, None)
    return JobStatus(
        id=record.id,
        task=task_of(record),
        state=record.state,
        ordering_key=key_of(record),
        attempts=record.runs[-1].attempt + 1 if record.runs else 0,
        steps=record.step_count,
        progress=JobProgress(
            _plain(progress.done),
            _plain(given(progress.total, None)),
            given(progress.message, None),
        )
        if progress
        else None,
        error=given(failure.error if failure else record.unkept, None),
        traceback=given(failure.traceback, None) if failure else None,
        waiting_for=tuple(given(record.waiting_for, ())),
        cancelling=record.cancelling is True,
        enqueued_at=instant_of(record.enqueued_at),
        started_at=instant(record.started_at),
        finished_at=instant(record.finished_at),
        due_at=instant(record.due_at),
        runs=tuple(map(_run_of, record.runs)),
        result=result,
    )


def task_of(record: JobRecord) -> str:
    return str(record.message.get("taskName"))


def key_of(record: JobRecord) -> str | None:
    key: str | None = record.message.get("orderingKey")
    return key or (None if record.turn is MISSING else record.turn.key)


def instant(time: int | MISSING) -> datetime | None:
    return None if time is MISSING else instant_of(time)


def _plain(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _run_of(run: StoredRun) -> JobRun:
    return JobRun(
        run.attempt,
        instant_of(run.started_at),
        instant(run.ended_at),
        given(run.outcome, None),
        given(run.error, None),
        given(run.error_type, None),
        given(run.traceback, None),
    )
