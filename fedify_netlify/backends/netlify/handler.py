"""Reads an Async Workloads event for the pipeline."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import MISSING

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.envelopes import message_of, read_envelope
from fedify_netlify.backends.netlify.noting import note_verdict, remake_letter
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.concurrency.blocking import AnyStore, Facade, unwrap
from fedify_netlify.concurrency.loops import detach
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.events import Handler, Verdict, WorkloadEvent
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.messages import wake_up_of
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.wire import explain, given
from fedify_netlify.durable.notes import DIED, REMADE
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.owed import SweepRequest
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Result
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS, Pipeline, Received
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import describe_error
from fedify_netlify.throttling.limits import TICKET, Limits, has_ticket, ticket_in

if TYPE_CHECKING:
    from fedify_netlify.durable.sweep import Sweep, Upkeep
    from fedify_netlify.generated.models.limit_record import Ticket
    from fedify_netlify.generated.models.probe import Probe
    from fedify_netlify.ordering.backlogs import Backlogs
    from fedify_netlify.throttling.gate import Gate

logger = get_logger()

_DIED_UNSEEN = "Netlify gave its event up: its process was killed, or never gave a verdict"


def create_netlify_queue_handler(
    *,
    queue: NetlifyMessageQueue | Facade[MessageQueue],
    federation: Any,
    context_data: Any = None,
    max_retries: int = limits.DEFAULT_MAX_RETRIES,
    backoff: Sequence[Duration] = limits.DEFAULT_BACKOFF,
    timeout: Duration | None = None,
    dead_letter_kv: AnyStore | None = None,
    task_retries: Mapping[str, int] | None = None,
    task_rates: Mapping[str, str] | None = None,
    task_concurrency: Mapping[str, int] | None = None,
    limits_kv: AnyStore | None = None,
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
    queue = unwrap(queue)
    if not isinstance(queue, NetlifyMessageQueue):
        raise TypeError("queue must be a NetlifyMessageQueue.")
    limit = None if timeout is None else as_timedelta(timeout, "timeout")
    if limit is not None and limit <= timedelta(0):
        raise ValueError("timeout must be positive.")
    task_limits = Limits.checked(
        queue.event_name,
        task_rates or {},
        task_concurrency or {},
        unwrap(limits_kv) or queue.ordering_kv,
    )
    return NetlifyPipeline(
        queue=queue,
        task_limits=task_limits,
        processor=Processor(unwrap(federation), context_data, queue=queue),
        policy=RetryPolicy.checked(max_retries, backoff, task_retries),
        runtime=queue.client.runtime,
        timeout=limit,
        reasons=unwrap(dead_letter_kv) or queue.ordering_kv,
    ).handle


@dataclass(kw_only=True, eq=False, repr=False)
class NetlifyPipeline(Pipeline):
    queue: NetlifyMessageQueue
    digests: Callable[[], list[str]] = list
    """Of the settings that it was made from, for `doctor` to compare with its own."""
    task_limits: Limits = field(default_factory=Limits)
    upkeep: Callable[[], "Upkeep | None"] = lambda: None
    reports_deaths: bool = False
    """Whether an alert tells of each dead letter."""

    async def handle(self, event: WorkloadEvent) -> Verdict:
        if _asks_for_a_sweep(event):
            return await self._sweep(event)
        if (probe := _probe_in(event)) and not self.refusal(event):
            return await self._answer(probe, Verdict("done", " ".join(self.digests())))
        started = asyncio.get_running_loop().time()
        if letter := await self._remade_letter(event):
            return letter
        if self._must_hand_on(event):
            return await self._hand_on(event, started)
        return await self._noted(event, await super().handle(event), started)

    async def cannot_run(self, event: WorkloadEvent, reason: str) -> Verdict:
        if probe := _probe_in(event):
            return await self._answer(probe, Verdict("dead-letter", reason))
        if _asks_for_a_sweep(event):
            return await self._sweep(event)
        if letter := await self._remade_letter(event):
            return letter
        started, notes = asyncio.get_running_loop().time(), self._waiting(event).notes
        is_owed = notes and notes.covers(message_of(event.event_data))
        if (is_owed or has_ticket(event.event_data)) and not self.refusal(event):
            # The message is not at fault, so it waits for the code to be mended.
            return await self._noted(event, Verdict("sleep", reason, None, "trouble"), started)
        return await self._noted(event, await super().cannot_run(event, reason), started)

    def refusal(self, event: WorkloadEvent) -> str | None:
        if event.event_name.lower() != self.queue.event_name.lower():
            return (
                f"the event {event.event_name!r} reached the handler of {self.queue.event_name!r}"
                " (check the consumer's url)"
            )
        context = event.deploy_context or self.runtime.environ.get("CONTEXT")
        return self.queue.driver.context_refusal(context)

    def host_seconds(self, event: WorkloadEvent) -> float:
        is_background = self.queue.background or event.takes == "long"
        limit = limits.BACKGROUND_TIMEOUT if is_background else limits.FUNCTION_TIMEOUT
        return (event.timeout or limit - limits.FUNCTION_RESERVE).total_seconds()

    def read(self, event: WorkloadEvent) -> Received:
        position, defect = read_envelope(event.event_data)
        try:
            if position:
                self.queue.driver.ledger(position.key)
        except (TypeError, ValueError) as error:
            return Received(defect=defect or str(error))
        return Received(message_of(event.event_data), defect, position)

    def is_in_place(self, event: WorkloadEvent, message: object) -> bool:
        return event.takes in ("all", "long" if self.queue.driver.is_long(message) else "short")

    def gate(
        self, event: WorkloadEvent, message: Mapping[str, Any], ticket: "Ticket | None" = None
    ) -> "Gate | None":
        if (task := ticket.task if ticket else self.task_limits.task_of(message)) is None:
            return None
        # Not at the top: a queue without limits starts without these.
        from fedify_netlify.throttling.gate import Gate
        from fedify_netlify.throttling.line import Line

        store = ticket.store if ticket else self.task_limits.store
        key = given(ticket.key, None) if ticket else self.task_limits.key_of(task, message)
        line = Line(self.task_limits, task, store, self.runtime, self._waiting(event), key)
        return Gate(line, event, ticket)

    def sweep(self, event: WorkloadEvent | None = None) -> "Sweep":
        from fedify_netlify.backends.netlify.sweeping import queue_sweep

        return queue_sweep(self.queue, self.task_limits, self._waiting(event), self.upkeep())

    async def decide(
        self, event: WorkloadEvent, received: Received, seconds: float
    ) -> tuple[Verdict, int]:
        data = event.event_data
        try:
            ticket = ticket_in(data)
        except ValidationError as error:
            return Verdict("dead-letter", f"malformed envelope: {TICKET}: {explain(error)}"), 0
        if received.defect and not received.position:
            if isinstance(data, dict) and data.get(DIED):
                return Verdict("done", "told of a dead letter"), 0
            return await super().decide(event, received, seconds)
        number = event.attempt + (given(ticket.attempts, 0) if ticket else 0)
        attempt = self.attempt_at(event, received, number, seconds)
        try:
            if ticket and ticket.place is MISSING:
                await self._waiting(event).book_sweep()
                return Verdict("done", "the sweep watches its line from now on"), number
            if self.policy.is_last(event.attempt):
                # A second delivery may have settled its note, and only that would tell of a kill.
                await self._waiting(event).adopt(event)
            gate = self.gate(event, received.message, ticket)
            if gate:
                await gate.arrive()
            try:
                return await self._decide_with(gate, attempt, received, seconds)
            finally:
                if gate:
                    await gate.leave()
        except Exception as error:
            # The message is not at fault, so it keeps its attempts, and its event stays durable.
            reason = describe_error(error, received.message)
            logger.error("Event %s waits, as a store failed: %s", event.event_id, reason)
            return Verdict("sleep", reason, waits_for="trouble"), number

    async def _decide_with(
        self, gate: "Gate | None", attempt: Attempt, received: Received, seconds: float
    ) -> tuple[Verdict, int]:
        event, position = attempt.event, received.position
        if event.event_data.get(DIED):
            return await self._after_unseen_death(attempt), attempt.number
        if position is None:
            return self.policy.verdict(await self.run(attempt, gate), event.attempt), attempt.number
        # Not at the top: a function starts without ordering, until a message has a key.
        from fedify_netlify.ordering.consumer import DUPLICATE, PARKED, consume, resume
        from fedify_netlify.ordering.runner import Runner

        ledger, waiting = self.queue.driver.ledger(position.key), self._waiting(event)
        runner = Runner(self, ledger, waiting, self._backlogs, event, gate, seconds)
        is_wake_up = not received.defect and bool(wake_up_of(received.message))
        if is_wake_up or (has_ticket(event.event_data) and not received.defect):
            verdict = await resume(runner, position.sequence, is_wake_up=is_wake_up)
        else:
            verdict = await consume(runner, position.sequence, defect=received.defect)
        wait = None
        if verdict is PARKED and waiting.notes and waiting.notes.covers(received.message):
            wait = await self.processor.tell(attempt, lambda stage: stage.park(attempt))
        elif verdict is DUPLICATE:
            wait = await self.processor.tell(attempt, lambda stage: stage.drop(attempt))
        elif verdict.kind == "dead-letter" and not received.defect:
            verdict = await self._buried(attempt, verdict, is_unseen=False)
        return self.policy.verdict(wait, event.attempt) if wait else verdict, runner.attempt

    @cached_property
    def _backlogs(self) -> "Backlogs":
        from fedify_netlify.ordering.backlogs import Backlogs

        return Backlogs()

    async def _remade_letter(self, event: WorkloadEvent) -> Verdict | None:
        if not (isinstance(event.event_data, dict) and REMADE in event.event_data):
            return None
        notes = None if self.refusal(event) else self._waiting(event).notes
        return await remake_letter(notes, event) if notes else None

    def _must_hand_on(self, event: WorkloadEvent) -> bool:
        data = event.event_data
        if event.takes != "short" or self.is_in_place(event, message_of(data)):
            return False
        if data.get(DIED) or self.refusal(event):
            return False
        if len(stringify(data).encode()) > limits.MAX_BACKGROUND_EVENT_BYTES:
            # It was sent before its task was long, or by a producer that does not know.
            logger.warning(
                "Event %s is too large for a background function, so it has the usual time",
                event.event_id,
            )
            return False
        return True

    async def _hand_on(self, event: WorkloadEvent, started: float) -> Verdict:
        """Its note stays as it is, and so covers the new event."""
        try:
            async with asyncio.timeout(self.host_seconds(event) / 2):
                await self.queue.driver.hand_on(event)
        except (FedifyNetlifyError, TimeoutError) as error:
            reason = f"it could not be sent to the background function: {error!r}"
            logger.error("Event %s waits, as %s", event.event_id, reason)
            return await self._noted(event, Verdict("sleep", reason, None, "trouble"), started)
        return Verdict("done", "handed on to the background function")

    async def _buried(self, attempt: Attempt, death: Verdict, *, is_unseen: bool) -> Verdict:
        """A job may have ended by another event, long before this one comes."""
        reason = death.reason or ""
        outcome = await self.processor.tell(
            attempt, lambda stage: stage.bury(attempt, reason, is_unseen=is_unseen)
        )
        if isinstance(outcome, Result):
            return Verdict("done", "its job no longer needs it")
        return self.policy.verdict(outcome, attempt.event.attempt) if outcome else death

    async def _after_unseen_death(self, attempt: Attempt) -> Verdict:
        """For the notice that the sweep sends. The dead letter is the event that it tells of."""
        verdict = await self._buried(attempt, Verdict("dead-letter", _DIED_UNSEEN), is_unseen=True)
        if verdict.kind != "dead-letter":
            return verdict
        if position := attempt.position:
            from fedify_netlify.ordering.consumer import release_dead

            ledger = self.queue.driver.ledger(position.key)
            await release_dead(ledger, self._waiting(attempt.event), position.sequence)
        return Verdict("done", "told of a dead letter")

    def _waiting(self, event: WorkloadEvent | None) -> Waiting:
        waiting, limits = self.queue.driver.waiting(event), self.task_limits
        return waiting if waiting.kv else replace(waiting, kv=limits.find_store(limits.store))

    async def _sweep(self, event: WorkloadEvent) -> Verdict:
        """The scheduled function's request is not repeated, since its next comes anyway."""
        try:
            if not self.refusal(event):
                request, seconds = (
                    SweepRequest.from_wire(event.event_data),
                    self.host_seconds(event),
                )
                async with asyncio.timeout(seconds - ANSWERING_SECONDS):
                    await self.sweep(event).run(request, seconds)
        except (FedifyNetlifyError, TimeoutError) as error:
            logger.error("The sweep of %r failed: %r", self.queue.event_name, error)
            if "at" in event.event_data:
                return Verdict("sleep", f"the sweep failed: {error}", waits_for="trouble")
        except ValueError as error:
            logger.error("The sweep of %r failed: %s", self.queue.event_name, error)
        return Verdict("done", "swept")

    async def _noted(self, event: WorkloadEvent, verdict: Verdict, started: float) -> Verdict:
        notes = self._waiting(event).notes
        if notes and isinstance(event.event_data, dict) and not self.refusal(event):
            noting = note_verdict(notes, event, verdict, self.policy, self.reports_deaths)
            left = started + self.host_seconds(event) - asyncio.get_running_loop().time()
            # A slow store must not cost the event its verdict. The host waits for detached work.
            await asyncio.wait([detach(noting)], timeout=max(left - ANSWERING_SECONDS, 0))
        return verdict

    async def _answer(self, probe: "Probe", verdict: Verdict) -> Verdict:
        from fedify_netlify.backends.netlify import probes

        return await probes.answer(probe, verdict, self.queue.client)


def _probe_in(event: WorkloadEvent) -> "Probe | None":
    if not isinstance(event.event_data, Mapping) or "message" in event.event_data:
        return None
    # Not at the top: only `doctor` sends one.
    from fedify_netlify.backends.netlify import probes

    return probes.probe_in(event.event_data)


def _asks_for_a_sweep(event: WorkloadEvent) -> bool:
    data = event.event_data
    return isinstance(data, dict) and data.get("sweep") is True and "message" not in data
