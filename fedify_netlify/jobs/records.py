"""Pure transitions of a job's record. Times are epoch milliseconds."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.events import Position
from fedify_netlify.core.wire import changed as changed
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.job_record import (
    HistoryEntry,
    JobLease,
    JobRecord,
    JobTurn,
    StoredEvent,
    StoredRun,
)
from fedify_netlify.invocation.outcomes import Failure
from fedify_netlify.invocation.user_code import user_traceback
from fedify_netlify.text.secrets import storable

# A wait this short is waited out in the process: Netlify's scheduler would take a minute.
SHORT_WAIT_MS = 2000
RETRY = "jobRetry"
"""The member of a message that changes with each call of `job.retry()`."""
PLAN_MARK = "children"
"""The subject of the entries with which a job or a chunk begins its children."""
START_MARK = "start of children"
"""The subject of the entry with which a job has sent the children of one plan."""
INDEXED_STATES = ("waiting", "failed", "cancelled")
"""Most jobs never have these, so an index of them costs little."""
CUT_SHORT = "the process was killed, or timed out, while it ran the job"

# A laptop's clock may be well ahead of the function's, and must not take a healthy run for killed.
_CALLERS_SKEW_MS = 60_000
_MAX_RUNS = 20
_MAX_TRACEBACKS = 3
_MAX_TRACEBACK_LENGTH = 4000


def queued(job_id: str, message: Mapping[str, Any], now: int, due: int | None = None) -> JobRecord:
    return JobRecord.model_construct(
        version=1,
        id=job_id,
        message={**message, "id": job_id},
        state="queued",
        enqueued_at=now,
        due_at=or_missing(due),
        event_away=True,
        failures=0,
        runs=[],
        steps=[],
        pages=0,
        step_count=0,
        events=[],
        received=[],
        sleeps=0,
    )


def with_turn(record: JobRecord, position: Position | None) -> JobRecord:
    if position is None or record.turn is not MISSING or has_ended(record):
        return record
    return changed(record, turn=JobTurn.model_construct(**position._asdict()))


def without_turn(record: JobRecord, position: Position) -> JobRecord:
    return changed(record, turn=MISSING) if position_of(record) == position else record


def without_own_event(record: JobRecord) -> JobRecord:
    """One that ran from a parked copy or in a chunk has counted on an event that may not come."""
    sleepers = given(record.sleepers, dict[str, int]())
    if not (record.event_away or "0" in sleepers):
        return record
    others = {name: at for name, at in sleepers.items() if name != "0"}
    return changed(record, sleepers=others or MISSING, event_away=False)


def indexed(record: JobRecord) -> tuple[JobRecord, str | None]:
    """With the state that the index lists it under. One that has waited stays until it ends."""
    before = given(record.indexed, None)
    kept = before if before == "waiting" and not has_ended(record) else None
    state = record.state if record.state in INDEXED_STATES else kept
    return record if state == before else changed(record, indexed=or_missing(state)), state


def position_of(record: JobRecord) -> Position | None:
    return None if record.turn is MISSING else Position(record.turn.key, record.turn.sequence)


def has_ended(record: JobRecord) -> bool:
    return record.state in ("done", "failed", "cancelled")


def lacks_letter(record: JobRecord) -> bool:
    """It failed in its chunk. The event that it is then given becomes its dead letter."""
    return record.state == "failed" and record.letter == ""


def may_have_children(record: JobRecord) -> bool:
    """A page could tell only if it were read."""
    return bool(record.pages) or any(entry.subject == PLAN_MARK for entry in record.steps)


def may_have_family(record: JobRecord) -> bool:
    return bool(given(record.watchers, ())) or may_have_children(record)


def is_of(record: JobRecord, message: Mapping[str, Any]) -> bool:
    return all(record.message.get(name) == message.get(name) for name in ("taskName", "data"))


def live_lease(record: JobRecord, now: int) -> JobLease | None:
    lease = given(record.lease, None)
    return lease if lease and lease.expires_at > now else None


def is_held(record: JobRecord, token: str) -> bool:
    return record.lease is not MISSING and record.lease.token == token


def has_awaited_event(record: JobRecord) -> bool:
    return any(event.name in given(record.waiting_for, ()) for event in record.events)


def is_due(record: JobRecord, now: int) -> bool:
    is_time = record.due_at is not MISSING and record.due_at - now <= SHORT_WAIT_MS
    return is_time or has_awaited_event(record)


def start(record: JobRecord, lease: JobLease, now: int) -> JobRecord:
    run = StoredRun.model_construct(attempt=record.failures, started_at=now)
    return changed(
        record,
        state="running",
        lease=lease,
        started_at=given(record.started_at, now),
        due_at=MISSING,
        waiting_for=MISSING,
        expects=MISSING,
        runs=[*record.runs, run][-_MAX_RUNS:],
    )


def put_back(record: JobRecord, token: str) -> JobRecord:
    """For a run that a limit or its store turned away before its code had started."""
    if not is_held(record, token):
        return record
    started_at = record.started_at if record.runs[:-1] else MISSING
    return changed(
        record, state="queued", lease=MISSING, started_at=started_at, runs=record.runs[:-1]
    )


def revive(record: JobRecord) -> JobRecord:
    """For a dead letter that is retried. It keeps its steps, and gets its attempts again."""
    ended = dict.fromkeys(
        ("finished_at", "kept_until", "failed_in", "letter", "turn", "forgiven"), MISSING
    )
    return changed(record, state="queued", failures=0, **ended)


def suspend(record: JobRecord, now: int, due: int | None, names: Collection[str]) -> JobRecord:
    return changed(
        _close_run(record, now, outcome="suspended"),
        state="waiting",
        due_at=or_missing(due),
        waiting_for=or_missing(sorted(names) or None),
    )


def use_attempt(record: JobRecord, now: int, failure: Failure) -> JobRecord:
    details: dict[str, str] = {"error": storable(failure.reason)}
    if error := failure.error:
        traceback = storable(user_traceback(error, record.message))
        details["traceback"] = traceback[-_MAX_TRACEBACK_LENGTH:]
        details["error_type"] = f"{type(error).__module__}.{type(error).__qualname__}"
    if record.lease is MISSING:
        run = StoredRun.model_construct(attempt=record.failures, started_at=now)
        record = changed(record, runs=[*record.runs, run][-_MAX_RUNS:])
    record = _close_run(record, now, outcome="failed", **details)
    traced = [run for run in record.runs if run.traceback is not MISSING][:-_MAX_TRACEBACKS]
    runs = [r.model_copy(update={"traceback": MISSING}) if r in traced else r for r in record.runs]
    return changed(record, state="queued", failures=record.failures + 1, runs=runs)


def end(record: JobRecord, state: str, now: int, keep_ms: int, **members: Any) -> JobRecord:
    if record.lease is not MISSING:
        record = _close_run(record, now, outcome=state)
    over = dict.fromkeys(("due_at", "waiting_for", "expects", "cancelling", "sleepers"), MISSING)
    return changed(
        record, state=state, finished_at=now, kept_until=now + keep_ms, **over, **members
    )


def cancel(record: JobRecord, now: int, keep_ms: int) -> JobRecord:
    """One that runs keeps its turn until it has stopped."""
    if has_ended(record):
        return record
    if not live_lease(record, now - _CALLERS_SKEW_MS):
        return end(record, "cancelled", now, keep_ms)
    return record if record.cancelling is True else changed(record, cancelling=True)


def cut_short(record: JobRecord, keep_ms: int) -> JobRecord:
    """For a record whose lease has expired."""
    assert record.lease is not MISSING
    lease = record.lease
    if record.cancelling is True:
        return end(record, "cancelled", lease.expires_at, keep_ms)
    record = use_attempt(record, lease.expires_at, Failure(CUT_SHORT))
    if not lease.last:
        return record
    record = record if lease.event is not MISSING else changed(record, event_away=False)
    return end(record, "failed", lease.expires_at, keep_ms, failed_in=given(lease.event, 0))


def with_kill_noted(record: JobRecord, now: int, keep_ms: int) -> JobRecord:
    was_killed = record.lease is not MISSING and not live_lease(record, now - _CALLERS_SKEW_MS)
    return cut_short(record, keep_ms) if was_killed else record


def as_seen(record: JobRecord, now: int, keep_ms: int) -> JobRecord | None:
    """What users are told, also of a kill that nothing has recorded."""
    record = with_kill_noted(record, now, keep_ms)
    return None if given(record.kept_until, now + 1) <= now else record


def last_failure(record: JobRecord) -> StoredRun | None:
    return next((run for run in reversed(record.runs) if run.outcome == "failed"), None)


def with_entries(
    record: JobRecord, entries: list[HistoryEntry], taken: StoredEvent | None = None
) -> JobRecord:
    """`taken` leaves the mailbox. Entries that are there already are not added twice."""
    if (last := record.steps[-1:]) and _is_same(last[0], entries[-1]):
        return record
    events = list(record.events)
    if taken:
        events.remove(taken)
    return changed(record, steps=[*record.steps, *entries], events=events)


def attempts_used(record: JobRecord) -> int:
    """Since a step last returned."""
    return record.failures - given(record.forgiven, 0)


def _is_same(left: HistoryEntry, right: HistoryEntry) -> bool:
    return left.number == right.number and left.to_wire() == right.to_wire()


def _close_run(record: JobRecord, now: int, **members: str) -> JobRecord:
    last = record.runs[-1].model_copy(update={"ended_at": now, **members})
    return changed(record, lease=MISSING, runs=[*record.runs[:-1], last])
