"""Reads a pulled message for the pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from fedify_netlify.backends.cloudflare.wrapper import read_wrapper
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.wire import explain
from fedify_netlify.generated.models.envelope import OpaqueMessage
from fedify_netlify.invocation.attempts import Stage
from fedify_netlify.invocation.pipeline import Pipeline, Received
from fedify_netlify.throttling.gate import Gate
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import Line


@dataclass(kw_only=True)
class CloudflarePipeline(Pipeline):
    """An event's data is the message's body."""

    limits: Limits = field(default_factory=Limits)

    def gate(self, event: WorkloadEvent, message: Mapping[str, Any]) -> Stage | None:
        if (task := self.limits.task_of(message)) is None:
            return None
        key = self.limits.key_of(task, message)
        return Gate(Line(self.limits, task, self.limits.store, self.runtime, None, key), event)

    def read(self, event: WorkloadEvent) -> Received:
        try:
            message = read_wrapper(event.event_data).message
            OpaqueMessage.from_wire(message)
        except ValidationError as error:
            return Received(defect=f"not a Fedify message: {explain(error)}")
        except ValueError as error:
            return Received(defect=str(error))
        if self.policy.is_last(event.attempt - 1):
            return Received(defect="it has no attempt left, and its last one was never reported")
        return Received(message)

    async def handle(self, event: WorkloadEvent) -> Verdict:
        """A retry always has its delay, since Cloudflare does not know the backoff."""
        verdict = await super().handle(event)
        if verdict.kind != "retry":
            return verdict
        return replace(verdict, delay=self.policy.wait_after(event.attempt, verdict.delay))

    async def note_death(self, event: WorkloadEvent, reason: str) -> None:
        """The pull consumer keeps the whole letter, with its reason."""
