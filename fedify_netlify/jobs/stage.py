"""The pipeline's stage for a job: what one event does about it. It runs it, waits, or ends."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TypeVar

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import WaitKind
from fedify_netlify.core.messages import TOLD
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.lease import Lease
from fedify_netlify.durable.waiting import ON_ITS_WAY_MS
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.invocation.attempts import Attempt, Next, Stage
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension
from fedify_netlify.jobs import records, waking
from fedify_netlify.jobs.arrival import Arrival
from fedify_netlify.jobs.run import Run
from fedify_netlify.jobs.store import JobEntry, Jobs, is_storable_id
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import describe_error

logger = get_logger()

T = TypeVar("T")
Tell = Callable[[str, Failure], Awaitable[None]]
"""Is called with a job's id and its final failure."""

# An event must find a lease expired, even by a clock that is behind.
_SKEW_MS = 30_000


class JobStage(Stage):
    def __init__(self, jobs: Jobs, attempt: Attempt, timeout: float, tell: Tell | None) -> None:
        self._jobs, self._timeout, self._tell = jobs, timeout, tell
        self._now = jobs.runtime.now_ms
        self._entry: JobEntry = attempt.inline or jobs.entry(_job_id(attempt))
        driver = jobs.driver
        self._event = Arrival(
            self._entry.id, attempt, jobs.keep_ms, driver.longest_delay, driver.is_swept
        )
        self._has_begun = self._is_watched = False

    async def admit(self, attempt: Attempt, call_next: Next) -> Outcome:
        return await self._unless_store_fails(self._admit(attempt, call_next))

    async def run(self, attempt: Attempt, call_next: Next) -> Outcome:
        self._has_begun = True
        return await self._unless_store_fails(self._run(attempt, call_next))

    async def park(self, attempt: Attempt) -> Suspension | None:
        """Its note goes with its event, so from here on only a record can show the job."""

        async def create() -> None:
            self._entry.expect_absent()
            await self._entry.change(lambda record: record or self._event.first_record(self._now()))

        return await self._unless_store_fails(create())

    async def drop(self, attempt: Attempt) -> Suspension | None:
        async def let_expire() -> None:
            found = await self._entry.read_stored()
            if found and records.has_ended(found) and not self._event.is_superseded(found):
                await self._entry.change(self._seen_if_ended)

        return await self._unless_store_fails(let_expire())

    async def bury(self, attempt: Attempt, reason: str, *, is_unseen: bool) -> Outcome | None:
        return await self._unless_store_fails(self._bury(reason, is_unseen))

    async def _admit(self, attempt: Attempt, call_next: Next) -> Outcome:
        event, entry = self._event, self._entry
        found = await entry.read_stored()
        if found and not records.is_of(found, attempt.message):
            reason = f"another job has the id {entry.id}: give each message an id of its own"
            return Failure(reason, permanent=True)
        if found and event.is_superseded(found):
            return Result()
        if found and event.name and found.turn is not MISSING and not attempt.position:
            # 0.2.0 sent wake-ups without their job's place in its key.
            await waking.send_wake_up(self._jobs, found)
            return Result()
        if found and records.lacks_letter(found) and TOLD in attempt.message:
            self._tell = None
        record = self._arrive(found)
        # A retry is written at once, or an event that a limit sends could still find it failed.
        is_revived = found and records.has_ended(found)
        if is_revived and record and not records.has_ended(record):
            # Its note went when it failed.
            await self._jobs.driver.adopt(attempt.event)
            if not attempt.retries:
                # This may be a second delivery, whose note the first is about to take away.
                await waking.send_wake_up(self._jobs, record, self._now() + ON_ITS_WAY_MS)
        if is_revived or not (record and event.is_ready(record, self._now())):
            record = await entry.change(self._arrive)
            if not (record and event.is_ready(record, self._now())):
                return await self._leave(found, record)
        number = min(records.attempts_used(record), attempt.retries)
        outcome = await call_next(replace(attempt, number=number, timeout=self._timeout))
        if self._has_begun:
            return outcome
        if record is entry.record:
            await entry.read_stored()
        # A limit holds it back. Its record must show it, with the turn that a cancel has to free.
        record = await entry.change(self._arrive_unless_ended)
        if record and record.lease is not MISSING:
            # A second delivery runs it. If this one ended, their note would go with it.
            return self._after_its_run(record)
        return Result() if record and record.state == "cancelled" else outcome

    async def _run(self, attempt: Attempt, call_next: Next) -> Outcome:
        event, entry, found = self._event, self._entry, self._entry.record
        lease = Lease(self._jobs.runtime, attempt.deadline, is_covered=bool(attempt.inline))

        def begin(record: JobRecord | None) -> JobRecord | None:
            record, now = self._arrive_unless_ended(record), self._now()
            if record and event.is_ready(record, now):
                return event.start(record, lease.token, lease.expiry(), now)
            return record

        record = await entry.change(begin)
        if record is None or not records.is_held(record, lease.token):
            return await self._leave(found, record)
        entry.outlasts_outage = True
        watch = partial(self._watch_for_a_kill, record)
        if self._tell or record.pages:
            await watch()
        try:
            run = Run(entry, lease, attempt.deadline, await entry.history(), watch)
        except FedifyNetlifyError:
            # A lease that is left to expire would count as a kill.
            await entry.change(lambda record: record and records.put_back(record, lease.token))
            raise
        async with run.watched():
            outcome = _explained(await call_next(replace(attempt, job=run)), run)
        closed = await entry.change(lambda record: record and self._close(record, run, outcome))
        if _is_held_back(outcome) and closed and not records.has_ended(closed):
            return outcome
        return await self._leave(record, closed, outcome)

    async def _bury(self, reason: str, is_unseen: bool) -> Outcome | None:
        event, found = self._event, await self._entry.read_stored()
        if found and not records.is_of(found, event.attempt.message):
            return None
        if found and event.is_superseded(found):
            return Result()

        def fail(record: JobRecord | None) -> JobRecord | None:
            now = self._now()
            record = record or event.first_record(now)
            if record is None or records.live_lease(record, now) or event.is_superseded(record):
                return record
            if record.lease is not MISSING:
                record = records.cut_short(record, event.keep_ms)
                if not records.has_ended(record):
                    return event.give_up(record, now)
            if records.has_ended(record):
                return record if event.name else records.changed(record, event_away=False)
            if is_unseen and not event.is_needed(record, now):
                return record if event.name else records.without_own_event(record)
            return event.fail(record, Failure(reason, permanent=True), now)

        record = await self._entry.change(fail)
        if record and record.lease is not MISSING:
            return self._after_its_run(record)
        was_open = not (found and records.has_ended(found))
        is_dead_letter = record and event.is_dead_letter(record)
        # An event that died unseen may have been killed between its job's failure and the hook.
        if record and record.state == "failed" and (was_open or (is_unseen and is_dead_letter)):
            await self._tell_of(record, None)
        await self._tidy(record)
        return None if is_dead_letter else Result()

    def _arrive(self, record: JobRecord | None) -> JobRecord | None:
        record = record or self._event.first_record(self._now())
        return record and self._event.arrive(record, self._now())

    def _arrive_unless_ended(self, record: JobRecord | None) -> JobRecord | None:
        """One that has failed since this event came failed by a second delivery. It is no retry."""
        has_ended = record and records.has_ended(record)
        return self._seen_if_ended(record) if has_ended else self._arrive(record)

    def _seen_if_ended(self, record: JobRecord | None) -> JobRecord | None:
        return self._event.seen_ended(record) if record and records.has_ended(record) else record

    def _close(self, record: JobRecord, run: Run, outcome: Outcome) -> JobRecord:
        event, now, is_inline = self._event, self._now(), self._event.attempt.inline
        if not records.is_held(record, run.token):
            return record
        record = run.closed(record)
        if record.cancelling is True:
            return event.end(record, "cancelled", now)
        if _is_held_back(outcome):
            return records.put_back(record, run.token)
        if isinstance(outcome, Suspension):
            due = now + milliseconds(outcome.delay or timedelta(0))
            # It takes the scheduler's way however short, or it could spin.
            record = records.suspend(record, now, max(due, now + 2 * records.SHORT_WAIT_MS), ())
        elif isinstance(outcome, Result) and run.is_halted:
            record = records.suspend(record, now, run.due_at, run.waiting_for)
            record = records.changed(record, expects=run.expects or MISSING)
        elif isinstance(outcome, Result):
            result, unkept = or_missing(run.result), or_missing(run.unkept)
            return event.end(record, "done", now, result=result, unkept=unkept)
        elif outcome.timed_out and run.seconds_left() <= 0.05 and (run.has_advanced or is_inline):
            # A new invocation will get further, or give it a whole one's time.
            record = records.suspend(record, now, now, ())
        else:
            return event.fail(record, outcome, now)
        return event.wait(record, now)

    async def _leave(
        self, before: JobRecord | None, record: JobRecord | None, ran: Outcome | None = None
    ) -> Outcome:
        """This event's outcome follows from the record, whoever wrote that."""
        event, now = self._event, self._now()
        if record is None:
            return Result()
        if records.has_ended(record):
            return await self._leave_ended(record, ran, not (before and records.has_ended(before)))
        if record.lease is not MISSING:
            return self._after_its_run(record)
        if record.state == "queued" and isinstance(ran, Failure):
            return self._retried(record, ran)
        reason = waking.describe_wait(record, now)
        kind: WaitKind = "event" if record.due_at is MISSING else "timer"
        if at := event.needs_new_event(record, now):
            await waking.send_wake_up(self._jobs, record, at)
        if until := event.sleeps_until(record):
            return Suspension(kind, reason, timedelta(milliseconds=max(until - now, 1)))
        return Suspension(kind, reason, is_parked=True)

    def _retried(self, record: JobRecord, failure: Failure) -> Outcome:
        """The job's own count decides its backoff."""
        attempt, number = self._event.attempt, records.attempts_used(record) - 1
        if number == attempt.number:
            return failure
        wait = attempt.policy.wait_after(number, failure.retry_after)
        if number < attempt.number:
            # Progress has given the job attempts back, which the platform would not.
            return Suspension("retry", failure.reason, wait)
        return replace(failure, retry_after=wait)

    async def _leave_ended(self, record: JobRecord, ran: Outcome | None, was_open: bool) -> Outcome:
        is_dead_letter = self._event.is_dead_letter(record)
        failure = _failure_in(record, ran)
        if not was_open and self._event.attempt.event.attempt:
            # A second delivery may be starting the job again, under the note that both share.
            failure = replace(failure, is_untidy=True)
        if is_dead_letter or (was_open and record.state == "failed"):
            await self._tell_of(record, ran)
        try:
            await self._tidy(record)
        except FedifyNetlifyError as error:
            if not is_dead_letter:
                raise
            # To sleep and come back would look like a retry of the dead letter.
            logger.error("The failed job %s is left to the sweep to tidy: %s", record.id, error)
            failure = replace(failure, is_untidy=True)
        return replace(failure, permanent=True) if is_dead_letter else Result()

    async def _tidy(self, record: JobRecord | None) -> None:
        if record and records.has_ended(record) and records.may_have_family(record):
            # Not at the top: most jobs have neither parent nor child.
            from fedify_netlify.jobs.family import tell_family

            await tell_family(self._entry, record)
        await self._entry.tidy()

    def _after_its_run(self, record: JobRecord) -> Suspension:
        assert record.lease is not MISSING
        left = timedelta(milliseconds=record.lease.expires_at + _SKEW_MS - self._now())
        return Suspension("timer", "another invocation is running its job", left)

    async def _tell_of(self, record: JobRecord, ran: Outcome | None) -> None:
        if self._tell:
            await self._tell(record.id, _failure_in(record, ran))

    async def _watch_for_a_kill(self, running: JobRecord) -> None:
        """No event comes back after the last attempt. Without a sweep, nothing else would call the
        hook and let the pages expire."""
        lease = given(running.lease, None)
        if lease and lease.last and not (self._event.is_swept or self._is_watched):
            try:
                await waking.send_wake_up(self._jobs, running, lease.expires_at + _SKEW_MS)
                self._is_watched = True
            except (FedifyNetlifyError, ValueError) as error:
                logger.warning("A kill of the job %s would go untold: %s", running.id, error)

    async def _unless_store_fails(self, work: Awaitable[T]) -> T | Suspension:
        try:
            return await work
        except FedifyNetlifyError as error:
            # The task is not at fault, so it keeps its attempts.
            reason = describe_error(error, self._event.attempt.message)
            logger.error("Job %s waits, as its store failed: %s", self._entry.id, reason)
            return Suspension("trouble", reason)


def _is_held_back(outcome: Outcome) -> bool:
    return isinstance(outcome, Suspension) and outcome.kind == "limit"


def _failure_in(record: JobRecord, ran: Outcome | None) -> Failure:
    last = records.last_failure(record)
    return ran if isinstance(ran, Failure) else Failure(given(last.error, "") if last else "")


def _explained(outcome: Outcome, run: Run) -> Outcome:
    """A failure that stands would be raised again by every retry, so there is none."""
    if not isinstance(outcome, Failure) or run.failed_for_good is None:
        return outcome
    remedy = f"The job has acted on this failure of the step {run.failed_for_good!r}"
    reason = f"{outcome.reason} ({remedy}, so only a retry that names the step runs it again.)"
    return replace(outcome, reason=reason, permanent=True)


def _job_id(attempt: Attempt) -> str:
    """A lean producer may give a message no id, and a hand-over changes its event's."""
    message = attempt.message
    given_id = str(message.get("id") or "")
    if is_storable_id(given_id):
        return given_id
    facts = (attempt.position, message.get("started"), message.get("data"))
    source = given_id or (facts if attempt.position else attempt.event.event_id)
    return hashlib.sha256(ascii(source).encode()).hexdigest()[:32]
