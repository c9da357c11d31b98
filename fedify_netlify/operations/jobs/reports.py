"""A job's record, and a task's payload, as an operator is shown them."""

from dataclasses import asdict
from typing import Any, cast

from pydantic_core import MISSING

from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.messages import PARENT
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.job_record import HistoryEntry, JobRecord
from fedify_netlify.generated.models.job_reports import (
    JobDetails,
    JobSummary,
    TimelineEntry,
    UnreadEvent,
)
from fedify_netlify.jobs.debouncing import payload_run_by
from fedify_netlify.jobs.history.entries import latest_of_each
from fedify_netlify.jobs.history.results import plain_result
from fedify_netlify.jobs.status import instant, status_of
from fedify_netlify.payloads.as_json import shown_as_json
from fedify_netlify.text.printing import printable_json
from fedify_netlify.text.redaction import redacted

_START_LENGTH = 120
_LONGEST_DECODED = 50_000


def summary_of(queue: str, record: JobRecord) -> JobSummary:
    status = status_of(record)
    members = {name: getattr(status, name, None) for name in JobSummary.model_fields}
    members |= {"queue": queue, "progress": status.progress and asdict(status.progress)}
    members["payload_start"] = payload_start(record.message)
    return JobSummary.model_validate(members | {"waiting_for": list(status.waiting_for)})


def details_of(
    queue: str,
    record: JobRecord,
    history: list[HistoryEntry],
    children: dict[str, int],
    now: int,
    *,
    reveal: bool,
) -> JobDetails:
    status = status_of(record)
    runs = [
        TimelineEntry(
            kind="attempt",
            name=str(run.attempt + 1),
            started_at=run.started_at,
            ended_at=run.ended_at,
            until=None,
            outcome=run.outcome,
            value=None,
            error=run.error,
            traceback=run.traceback,
        )
        for run in status.runs
    ]
    calls = [entry for entry in latest_of_each(history) if entry.kind != "timer"]
    waits = [_entry_of(call, given(record.finished_at, now), reveal) for call in calls]
    unread = [
        UnreadEvent(name=e.name, data=shown(e.data, reveal), sent_at=instant_of(e.sent_at))
        for e in record.events
    ]
    return JobDetails(
        **summary_of(queue, record).model_dump(),
        traceback=status.traceback,
        payload=shown(payload_run_by(record, history), reveal),
        result=shown(record.result, reveal),
        timeline=sorted(
            _with_retries(record, runs, now) + waits, key=lambda entry: entry.started_at
        ),
        unread_events=unread,
        expects=given(record.expects, dict[str, dict[str, Any]]()) if status.waiting_for else {},
        parent=record.message.get(PARENT),
        children=children,
    )


def payload_of(letter: DeadLetter, *, reveal: bool = False) -> Any:
    """A task's payload as JSON, without private keys. None for any other dead letter."""
    message = letter._message
    is_task = isinstance(message, dict) and message.get("type") == "task"
    return shown(message.get("data"), reveal) if is_task else None


def payload_start(message: object) -> str:
    """Enough of a task's payload to tell its runs apart in a list."""
    is_task = isinstance(message, dict) and message.get("type") == "task"
    data = cast(Any, message).get("data") if is_task else None
    if not isinstance(data, str) or len(data) > _LONGEST_DECODED:
        return ""
    value = shown(data, reveal=False)
    text = "" if value is None else printable_json(value, default=str)
    return text if len(text) <= _START_LENGTH else f"{text[: _START_LENGTH - 1]}…"


def shown(data: object, reveal: bool) -> Any:
    """NaN and Infinity are shown by name. What holds itself is shown as it is stored."""
    if data is MISSING:
        return None
    try:
        value = shown_as_json(plain_result(str(data)))
    except (ValueError, RecursionError):
        value = data
    return value if reveal else redacted(value)


def _with_retries(record: JobRecord, runs: list[TimelineEntry], now: int) -> list[TimelineEntry]:
    """A failure raises the count of attempts, and only an operator's retry takes it back."""
    following = [(run.attempt, run.started_at) for run in record.runs[1:]]
    marked = []
    for run, entry, (attempt, time) in zip(
        record.runs,
        runs,
        [*following, (record.failures, given(record.finished_at, now))],
        strict=False,
    ):
        marked.append(entry)
        if run.outcome == "failed" and attempt <= run.attempt:
            at = instant_of(time)
            blank = dict.fromkeys(("until", "value", "error", "traceback"))
            members = {"kind": "retry", "name": "", "outcome": "done", **blank}
            marked.append(
                TimelineEntry.model_validate({**members, "started_at": at, "ended_at": at})
            )
    return marked


def _entry_of(step: HistoryEntry, now: int, reveal: bool) -> TimelineEntry:
    ended = step.ended_at
    if step.kind == "sleep" and ended is MISSING and given(step.until, now) <= now:
        ended = step.until
    has_timed_out = step.kind == "event" and step.value is MISSING
    usual = None if ended is MISSING else "timed-out" if has_timed_out else "done"
    return TimelineEntry(
        kind=cast(Any, step.kind),
        name=step.name,
        started_at=instant_of(step.started_at),
        ended_at=instant(ended),
        until=instant(step.until),
        outcome=given(step.outcome, usual),
        value=None if step.outcome == "failed" else shown(step.value, reveal),
        error=given(step.reason, None),
        traceback=None,
    )
