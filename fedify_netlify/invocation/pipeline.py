"""The one way from an event to its verdict.

    event -> read -> [its turn] -> [its job and its permit] -> user's code
                                                                   |
    verdict <- a dead letter's reason is recorded <- retry policy <- outcome

A back end says how its events are read, and hosts only carry the verdict out.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from fedify_netlify.concurrency.loops import detach
from fedify_netlify.core.events import (
    BOOKKEEPING_SECONDS,
    Position,
    Verdict,
    WorkloadEvent,
    current_event,
)
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.invocation.attempts import Attempt, Stage
from fedify_netlify.invocation.dead_letters import record_reason
from fedify_netlify.invocation.outcomes import Failure, Outcome, Suspension
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.text.logs import get_logger

logger = get_logger()

ANSWERING_SECONDS = 0.3
# Only a new deploy or a changed variable mends such code, so there is no hurry.
_WAIT_FOR_MENDED_CODE = timedelta(minutes=1)


@dataclass(frozen=True, repr=False)
class Received:
    """What an event holds."""

    message: Any = None
    defect: str | None = None
    """Why the message can never run."""
    position: Position | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Pipeline(ABC):
    processor: Processor
    policy: RetryPolicy
    runtime: Runtime
    timeout: timedelta | None = None
    """The longest that one message may run, if that is less than the host allows."""
    reasons: KvStore | None = None
    """Where the reason for a dead letter is recorded."""

    @abstractmethod
    def read(self, event: WorkloadEvent) -> Received: ...

    def refusal(self, event: WorkloadEvent) -> str | None:
        """Why an event is not this queue's. It then touches no store, which may be another's."""
        return None

    def host_seconds(self, event: WorkloadEvent) -> float | None:
        """How long the host waits for the verdict. None if it waits for as long as it takes."""
        return None

    def is_in_place(self, event: WorkloadEvent, message: object) -> bool:
        """Whether a message may run in that event's invocation, or needs its queue's other
        function. An event of its own takes it there."""
        return True

    def gate(self, event: WorkloadEvent, message: Mapping[str, Any]) -> Stage | None:
        """What holds the message to its task's limits, if it has any."""
        return None

    async def handle(self, event: WorkloadEvent) -> Verdict:
        if refusal := self.refusal(event):
            logger.error("Event %s is a dead letter: %s", event.event_id, refusal)
            return Verdict("dead-letter", refusal)
        received, patience = self.read(event), self.host_seconds(event)
        if patience is None:
            return await asyncio.ensure_future(self._decide(event, received, float("inf")))
        seconds = max(patience - BOOKKEEPING_SECONDS, patience / 2)
        # Detached, so that a run which cannot be cancelled still keeps its claim and is recorded.
        deciding = detach(self._decide(event, received, seconds))
        await asyncio.wait([deciding], timeout=max(patience - ANSWERING_SECONDS, seconds))
        if deciding.done():
            return deciding.result()
        overrun = "the handler was still running at the function's deadline"
        verdict = self._without_outcome(event, received, Suspension("trouble", overrun))
        detach(self._note(event, verdict))
        return verdict

    async def cannot_run(self, event: WorkloadEvent, reason: str) -> Verdict:
        """For a host that could not load the user's code."""
        if self.refusal(event):
            return await self.handle(event)
        wait = Suspension("trouble", reason, _WAIT_FOR_MENDED_CODE)
        verdict = self._without_outcome(event, self.read(event), wait)
        await self._note(event, verdict)
        return verdict

    async def decide(
        self, event: WorkloadEvent, received: Received, seconds: float
    ) -> tuple[Verdict, int]:
        """Gives the verdict and the attempt's number. A back end that orders events extends it."""
        attempt = self.attempt_at(event, received, event.attempt, seconds)
        outcome: Outcome = Failure(received.defect or "", permanent=True)
        if not received.defect:
            outcome = await self.run(attempt, self.gate(event, received.message))
        return self.policy.verdict(outcome, event.attempt), attempt.number

    def attempt_at(
        self, event: WorkloadEvent, received: Received, number: int, seconds: float
    ) -> Attempt:
        deadline = asyncio.get_running_loop().time() + self.within_timeout(seconds)
        message, position = received.message, received.position
        return Attempt(event, message, deadline, self.policy, number, position, pipeline=self)

    async def run(self, attempt: Attempt, gate: Stage | None) -> Outcome:
        """A failure says what follows from it wherever the platform's own count would be wrong."""
        outcome = await self.processor.run(attempt, self.runtime, gate)
        if not isinstance(outcome, Failure):
            return outcome
        counted = attempt.event.attempt
        if attempt.is_fatal(outcome):
            return outcome if self.policy.is_last(counted) else replace(outcome, permanent=True)
        if attempt.number == counted:
            return outcome
        return replace(
            outcome, retry_after=self.policy.wait_after(attempt.number, outcome.retry_after)
        )

    def within_timeout(self, seconds: float) -> float:
        return min(seconds, self.timeout.total_seconds()) if self.timeout else seconds

    async def _decide(self, event: WorkloadEvent, received: Received, seconds: float) -> Verdict:
        current_event.set(event)
        verdict, number = await self.decide(event, received, seconds)
        await self._note(replace(event, attempt=number), verdict)
        return verdict

    def _without_outcome(
        self, event: WorkloadEvent, received: Received, wait: Suspension
    ) -> Verdict:
        """An ordered message waits, as only its key's record may end it. Others use an attempt."""
        outcome = wait if received.position else Failure(wait.reason)
        return replace(self.policy.verdict(outcome, event.attempt), waits_for=wait.kind)

    async def _note(self, event: WorkloadEvent, verdict: Verdict) -> None:
        if verdict.kind == "dead-letter":
            await self.note_death(event, verdict.reason or "")

    async def note_death(self, event: WorkloadEvent, reason: str) -> None:
        logger.error("Event %s is a dead letter: %s", event.event_id, reason)
        if self.reasons:
            await record_reason(self.reasons, event, reason, self.runtime.now_ms())
