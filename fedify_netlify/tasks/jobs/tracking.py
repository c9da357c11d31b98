"""What one event does about its job: run it, wait with it, or end."""

import hashlib
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TypeVar

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.secrets import describe_error
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import JobLease, JobRecord, JobTurn
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension
from fedify_netlify.tasks.jobs import records, waking
from fedify_netlify.tasks.jobs.run import Run, lease_expiry
from fedify_netlify.tasks.jobs.store import Jobs, is_storable_id
from fedify_netlify.throttling.limits import ONLY_WATCHES

logger = get_logger()

T = TypeVar("T")
Tell = Callable[[str, Failure], Awaitable[None]]
"""Is called with a job's id and its final failure."""

_LOST_ITS_TURN = "its ordering key went on without it: its event was skipped, or is a dead letter"
_LOOKS_AT_A_BUSY_TURN = 8
# An outcome that is not recorded runs again, so a short outage of the store is outlasted.
_TRIES_WHILE_RUNNING = 8
# A wake-up must find a lease expired, even by a clock that is behind.
_SKEW_MS = 30_000


class Tracker:
    def __init__(self, jobs: Jobs, attempt: Attempt, tell: Tell | None = None) -> None:
        self._jobs = jobs
        self._attempt = attempt
        self._tell = tell
        self._now = jobs.runtime.now_ms
        self._position = jobs.queue._position_of(attempt.event.event_data)
        self._entry = jobs.entry(self._job_id())
        self._wake_time = waking.wake_time(attempt.message)
        self._is_own = not self._wake_time
        # One that has been retried may have been killed before it did what it had noted.
        self._is_fresh = attempt.event.attempt == 0
        self._token = uuid.uuid4().hex[:16]
        self._is_watched = False
        self._alarm: int | None = None
        """When the wake-up that this event has to send is due."""

    async def track(self, execute: Callable[[Run], Awaitable[Outcome]]) -> Outcome:
        return await self._unless_store_fails(self._track(execute))

    async def review_death(self, reason: str) -> Outcome | None:
        """Fails the job, unless it has ended. None if the event is its dead letter."""
        return await self._unless_store_fails(self._review_death(reason))

    async def review_wait(self) -> Result | None:
        """A job that a limit holds has its key's turn, so a cancel must know which that is."""

        def note(record: JobRecord) -> JobRecord:
            if record.state == "cancelled":
                return self._without_own_event(record)
            if record.state == "queued" and record.turn is MISSING:
                return records.changed(record, turn=self._turn())
            return record

        found = await self._entry.read()
        if found is None or not records.is_of(found, self._attempt.message):
            return None
        record = await self._entry.change(note)
        return Result() if record and record.state == "cancelled" else None

    def _is_superseded(self, record: JobRecord) -> bool:
        """Whether `job.retry()` has since given the job a new event of its own."""
        return record.message.get(records.RETRY) != self._attempt.message.get(records.RETRY)

    def _turn(self) -> JobTurn | MISSING:
        key, sequence = self._position or (None, None)
        return JobTurn.model_construct(key=key, sequence=sequence) if key else MISSING

    async def _unless_store_fails(self, work: Awaitable[T]) -> T | Suspension:
        try:
            return await work
        except FedifyNetlifyError as error:
            # The task is not at fault, so it keeps its attempts.
            reason = describe_error(error, self._attempt.message)
            logger.error("Job %s waits, as its store failed: %s", self._entry.id, reason)
            return Suspension(reason)

    async def _review_death(self, reason: str) -> Result | None:
        record = await self._entry.read()
        if record is None or not records.is_of(record, self._attempt.message):
            return Result() if record is None and not self._is_own else None
        if self._is_superseded(record):
            return Result()
        record = await self._fail_from_outside(reason, self._wake_time)
        return None if record and record.failed_in == self._wake_time else Result()

    async def _track(self, execute: Callable[[Run], Awaitable[Outcome]]) -> Outcome:
        entry = self._entry
        found = await entry.read()
        if found and not records.is_of(found, self._attempt.message):
            reason = f"another job has the id {entry.id}: give each message an id of its own"
            return Failure(reason, permanent=True)
        if found and self._is_superseded(found):
            return Result()
        if found and not self._is_own and records.was_killed_for_good(found, self._now()):
            return await self._bury(found)
        if self._attempt.message.get(ONLY_WATCHES):
            return self._watch_on(found)
        if outcome := await self._check_turn():
            return outcome
        record = await entry.change_or_create(self._arrive)
        if record is None or not records.is_held(record, self._token):
            return await self._leave(record, None)
        entry.tries = _TRIES_WHILE_RUNNING
        if found and records.has_ended(found):
            await entry.renew_pages()
        watch = partial(self._watch_for_a_kill, record)
        if self._tell or record.pages:
            await watch()
        run = Run(entry, self._token, self._attempt.deadline, await entry.history(), watch)
        async with run.watched():
            outcome = await execute(run)
        record = await entry.change(lambda record: self._close(record, run, outcome))
        if record and record.state == "waiting" and records.is_due(record, self._now()):
            await self._try_to_wake(record, None)
        return await self._leave(record, outcome)

    async def _watch_for_a_kill(self, running: JobRecord) -> None:
        """No event comes back after the last attempt, to call the hook and let the pages expire."""
        attempt, lease = self._attempt, given(running.lease, None)
        is_last = attempt.policy.is_last(attempt.event.attempt - attempt.carried)
        if lease and lease.last and is_last and not self._is_watched:
            at = lease.expires_at + _SKEW_MS
            self._is_watched = await self._try_to_wake(running, at, only_watches=True)

    def _watch_on(self, found: JobRecord | None) -> Outcome:
        """A run renews its lease for as long as its code goes on."""
        if found is None or found.lease is MISSING or not found.lease.last:
            return Result()
        left = timedelta(milliseconds=found.lease.expires_at + _SKEW_MS - self._now())
        return Suspension("it watches its job's last attempt", left)

    async def _bury(self, found: JobRecord) -> Result:
        """The job's own event is its dead letter."""

        def end(record: JobRecord) -> JobRecord:
            if not records.was_killed_for_good(record, self._now()):
                return record
            return records.changed(records.cut_short(record, self._jobs.keep_ms), event_away=False)

        if self._tell and found.cancelling is not True:
            await self._tell(found.id, Failure(records.CUT_SHORT, permanent=True))
        await self._entry.change(end)
        await self._entry.tidy()
        return Result()

    async def _check_turn(self) -> Outcome | None:
        """A wake-up runs outside the ordering protocol, so only while its job's turn lasts.

        A turn that is due and unclaimed cannot end within one invocation's time.
        """
        for looks in range(1, _LOOKS_AT_A_BUSY_TURN):
            record = self._entry.record
            if self._is_own or record is None or record.turn is MISSING:
                return None
            if records.has_ended(record):
                return None
            if records.live_lease(record, self._now()):
                return self._busy()
            turn = await self._jobs.queue._turn_of(record.turn.key, record.turn.sequence)
            if turn == "due":
                return None
            if turn == "over":
                await self._fail_from_outside(_LOST_ITS_TURN, 0)
                return Result()
            await self._jobs.runtime.back_off(looks, first=0.05, longest=1)
            await self._entry.read()
        return Suspension("its job's own event has not yet let go of its turn")

    def _busy(self) -> Outcome:
        """Whoever runs the job sees to its next wait, unless that was this event, now killed."""
        return Result() if self._is_fresh else Suspension("another invocation is running its job")

    def _arrive(self, record: JobRecord | None) -> JobRecord | None:
        now, self._alarm = self._now(), None
        if record is None and self._is_own:
            record = records.queued(self._entry.id, self._attempt.message, now)
            # Its event may have failed before its queue kept jobs.
            record = records.changed(record, failures=self._attempt.event.attempt)
        if record is None or records.is_held(record, self._token):
            return record
        if given(record.failed_in, None) == self._wake_time and self._is_retried(record):
            record = records.revive(record)
        if records.has_ended(record):
            return self._without_own_event(record)
        if self._wake_time in record.alarms:
            alarms = [alarm for alarm in record.alarms if alarm != self._wake_time]
            record = records.changed(record, alarms=alarms)
        if records.live_lease(record, now):
            return self._set_alarm(record, now) if self._is_own else record
        if record.lease is not MISSING and record.lease.last and self._is_own and self._is_fresh:
            # The kill made it a dead letter, which has now been retried.
            record = records.revive(records.use_attempt(record, now, Failure(records.CUT_SHORT)))
        elif record.lease is not MISSING:
            record = self._fail(record, Failure(records.CUT_SHORT), now, is_last=False)
            if records.has_ended(record):
                return record
        elif record.state == "waiting" and not records.is_due(record, now):
            return self._set_alarm(record, now)
        elif record.state == "queued" and not self._is_own and self._is_fresh and record.failures:
            # The event that failed brings it back, after the backoff.
            return record
        if self._is_own:
            record = records.changed(record, turn=self._turn(), own_alarm=MISSING, event_away=True)
        lease = JobLease.model_construct(
            token=self._token,
            expires_at=lease_expiry(now, self._attempt.deadline),
            last=self._is_own and self._attempt.event.attempt >= self._attempt.retries,
        )
        return records.start(record, lease, now)

    def _is_retried(self, failed: JobRecord) -> bool:
        """Whether this is its dead letter, whose event counts its attempts afresh."""
        return self._attempt.event.attempt == self._attempt.carried < failed.failures

    def _close(self, record: JobRecord, run: Run, outcome: Outcome) -> JobRecord:
        now, self._alarm = self._now(), None
        if not records.is_held(record, self._token):
            return record
        record = run.closed(record)
        if record.cancelling is True:
            return self._end(record, "cancelled", now)
        if isinstance(outcome, Suspension):
            due = now + milliseconds(outcome.delay or timedelta(0))
            # It takes the scheduler's way however short, or it could spin.
            record = records.suspend(record, now, max(due, now + 2 * records.SHORT_WAIT_MS), ())
        elif isinstance(outcome, Result) and run.is_halted:
            record = records.suspend(record, now, run.due_at, run.waiting_for)
        elif isinstance(outcome, Result):
            result, unkept = or_missing(outcome.value), or_missing(run.unkept)
            return self._end(record, "done", now, result=result, unkept=unkept)
        elif outcome.timed_out and run.has_advanced and run.seconds_left() <= 0.05:
            record = records.suspend(record, now, now, ())
        else:
            return self._fail(record, outcome, now, is_last=outcome.permanent)
        return self._set_alarm(record, now)

    def _fail(self, record: JobRecord, failure: Failure, now: int, *, is_last: bool) -> JobRecord:
        if record.cancelling is True:
            return self._end(record, "cancelled", now)
        record = records.use_attempt(record, now, failure)
        used = records.attempts_used(record)
        if is_last or used > self._attempt.retries:
            return self._end(record, "failed", now, failed_in=self._wake_time)
        wait = self._attempt.policy.wait_after(used - 1, failure.retry_after)
        return records.changed(record, due_at=now + milliseconds(wait))

    def _end(self, record: JobRecord, state: str, now: int, **members: object) -> JobRecord:
        record = records.end(record, state, now, self._jobs.keep_ms, **members)
        return self._without_own_event(record)

    def _without_own_event(self, record: JobRecord) -> JobRecord:
        """Its verdict frees the key."""
        if self._is_own and (record.event_away or record.turn is not MISSING):
            return records.changed(record, event_away=False, turn=MISSING)
        return record

    def _set_alarm(self, record: JobRecord, now: int) -> JobRecord:
        look = waking.next_look(self._jobs, record, now)
        if self._is_own:
            own, sleeps = look, record.sleeps + 1
            if sleeps > waking.MOST_SLEEPS:
                longest = milliseconds(self._jobs.queue._longest_delay)
                own = max(look, now + min(now - record.enqueued_at, longest))
            record = records.changed(record, own_alarm=own, sleeps=sleeps)
            if own == look:
                return record
        if self._is_fresh and waking.has_alarm(record, now, look):
            return record
        self._alarm = look
        return waking.with_alarm(record, now, look)

    async def _leave(self, record: JobRecord | None, ran: Outcome | None) -> Outcome:
        """This event's outcome follows from the record, whoever wrote that."""
        if record is None:
            return Result()
        if records.has_ended(record):
            return await self._leave_ended(record, ran)
        if record.state == "queued" and isinstance(ran, Failure):
            attempt, counted = records.attempts_used(record) - 1, self._attempt.event.attempt
            if attempt == counted:
                return ran
            wait = self._attempt.policy.wait_after(attempt, ran.retry_after)
            if attempt < counted:
                # Progress has given the job attempts back, which the platform would not.
                return Suspension(ran.reason, wait)
            # Other events have used attempts, so the platform's own backoff would be too short.
            return replace(ran, retry_after=wait)
        now = self._now()
        until = given(record.own_alarm, now) if self._is_own else None
        if self._alarm and not await self._try_to_wake(record, self._alarm):
            until = self._alarm
        if until is None:
            return self._busy() if record.state == "running" else Result()
        delay = timedelta(milliseconds=until - now) if until > now else None
        return Suspension(waking.describe_wait(record, now), delay)

    async def _leave_ended(self, record: JobRecord, ran: Outcome | None) -> Outcome:
        if given(record.failed_in, None) != self._wake_time:
            await self._entry.tidy()
            return Result()
        last = records.last_failure(record)
        failure = (
            ran if isinstance(ran, Failure) else Failure(given(last.error, "") if last else "")
        )
        if self._tell:
            await self._tell(record.id, failure)
        try:
            await self._entry.tidy()
        except FedifyNetlifyError as error:
            # To sleep and come back would look like a retry of the dead letter.
            logger.error("Job %s frees its key when its own event returns: %s", record.id, error)
        return replace(failure, permanent=True)

    async def _fail_from_outside(self, reason: str, failed_in: int) -> JobRecord | None:
        was_open = False

        def fail(record: JobRecord) -> JobRecord:
            nonlocal was_open
            now, was_open = self._now(), not records.has_ended(record)
            if not was_open:
                return self._without_own_event(record)
            failed = records.use_attempt(record, now, Failure(reason))
            return self._end(failed, "failed", now, failed_in=failed_in)

        record = await self._entry.change(fail)
        if was_open and self._tell:
            await self._tell(self._entry.id, Failure(reason, permanent=True))
        await self._entry.tidy()
        return record

    async def _try_to_wake(
        self, record: JobRecord, at: int | None, *, only_watches: bool = False
    ) -> bool:
        try:
            await waking.send_wake_up(self._jobs, record, at, only_watches=only_watches)
        except (FedifyNetlifyError, ValueError) as error:
            logger.warning("Job %s is left to a sleeping event: %s", record.id, error)
            return False
        return True

    def _job_id(self) -> str:
        """A lean producer may give a message no id, and a hand-over changes its event's."""
        given_id = str(self._attempt.message.get("id") or "")
        if is_storable_id(given_id):
            return given_id
        message, event = self._attempt.message, self._attempt.event
        facts = (self._position, message.get("started"), message.get("data"))
        source = given_id or (facts if self._position else event.event_id)
        return hashlib.sha256(ascii(source).encode()).hexdigest()[:32]
