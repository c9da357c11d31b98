"""Pure transitions of a job's record when one of its events arrives. README.md says why."""

from dataclasses import dataclass
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.messages import PARENT, wake_up_of
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.job_ids import time_in
from fedify_netlify.generated.models.job_record import JobLease, JobRecord
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Failure
from fedify_netlify.jobs import records
from fedify_netlify.throttling.limits import has_ticket

_MOST_SLEEPERS = 8
# Each sleep adds 82 bytes to an event, so after this many a fresh one takes its place.
_MOST_SLEEPS = 100
_MINUTE_MS = 60_000
_HOUR_MS = 60 * _MINUTE_MS
_WEEK_MS = 168 * _HOUR_MS


@dataclass(frozen=True, repr=False)
class Arrival:
    """One event of a job, and what its queue allows."""

    job_id: str
    attempt: Attempt
    keep_ms: int
    longest_delay: timedelta
    is_swept: bool

    @property
    def name(self) -> int:
        """0 for the event that the job was enqueued as."""
        return wake_up_of(self.attempt.message)

    def first_record(self, now: int) -> JobRecord | None:
        """None for a job that has ended so long ago that its record is gone: a wake-up's, and a
        child's, which gets its record before its event."""
        if self.name or (PARENT in self.attempt.message and not self.attempt.inline):
            return None
        record = records.queued(self.job_id, self.attempt.message, time_in(self.job_id) or now)
        # Its event may have failed before its queue kept jobs.
        return records.changed(record, failures=self.attempt.number)

    def is_superseded(self, record: JobRecord) -> bool:
        """Whether `job.retry()` has since given the job a new event of its own."""
        return record.message.get(records.RETRY) != self.attempt.message.get(records.RETRY)

    def is_dead_letter(self, record: JobRecord) -> bool:
        return record.state == "failed" and record.failed_in == self.name

    def is_ready(self, record: JobRecord, now: int) -> bool:
        """For a record that `arrive` has given: whether this event is to run the job."""
        if records.has_ended(record) or record.lease is not MISSING:
            return False
        # An event that has failed comes back when its backoff ends, by the platform's clock.
        backs_off = record.failures and self.attempt.event.attempt == 0
        is_waiting = record.state == "waiting" or (backs_off and record.due_at is not MISSING)
        return not is_waiting or records.is_due(record, now)

    def arrive(self, record: JobRecord, now: int) -> JobRecord:
        if records.live_lease(record, now):
            return record
        if self.attempt.replaces_copy:
            record = records.without_own_event(record)
        if record.lease is not MISSING:
            record = records.cut_short(record, self.keep_ms)
            if not records.has_ended(record) and self._is_spent(record):
                return self.give_up(record, now)
        # If the event that has its turn just ended, the key would take it for a success, and the
        # event that was to be its dead letter for a duplicate.
        has_its_turn = record.state == "failed" and self.attempt.position is not None
        if records.lacks_letter(record) or (has_its_turn and not self.is_dead_letter(record)):
            record = records.changed(record, failed_in=self.name, letter=self._letter)
        elif self.is_dead_letter(record) and self._is_retried(record):
            record = records.revive(record)
        if records.has_ended(record):
            return self.seen_ended(record)
        record = records.with_turn(record, self.attempt.position)
        return record if self.is_ready(record, now) else self.wait(record, now)

    def start(self, record: JobRecord, token: str, expires_at: int, now: int) -> JobRecord:
        lease = JobLease.model_construct(
            token=token,
            expires_at=expires_at,
            last=self.attempt.policy.is_last(self.attempt.event.attempt),
            event=or_missing(self.name or None),
        )
        record = records.changed(record, sleepers=self._other_sleepers(record, now) or MISSING)
        return records.start(record if self.name else _away(record, True), lease, now)

    def fail(self, record: JobRecord, failure: Failure, now: int) -> JobRecord:
        record = records.use_attempt(record, now, failure)
        if failure.permanent or self._is_spent(record):
            return self.give_up(record, now)
        wait = self.attempt.policy.wait_after(
            records.attempts_used(record) - 1, failure.retry_after
        )
        return records.changed(record, due_at=now + milliseconds(wait))

    def give_up(self, record: JobRecord, now: int) -> JobRecord:
        """Makes this event the job's dead letter."""
        return self.end(record, "failed", now, failed_in=self.name, letter=self._letter)

    def end(self, record: JobRecord, state: str, now: int, **members: object) -> JobRecord:
        return self.seen_ended(records.end(record, state, now, self.keep_ms, **members))

    def seen_ended(self, record: JobRecord) -> JobRecord:
        """An event that has the job's turn frees it by its verdict."""
        if record.turn is not MISSING and records.position_of(record) == self.attempt.position:
            record = records.changed(record, turn=MISSING)
        return record if self.name else _away(record, False)

    def wait(self, record: JobRecord, now: int) -> JobRecord:
        """This event sleeps until the job's next time, unless another will be there by then."""
        sleepers, at, sleeps = self._other_sleepers(record, now), self.next_time(record, now), 0
        if at and at > now and not any(time <= at for time in sleepers.values()):
            sleeps = 1
            if (record.sleeps + 1) % _MOST_SLEEPS:
                sleepers = dict(
                    sorted(sleepers.items(), key=lambda each: each[1])[: _MOST_SLEEPERS - 1]
                )
                sleepers[str(self.name)] = at
        record = records.changed(
            record, sleepers=sleepers or MISSING, sleeps=record.sleeps + sleeps
        )
        return record if self.name else _away(record, "0" in sleepers)

    def next_time(self, record: JobRecord, now: int) -> int | None:
        """When an event must next come. None if only `job.send` can end the wait."""
        # Without a sweep, nothing would send a lost wake-up again. So the job comes back by itself
        # too, ever more rarely.
        if records.is_due(record, now):
            age = now - given(record.started_at, now)
            return now if self.is_swept else now + min(max(age // 4, _MINUTE_MS), 15 * _MINUTE_MS)
        times = [] if record.due_at is MISSING else [record.due_at]
        if record.waiting_for is not MISSING and not self.is_swept:
            waited = now - given(record.runs[-1].ended_at, now)
            times.append(now + min(max(waited, _HOUR_MS), _WEEK_MS))
        return min(*times, now + milliseconds(self.longest_delay)) if times else None

    def sleeps_until(self, record: JobRecord) -> int | None:
        return given(record.sleepers, dict[str, int]()).get(str(self.name))

    def needs_new_event(self, record: JobRecord, now: int) -> int | None:
        """After `wait`: the time for which this event has to send another."""
        if records.is_due(record, now):
            return now
        at, sleepers = self.next_time(record, now), given(record.sleepers, dict[str, int]())
        is_covered = at and any(now < time <= at for time in sleepers.values())
        return None if is_covered else at

    def is_needed(self, record: JobRecord, now: int) -> bool:
        """False for a wake-up or a timeout that the job has gone on without."""
        is_waiting = record.state == "waiting" and not records.is_due(record, now)
        return not is_waiting or bool(
            self.sleeps_until(record) or self.needs_new_event(record, now)
        )

    @property
    def _letter(self) -> str:
        return "" if self.attempt.inline else self.attempt.event.event_id

    def _is_retried(self, failed: JobRecord) -> bool:
        """The platform counts afresh for a dead letter that is retried. So it does for each event
        that a limit sends, which is a retry only if it is that very letter."""
        event = self.attempt.event
        is_another = given(failed.letter, event.event_id) != event.event_id
        return event.attempt == 0 and not (has_ticket(event.event_data) and is_another)

    def _is_spent(self, record: JobRecord) -> bool:
        return records.attempts_used(record) > self.attempt.retries

    def _other_sleepers(self, record: JobRecord, now: int) -> dict[str, int]:
        sleepers = given(record.sleepers, dict[str, int]())
        return {name: at for name, at in sleepers.items() if at > now and name != str(self.name)}


def _away(record: JobRecord, is_away: bool) -> JobRecord:
    return record if record.event_away == is_away else records.changed(record, event_away=is_away)
