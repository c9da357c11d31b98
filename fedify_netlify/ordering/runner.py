"""Runs claimed messages, and moves a key on afterwards."""

import asyncio
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.logs import get_logger
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import Claim, OrderingRecord, ParkedMessage
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension
from fedify_netlify.invocation.pipeline import Pipeline
from fedify_netlify.ordering import keeper, reset
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.backlogs import Backlogs
from fedify_netlify.ordering.gaps import GapPolicy
from fedify_netlify.ordering.handover import Resend, hand_over_once
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View

logger = get_logger()

# A claim outlasts its handler's time by this much: past the function's deadline, with ten
# seconds to spare for clocks that disagree.
CLAIM_MARGIN_SECONDS = 15
_COMMIT_TRIES = 10
# A successor runs in the same invocation only while it would get nearly a whole one's time.
_SHARE_FOR_A_SUCCESSOR = 0.85
# With less than this left after a slow store, a message waits for a new invocation.
_LEAST_SHARE = 0.5


Settle = Callable[[OrderingRecord], OrderingRecord]


@dataclass(frozen=True)
class QueueRules:
    """What all the keys of a queue have in common."""

    resend: Resend
    retry_delay: timedelta
    gaps: GapPolicy | None
    backlogs: Backlogs


class Runner:
    """Acts on one key during one invocation, which has `seconds` for the user's code."""

    def __init__(
        self,
        pipeline: Pipeline,
        rules: QueueRules,
        ledger: Ledger,
        event: WorkloadEvent,
        seconds: float,
    ) -> None:
        self._pipeline = pipeline
        self.policy = pipeline.policy
        self.resend, self.retry_delay = rules.resend, rules.retry_delay
        self.gaps, self.backlogs = rules.gaps, rules.backlogs
        self.ledger = ledger
        self.event = event
        self.now = pipeline.runtime.now_ms
        self.attempt = event.attempt
        """The attempt that a dead letter names: other events may have used the message's."""
        self._seconds = seconds
        self._started = asyncio.get_running_loop().time()

    @property
    def on_last_attempt(self) -> bool:
        return self.policy.is_last(self.event.attempt)

    @property
    def can_afford_a_kill(self) -> bool:
        """If a successor killed the process on this event's last attempt, this event would become
        a dead letter through no fault of its own, and perhaps take the key's watchdog with it."""
        return not self.on_last_attempt

    @cached_property
    def digest(self) -> str:
        return records.digest_of(self.event.event_data)

    async def look(self) -> View:
        return await self.without_expired_claim(await self.ledger.read())

    async def without_expired_claim(self, view: View) -> View:
        if view.claim and view.claim.expires_at <= self.now():
            record = await self.ledger.update_record(lambda r: records.expire_claim(r, self.now()))
            return View(view.state, record)
        return view

    def new_claim(self, token: str, attempt: int) -> Claim:
        return Claim.model_construct(
            token=token,
            event_id=self.event.event_id,
            expires_at=self._claim_expiry(),
            attempt=attempt,
            last=self.policy.is_last(attempt),
        )

    def expected_back(self, wait: timedelta | None = None) -> int:
        """When this event will surely have returned, if it is retried."""
        wait = self.policy.wait_after(self.event.attempt, wait)
        return self._claim_expiry() + milliseconds(wait) + records.LATENESS_MS

    def has_time_for_more(self) -> bool:
        return self._seconds_left() >= self._seconds * _LEAST_SHARE

    async def can_start(self, claim: Claim) -> bool:
        """Gives the claim back if the store took so long that the message would be cut short."""
        if self._has_time(_LEAST_SHARE):
            return True
        await self._give_up(claim)
        return False

    async def run(
        self, event: WorkloadEvent, sequence: int, claim: Claim
    ) -> tuple[Outcome, OrderingRecord]:
        """Runs the claimed message, and commits the outcome to the record."""
        with self._keeping(claim):
            outcome, settle = await self._attempt(event, sequence, claim)
            return outcome, await self._commit(settle)

    async def _attempt(
        self, event: WorkloadEvent, sequence: int, claim: Claim
    ) -> tuple[Outcome, Settle]:
        digest = records.digest_of(event.event_data)
        # The user's code may change what it is given, and a hand-over sends the original.
        envelope = parse(stringify(event.event_data))
        with keeper.on_the_loop(partial(self._renew, claim), self._seconds_left()):
            outcome = await self._pipeline.attempt(
                replace(event, event_data=envelope), envelope["message"], self._seconds_left()
            )
        has_own_event = event is self.event

        def settle(record: OrderingRecord) -> OrderingRecord:
            if isinstance(outcome, Result):
                record = records.note_fingerprint(record, sequence, digest)
                return records.succeed(record, sequence, claim.token)
            if isinstance(outcome, Suspension):
                back = (
                    self.expected_back(outcome.delay or self.retry_delay) if has_own_event else None
                )
                return records.give_up_claim(record, claim.token, expected_by=back)
            if self.policy.is_fatal(outcome, claim.attempt):
                return records.die(record, sequence, claim, outcome.reason)
            wait = outcome.retry_after
            return records.fail(
                record,
                sequence,
                claim,
                outcome.reason,
                retry_at=None if wait is None else self.now() + milliseconds(wait),
                expected_by=self.expected_back(wait) if has_own_event else None,
            )

        return outcome, settle

    async def move_on(
        self, record: OrderingRecord, *, finished: int | None = None, may_run: bool = True
    ) -> View:
        """Brings the shared state up to date, then starts or hands over parked successors.

        The store is read after `record` was written, and a waiter reads it after parking. So
        one of the two always sees the other.
        """
        while True:
            view, message = await self._catch_up(record, finished)
            sequence = view.next_sequence_to_run
            if message is None or not view.needs_carrier(sequence, self.now()):
                return view
            head = view.head_of(sequence)
            if not (may_run and self._can_run_successor()) or (head and head.failures):
                await self.hand_over({sequence: message})
                return view
            record, finished = await self._run_successors(view, message)
            # One that has suspended itself is due again, but only an event of its own can sleep.
            may_run = record.head is MISSING or records.claim_of(record) is not None

    async def hand_over(self, messages: Mapping[int, ParkedMessage]) -> None:
        await hand_over_once(self.ledger, self.resend, messages, self.now())

    async def _commit(self, settle: Settle) -> OrderingRecord:
        """Outlasts a short outage of the store: an outcome that is not recorded runs again."""
        for failures in range(1, _COMMIT_TRIES):
            try:
                return await self.ledger.update_record(settle)
            except FedifyNetlifyError as error:
                logger.warning("Could not record a run of %r: %s", self.ledger.ordering_key, error)
                await self._pipeline.runtime.back_off(failures, first=0.5, longest=10)
        return await self.ledger.update_record(settle)

    async def _run_successors(
        self, view: View, message: ParkedMessage
    ) -> tuple[OrderingRecord, int | None]:
        """Runs parked messages while all goes well. Returns a sequence that is left to unpark.

        Each takes one round trip. A single write commits it and claims the next, while its
        predecessor is tidied away.
        """
        sequence, state = view.next_sequence_to_run, view.state
        token, finished = str(uuid.uuid4()), None
        step = self._claiming(state, sequence, message, token)
        writing, before = self.ledger.update_record(step), view.record
        while True:
            written = asyncio.ensure_future(writing)
            # A damaged copy further on is no reason not to run this one.
            tidying = asyncio.ensure_future(
                self._tidy(before, finished, sequence + 1, strict=False)
            )
            await asyncio.gather(written, tidying, return_exceptions=True)
            record = written.result()
            claim = records.claim_of(record)
            claim = claim if claim and claim.token == token else None
            if claim and tidying.exception():
                await self._give_up(claim)
            state, following = tidying.result()
            # In the first round nothing has run yet.
            finished = None if before is view.record else sequence - 1
            if claim is None:
                return record, finished
            # The claim went by an older state, in which the sequence may not yet have been skipped.
            is_due = state.completed_sequence >= records.finished_through(before)
            if (
                not is_due
                or shared.is_released(state, sequence)
                or not self._has_time(_LEAST_SHARE)
            ):
                return await self._give_up(claim), finished
            with self._keeping(claim):
                outcome, settle = await self._attempt(self._event_of(message), sequence, claim)
                if not (isinstance(outcome, Result) and following and self._can_run_successor()):
                    record = await self._commit_last(settle, record, finished, sequence)
                    break
            token = str(uuid.uuid4())
            step = self._claiming(state, sequence + 1, following, token)
            writing, before = self._commit(_outrunning(sequence, settle, step)), record
            sequence, message = sequence + 1, following
        if isinstance(outcome, Failure) and outcome.permanent:
            # Only an event can be a dead letter. It finds the reason in the record.
            await self.hand_over({sequence: message})
        return record, sequence if isinstance(outcome, Result) else None

    async def _commit_last(
        self, settle: Settle, before: OrderingRecord, finished: int | None, sequence: int
    ) -> OrderingRecord:
        """Ends a run of successors, and leaves the state no more than one behind."""
        if finished is None:
            return await self._commit(settle)
        try:
            await self.ledger.update_state(lambda state: reset.caught_up(state, before))
        except FedifyNetlifyError:
            settle = _outrunning(sequence, settle)
        record = await self._commit(settle)
        # The watchdog clears a copy that is left.
        with suppress(FedifyNetlifyError):
            await self.ledger.unpark(finished)
        return record

    async def _tidy(
        self, record: OrderingRecord, finished: int | None, wanted: int, *, strict: bool = True
    ) -> tuple[OrderingState, ParkedMessage | None]:
        """Brings the state up to `record`, unparks `finished` and fetches `wanted`, all at once."""
        state, message, _ = await asyncio.gather(
            self.ledger.update_state(lambda state: reset.caught_up(state, record)),
            self.ledger.parked(wanted, strict=strict),
            self.ledger.unpark(finished) if finished else asyncio.sleep(0),
        )
        return state, message

    async def _give_up(self, claim: Claim) -> OrderingRecord:
        return await self.ledger.update_record(lambda r: records.give_up_claim(r, claim.token))

    async def _catch_up(
        self, record: OrderingRecord, finished: int | None
    ) -> tuple[View, ParkedMessage | None]:
        through = records.finished_through(record)
        self.backlogs.note(self.ledger.record_key, record, self.now())
        state, message = await self._tidy(record, finished, through + 1)
        view = View(state, record)
        if state.completed_sequence < through:
            view = await reset.mend(self.ledger, record)
        if view.next_sequence_to_run != through + 1:
            message = await self.ledger.parked(view.next_sequence_to_run)
        return view, message

    def _claiming(
        self, state: OrderingState, sequence: int, message: ParkedMessage, token: str
    ) -> Settle:
        digest = records.digest_of(message.event_data)

        def take(record: OrderingRecord) -> OrderingRecord:
            current = View(state, record)
            head = current.head_of(sequence)
            if not current.needs_carrier(sequence, self.now()) or (head and head.failures):
                return record
            return records.take_claim(record, sequence, digest, self.new_claim(token, 0), None)

        return take

    def _can_run_successor(self) -> bool:
        return self.can_afford_a_kill and self._has_time(_SHARE_FOR_A_SUCCESSOR)

    def _has_time(self, share: float) -> bool:
        return self._seconds_left() >= self._pipeline.within_timeout(self._seconds * share)

    def _event_of(self, message: ParkedMessage) -> WorkloadEvent:
        return replace(
            self.event,
            event_name=message.event_name,
            event_id=message.event_id,
            event_data=message.event_data,
            event_chain=tuple(message.event_chain),
            attempt=0,
        )

    def _seconds_left(self) -> float:
        return max(0.0, self._started + self._seconds - asyncio.get_running_loop().time())

    def _claim_expiry(self) -> int:
        return self.now() + int((self._seconds_left() + CLAIM_MARGIN_SECONDS) * 1000)

    def _keeping(self, claim: Claim) -> AbstractContextManager[None]:
        renew = partial(self._renew, claim)
        return keeper.beside_the_loop(renew, self._seconds_left(), self.ledger.disconnect)

    async def _renew(self, claim: Claim) -> None:
        """For code that has outlived its time. Any thread may call it."""

        def renew(record: OrderingRecord) -> OrderingRecord:
            return records.renew_claim(
                record, claim.token, self.now() + CLAIM_MARGIN_SECONDS * 1000
            )

        try:
            await self.ledger.update_record(renew)
        except Exception as error:
            logger.error("Could not renew the claim on %r: %s", self.ledger.ordering_key, error)


def _outrunning(sequence: int, *steps: Settle) -> Settle:
    """For the commit of `sequence`, when the state may not yet have passed its predecessor."""

    def settle(record: OrderingRecord) -> OrderingRecord:
        for step in steps:
            record = step(record)
        if records.finished_through(record) != sequence:
            return record
        return record.model_copy(update={"outran": sequence})

    return settle
