"""What one invocation does for a key: it claims messages, runs them, and keeps to its time."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.logs import get_logger
from fedify_netlify.durable import lease
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import Claim, OrderingRecord, ParkedMessage
from fedify_netlify.invocation.outcomes import Outcome, Result, Suspension
from fedify_netlify.invocation.pipeline import Pipeline
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering.backlogs import Backlogs
from fedify_netlify.ordering.gaps import GapPolicy
from fedify_netlify.ordering.handover import Resend, hand_over_once
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View

logger = get_logger()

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
        self.has_parked = False
        """Whether this invocation has parked its event's message."""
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

    def has_time_to_start(self) -> bool:
        """False if the store took so long that a message would be cut short."""
        return self._has_time(_LEAST_SHARE)

    def can_run_successor(self) -> bool:
        return self.can_afford_a_kill and self._has_time(_SHARE_FOR_A_SUCCESSOR)

    async def run(
        self, event: WorkloadEvent, sequence: int, claim: Claim
    ) -> tuple[Outcome, Settle]:
        """Runs the claimed message, and gives the change that commits its outcome."""
        digest = records.digest_of(event.event_data)
        # The user's code may change what it is given, and a hand-over sends the original.
        envelope = parse(stringify(event.event_data))
        with lease.on_the_loop(partial(self._renew, claim), self._seconds_left()):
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

    async def hand_over(self, messages: Mapping[int, ParkedMessage]) -> None:
        await hand_over_once(self.ledger, self.resend, messages, self.now())

    async def commit(self, settle: Settle) -> OrderingRecord:
        """Outlasts a short outage of the store: an outcome that is not recorded runs again."""
        for failures in range(1, _COMMIT_TRIES):
            try:
                return await self.ledger.update_record(settle)
            except FedifyNetlifyError as error:
                logger.warning("Could not record a run of %r: %s", self.ledger.ordering_key, error)
                await self._pipeline.runtime.back_off(failures, first=0.5, longest=10)
        return await self.ledger.update_record(settle)

    async def give_up(self, claim: Claim) -> OrderingRecord:
        return await self.ledger.update_record(lambda r: records.give_up_claim(r, claim.token))

    def keeping(self, claim: Claim) -> AbstractContextManager[None]:
        renew = partial(self._renew, claim)
        return lease.beside_the_loop(renew, self._seconds_left(), self.ledger.disconnect)

    def _has_time(self, share: float) -> bool:
        return self._seconds_left() >= self._pipeline.within_timeout(self._seconds * share)

    def _seconds_left(self) -> float:
        return max(0.0, self._started + self._seconds - asyncio.get_running_loop().time())

    def _claim_expiry(self) -> int:
        return self.now() + int((self._seconds_left() + lease.MARGIN_SECONDS) * 1000)

    async def _renew(self, claim: Claim) -> None:
        """For code that has outlived its time. Any thread may call it."""

        def renew(record: OrderingRecord) -> OrderingRecord:
            return records.renew_claim(
                record, claim.token, self.now() + lease.MARGIN_SECONDS * 1000
            )

        try:
            await self.ledger.update_record(renew)
        except Exception as error:
            logger.error("Could not renew the claim on %r: %s", self.ledger.ordering_key, error)
