"""What one invocation does for a key: it claims messages, runs them, and keeps to its time."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import Position, WorkloadEvent
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.durable.lease import Lease
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.generated.models.ordering_record import Claim, OrderingRecord, ParkedMessage
from fedify_netlify.invocation.attempts import Stage
from fedify_netlify.invocation.outcomes import Outcome, Result, Suspension
from fedify_netlify.invocation.pipeline import Pipeline, Received
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering.backlogs import Backlogs
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View

# A successor runs in the same invocation only while it would get nearly a whole one's time.
_SHARE_FOR_A_SUCCESSOR = 0.85
# With less than this left after a slow store, a message waits for a new invocation.
_LEAST_SHARE = 0.5


Settle = Callable[[OrderingRecord], OrderingRecord]


class Runner:
    """Acts on one key during one invocation, which has `seconds` for the user's code.

    `gate` is that of the event's own message.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        ledger: Ledger,
        waiting: Waiting,
        backlogs: Backlogs,
        event: WorkloadEvent,
        gate: Stage | None,
        seconds: float,
    ) -> None:
        self.policy, self.runtime = pipeline.policy, pipeline.runtime
        self.ledger, self.waiting, self.backlogs = ledger, waiting, backlogs
        self.event = event
        self.now = pipeline.runtime.now_ms
        self.attempt = event.attempt
        """The attempt that a dead letter names: other events may have used the message's."""
        self.has_parked = False
        """Whether this invocation has parked its event's message."""
        self.replaces_copy = False
        self._pipeline, self._gate, self._seconds = pipeline, gate, seconds
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._lease = Lease(self.runtime, self._deadline)

    @property
    def on_last_attempt(self) -> bool:
        return self.policy.is_last(self.event.attempt)

    @property
    def can_afford_a_kill(self) -> bool:
        """If a successor killed the process on this event's last attempt, this event would become
        a dead letter through no fault of its own."""
        return not self.on_last_attempt

    @cached_property
    def digest(self) -> str:
        return records.digest_of(self.event.event_data)

    async def look(self) -> View:
        view = await self.ledger.read()
        return View(view.state, await self.ledger.without_expired_claim(view.record))

    def new_claim(self, token: str, attempt: int) -> Claim:
        return Claim.model_construct(
            token=token,
            event_id=self.event.event_id,
            expires_at=self._lease.expiry(),
            attempt=attempt,
            last=self.policy.is_last(attempt),
        )

    def expected_back(self, wait: timedelta | None = None) -> int:
        """When this event will surely have returned, if it is retried."""
        wait = self.policy.wait_after(self.event.attempt, wait)
        return self._lease.expiry() + milliseconds(wait) + records.LATENESS_MS

    def has_time_to_start(self) -> bool:
        """False if the store took so long that a message would be cut short."""
        return self._has_time(_LEAST_SHARE)

    def can_run_successor(self, parked: ParkedMessage | None) -> bool:
        data = parked.event_data if parked else None
        if not (data and self._pipeline.is_in_place(self.event, data.get("message"))):
            return False
        return self.can_afford_a_kill and self._has_time(_SHARE_FOR_A_SUCCESSOR)

    async def run(
        self, event: WorkloadEvent, sequence: int, claim: Claim
    ) -> tuple[Outcome, Settle]:
        """Runs the claimed message, and gives the change that commits its outcome."""
        has_own_event = event is self.event
        digest = self.digest if has_own_event else records.digest_of(event.event_data)
        # The user's code may change what it is given, and a hand-over sends the original.
        event = replace(event, event_data=parse(stringify(event.event_data)))
        message = event.event_data["message"]
        received = Received(message, position=Position(self.ledger.ordering_key, sequence))
        attempt = self._pipeline.attempt_at(event, received, claim.attempt, self._seconds_left())
        outcome = await self._pipeline.run(
            replace(attempt, replaces_copy=True)
            if has_own_event and self.replaces_copy
            else attempt,
            self._gate if has_own_event else self._pipeline.gate(event, message),
        )

        def settle(record: OrderingRecord) -> OrderingRecord:
            if isinstance(outcome, Result):
                record = records.note_fingerprint(record, sequence, digest)
                return records.succeed(record, sequence, claim.token)
            if isinstance(outcome, Suspension):
                back = self.expected_back(outcome.delay or timedelta(0)) if has_own_event else None
                return records.give_up_claim(
                    record, claim.token, expected_by=back, parked=outcome.is_parked
                )
            if self.policy.is_fatal(outcome, claim.attempt):
                return records.die(record, sequence, claim, outcome.reason)
            wait = self.policy.wait_after(claim.attempt, outcome.retry_after)
            return records.fail(
                record,
                sequence,
                claim,
                outcome.reason,
                retry_at=self.now() + milliseconds(wait),
                expected_by=self.expected_back(wait) if has_own_event else None,
            )

        return outcome, settle

    async def commit(self, settle: Settle) -> OrderingRecord:
        return await self.ledger.update_record(settle, outlasts_outage=True)

    async def give_up(self, claim: Claim) -> OrderingRecord:
        return await self.ledger.update_record(lambda r: records.give_up_claim(r, claim.token))

    def keeping(self, claim: Claim) -> AbstractContextManager[None]:
        def renew(record: OrderingRecord) -> OrderingRecord:
            return records.renew_claim(record, claim.token, self._lease.expiry())

        return self._lease.kept(partial(self.ledger.update_record, renew), self.ledger.kv)

    def _has_time(self, share: float) -> bool:
        return self._seconds_left() >= self._pipeline.within_timeout(self._seconds * share)

    def _seconds_left(self) -> float:
        return max(0.0, self._deadline - asyncio.get_running_loop().time())
