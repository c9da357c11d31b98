"""The one way from an event to its verdict.

    event -> read -> [its turn, if it is ordered] -> middleware -> user's code
                                                                       |
    verdict <- a dead letter's reason is recorded <- retry policy <- outcome

A back end says how its events are read, and hosts only carry the verdict out.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import detach
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.invocation.attempts import Attempt, Processor
from fedify_netlify.invocation.dead_letters import record_reason
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension
from fedify_netlify.invocation.policy import RetryPolicy

logger = get_logger()

# Of the time that a host waits, the end is kept for writing down what happened.
BOOKKEEPING_SECONDS = 2.0
ANSWERING_SECONDS = 0.3
# Only a new deploy or a changed variable mends such code, so there is no hurry.
_WAIT_FOR_MENDED_CODE = timedelta(minutes=1)
_NO_ATTEMPT_LEFT = "it has no attempt left, and its last one was killed or never reported"


@dataclass(frozen=True)
class Received:
    """What an event holds."""

    message: Any = field(default=None, repr=False)
    defect: str | None = None
    """Why the message can never run."""
    in_turn: Callable[[float], Awaitable[tuple[Verdict, int]]] | None = None
    """For an ordered message: takes the seconds there are, and gives the verdict and its attempt.

    That can be ahead of the event's, since other events may have carried the message.
    """


@dataclass(kw_only=True)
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

    async def handle(self, event: WorkloadEvent) -> Verdict:
        if refusal := self.refusal(event):
            logger.error("Event %s is a dead letter: %s", event.event_id, refusal)
            return Verdict("dead-letter", refusal)
        received, patience = self.read(event), self.host_seconds(event)
        if patience is None:
            return await self._decide(event, received, float("inf"))
        seconds = max(patience - BOOKKEEPING_SECONDS, patience / 2)
        # Detached, so that a run which cannot be cancelled still keeps its claim and is recorded.
        deciding = detach(self._decide(event, received, seconds))
        await asyncio.wait([deciding], timeout=max(patience - ANSWERING_SECONDS, seconds))
        if deciding.done():
            return deciding.result()
        overrun = "the handler was still running at the function's deadline"
        verdict = self._without_outcome(event, received, Suspension(overrun))
        detach(self._note(event, verdict))
        return verdict

    async def cannot_run(self, event: WorkloadEvent, reason: str) -> Verdict:
        """For a host that could not load the user's code."""
        if self.refusal(event):
            return await self.handle(event)
        wait = Suspension(reason, _WAIT_FOR_MENDED_CODE)
        verdict = self._without_outcome(event, self.read(event), wait)
        await self._note(event, verdict)
        return verdict

    async def attempt(
        self, event: WorkloadEvent, message: Mapping[str, Any], seconds: float
    ) -> Outcome:
        attempt = self._attempt_at(event, message, seconds)
        # The platform retries a killed invocation by its own limit, which may be another task's.
        if attempt.retries < min(event.attempt, self.policy.max_retries):
            reprieve = await self.processor.reprieve(attempt, _NO_ATTEMPT_LEFT)
            return reprieve or Failure(_NO_ATTEMPT_LEFT, permanent=True)
        outcome = await self.processor.run(attempt, self.runtime)
        has_fewer = attempt.retries < self.policy.max_retries
        if has_fewer and isinstance(outcome, Failure) and attempt.is_fatal(outcome):
            return replace(outcome, permanent=True)
        return outcome

    def _attempt_at(
        self, event: WorkloadEvent, message: Mapping[str, Any], seconds: float
    ) -> Attempt:
        deadline = asyncio.get_running_loop().time() + self.within_timeout(seconds)
        return Attempt(event, message, deadline, self.policy)

    def within_timeout(self, seconds: float) -> float:
        return min(seconds, self.timeout.total_seconds()) if self.timeout else seconds

    async def _decide(self, event: WorkloadEvent, received: Received, seconds: float) -> Verdict:
        if received.in_turn:
            verdict, attempt = await received.in_turn(seconds)
            event = replace(event, attempt=attempt)
            if verdict.kind == "dead-letter":
                verdict = await self._reviewed(event, received, verdict)
        elif received.defect:
            verdict = self.policy.verdict(Failure(received.defect, permanent=True), event.attempt)
        else:
            outcome = await self.attempt(event, received.message, seconds)
            verdict = self.policy.verdict(outcome, event.attempt)
        await self._note(event, verdict)
        return verdict

    async def _reviewed(self, event: WorkloadEvent, received: Received, death: Verdict) -> Verdict:
        """A job that is woken or cancelled frees its key, long before its own event returns."""
        message = received.message
        if not isinstance(message, Mapping) or message.get("type") != "task":
            return death
        attempt = self._attempt_at(event, message, 0)
        reprieve = await self.processor.reprieve(attempt, death.reason or "")
        if isinstance(reprieve, Result):
            return Verdict("done", "its job has ended")
        return self.policy.verdict(reprieve, event.attempt) if reprieve else death

    def _without_outcome(
        self, event: WorkloadEvent, received: Received, wait: Suspension
    ) -> Verdict:
        """An ordered message waits, as only its key's record may end it. Others use an attempt."""
        return self.policy.verdict(
            wait if received.in_turn else Failure(wait.reason), event.attempt
        )

    async def _note(self, event: WorkloadEvent, verdict: Verdict) -> None:
        if verdict.kind == "dead-letter":
            await self.note_death(event, verdict.reason or "")

    async def note_death(self, event: WorkloadEvent, reason: str) -> None:
        logger.error("Event %s is a dead letter: %s", event.event_id, reason)
        if self.reasons:
            await record_reason(self.reasons, event, reason, self.runtime.now_ms())
