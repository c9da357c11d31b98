"""Reads an Async Workloads event for the pipeline."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.events import FOR_A_LIMIT, Handler, Verdict, WorkloadEvent
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import detach
from fedify_netlify.core.secrets import describe_error
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import ParkedMessage
from fedify_netlify.generated.models.owed import SweepRequest
from fedify_netlify.generated.models.probe import Probe, ProbeAnswer
from fedify_netlify.invocation.attempts import Processor
from fedify_netlify.invocation.outcomes import Outcome, Suspension
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS, Pipeline, Received
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.netlify import limits, probes
from fedify_netlify.netlify.envelopes import message_of, read_envelope
from fedify_netlify.netlify.noting import note_verdict
from fedify_netlify.netlify.queue import NetlifyMessageQueue
from fedify_netlify.ordering.backlogs import Backlogs
from fedify_netlify.ordering.consumer import consume
from fedify_netlify.ordering.gaps import GapPolicy
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.runner import QueueRules, Runner
from fedify_netlify.throttling.hosting import gates_for
from fedify_netlify.throttling.limits import TICKET, Limits, has_ticket

if TYPE_CHECKING:
    from fedify_netlify.durable.sweep import Sweep

logger = get_logger()


def create_netlify_queue_handler(
    *,
    queue: NetlifyMessageQueue,
    federation: Any,
    context_data: Any = None,
    max_retries: int = limits.DEFAULT_MAX_RETRIES,
    backoff: Sequence[Duration] = limits.DEFAULT_BACKOFF,
    timeout: Duration | None = None,
    dead_letter_kv: KvStore | None = None,
    task_retries: Mapping[str, int] | None = None,
    task_rates: Mapping[str, str] | None = None,
    task_concurrency: Mapping[str, int] | None = None,
    limits_kv: KvStore | None = None,
) -> Handler:
    """Makes the async function from an event to its verdict.

    `federation` has `process_queued_task(context_data, message)`, or is a factory of such an
    object. The factory, and `context_data` if it is callable, are called with each event.

    `max_retries` and `backoff` must be those of the function's `asyncWorkloadConfig`; a handler
    made from the YAML has them already. `timeout` shortens the time that a message may run.
    Reasons for dead letters go to `dead_letter_kv`, by default the queue's ordering store.
    `task_retries` gives tasks, by name, fewer retries than `max_retries`. `task_rates` and
    `task_concurrency` are counted in `limits_kv`, by default the queue's ordering store.
    """
    if not isinstance(queue, NetlifyMessageQueue):
        raise TypeError("queue must be a NetlifyMessageQueue.")
    limit = None if timeout is None else as_timedelta(timeout, "timeout")
    if limit is not None and limit <= timedelta(0):
        raise ValueError("timeout must be positive.")
    task_limits = Limits.checked(
        queue.event_name, task_rates or {}, task_concurrency or {}, limits_kv or queue.ordering_kv
    )
    return NetlifyPipeline(
        queue=queue,
        task_limits=task_limits,
        processor=Processor(federation, context_data, gates_for(task_limits, queue.client.runtime)),
        policy=RetryPolicy.checked(max_retries, backoff, task_retries),
        runtime=queue.client.runtime,
        timeout=limit,
        reasons=dead_letter_kv or queue.ordering_kv,
    ).handle


@dataclass(kw_only=True)
class NetlifyPipeline(Pipeline):
    queue: NetlifyMessageQueue
    digests: Callable[[], list[str]] = list
    """Of the settings that it was made from, for `doctor` to compare with its own."""
    task_limits: Limits = field(default_factory=Limits)
    backlogs: Backlogs = field(default_factory=Backlogs)

    sweep: Callable[[], "Sweep | None"] = lambda: None
    reports_deaths: bool = False
    """Whether an alert tells of each dead letter."""

    async def handle(self, event: WorkloadEvent) -> Verdict:
        if _asks_for_a_sweep(event):
            return await self._sweep(event)
        started = asyncio.get_running_loop().time()
        return await self._noted(event, await self._handle(event), started)

    async def _sweep(self, event: WorkloadEvent) -> Verdict:
        """It is never retried, since the next comes by itself."""
        try:
            if not self.refusal(event) and (sweep := self.sweep()):
                missed = given(SweepRequest.from_wire(event.event_data).missed, [])
                await sweep.run(self.host_seconds(event), missed)
        except (FedifyNetlifyError, ValueError) as error:
            logger.error("The sweep of %r failed: %s", self.queue.event_name, error)
        return Verdict("done", "swept")

    async def _noted(self, event: WorkloadEvent, verdict: Verdict, started: float) -> Verdict:
        notes = self.queue._notes_during(event)
        if notes and isinstance(event.event_data, dict) and not self.refusal(event):
            noting = note_verdict(notes, event, verdict, self.policy, self.reports_deaths)
            left = started + self.host_seconds(event) - asyncio.get_running_loop().time()
            # A slow store must not cost the event its verdict. The host waits for detached work.
            await asyncio.wait([detach(noting)], timeout=max(left - ANSWERING_SECONDS, 0))
        return verdict

    async def _handle(self, event: WorkloadEvent) -> Verdict:
        if (probe := probes.probe_in(event.event_data)) and not self.refusal(event):
            return await self._answer(probe, Verdict("done", " ".join(self.digests())))
        may_wait = self.task_limits.by_task and isinstance(event.event_data, dict)
        if (may_wait or has_ticket(event.event_data)) and not self.refusal(event):
            from fedify_netlify.throttling.parking import Parking

            return await Parking(self, self.task_limits, self._send, event).handle(super().handle)
        return await super().handle(event)

    async def cannot_run(self, event: WorkloadEvent, reason: str) -> Verdict:
        if probe := probes.probe_in(event.event_data):
            return await self._answer(probe, Verdict("dead-letter", reason))
        if _asks_for_a_sweep(event):
            return await self._sweep(event)
        started, notes = asyncio.get_running_loop().time(), self.queue._notes_during(event)
        is_owed = notes and notes.covers(message_of(event.event_data))
        if (is_owed or has_ticket(event.event_data)) and not self.refusal(event):
            # The message is not at fault, so it waits for the code to be mended.
            return await self._noted(event, Verdict("sleep", reason), started)
        return await self._noted(event, await super().cannot_run(event, reason), started)

    async def attempt(
        self, event: WorkloadEvent, message: Mapping[str, Any], seconds: float
    ) -> Outcome:
        outcome = await super().attempt(event, message, seconds)
        is_throttled = isinstance(outcome, Suspension) and outcome.wait == FOR_A_LIMIT
        if is_throttled and self.queue._position_of(event.event_data):
            return await self.processor.hold_back(self._attempt_at(event, message, 0)) or outcome
        return outcome

    def refusal(self, event: WorkloadEvent) -> str | None:
        if event.event_name.lower() != self.queue.event_name.lower():
            return (
                f"the event {event.event_name!r} reached the handler of {self.queue.event_name!r}"
                " (check the consumer's url)"
            )
        return self.queue.context_refusal(
            event.deploy_context or self.runtime.environ.get("CONTEXT")
        )

    def host_seconds(self, event: WorkloadEvent) -> float:
        limit = limits.BACKGROUND_TIMEOUT if self.queue.background else limits.FUNCTION_TIMEOUT
        return (event.timeout or limit - limits.FUNCTION_RESERVE).total_seconds()

    def read(self, event: WorkloadEvent) -> Received:
        position, defect = read_envelope(event.event_data)
        if position is None:
            return Received(None if defect else event.event_data["message"], defect)
        try:
            ledger = self.queue.ledger(position.key)
        except (TypeError, ValueError) as error:
            return Received(defect=defect or str(error))
        return Received(
            event.event_data.get("message"),
            in_turn=partial(self._in_turn, event, ledger, position.sequence, defect),
        )

    async def _send(self, envelope: dict[str, Any], chain: Sequence[str]) -> None:
        await self.queue.resend(
            ParkedMessage.model_construct(event_data=envelope, event_chain=list(chain)),
            is_owed="keeper" in envelope[TICKET],
        )

    async def _answer(self, probe: Probe, verdict: Verdict) -> Verdict:
        """Sends the answer itself on the local platform, and behind a function of 0.1.0."""
        if given(probe.relayed, False):
            return verdict
        answer = ProbeAnswer(
            answers=probe.doctor_probe, verdict=verdict.kind, reason=verdict.reason or ""
        )
        try:
            sent = await self.queue.client.send(
                probes.OWN_EVENT, answer, delay=probes.ANSWER_LIFETIME, priority=probes.PRIORITY
            )
        except FedifyNetlifyError as error:
            return Verdict("dead-letter", str(error))
        if sent.reason:
            return Verdict("dead-letter", sent.reason)
        return Verdict("done", "answered a probe of `doctor`")

    async def _held(self, key: str) -> dict[int, int] | None:
        # Imported here, since few invocations ever find a gap.
        from fedify_netlify.netlify.held_events import held_sequences

        return await held_sequences(self.runtime, self.queue.event_name, key)

    async def _in_turn(
        self,
        event: WorkloadEvent,
        ledger: Ledger,
        sequence: int,
        defect: str | None,
        seconds: float,
    ) -> tuple[Verdict, int]:
        queue = self.queue
        timeout = queue.ordering_gap_timeout
        gaps = GapPolicy(timeout, self._held) if timeout else None
        rules = QueueRules(queue.resend, queue.ordering_retry_delay, gaps, self.backlogs)
        runner = Runner(self, rules, ledger, event, seconds)
        try:
            return await consume(runner, sequence, defect=defect), runner.attempt
        except Exception as error:
            # The message is not at fault, so it keeps its attempts, and its event stays durable.
            reason = describe_error(error, event.event_data.get("message"))
            logger.error("Event %s waits, as its ordering store failed: %s", event.event_id, reason)
            return Verdict("sleep", reason), event.attempt


def _asks_for_a_sweep(event: WorkloadEvent) -> bool:
    data = event.event_data
    return isinstance(data, dict) and data.get("sweep") is True and "message" not in data
