"""Ends a throttled message's event and keeps the message in its line, around the pipeline.

Netlify's scheduler delivers nothing while over 2,000 events are due, so waiters cannot sleep.
"""

import asyncio
from dataclasses import replace
from datetime import timedelta

from pydantic import ValidationError

from fedify_netlify.core.events import FOR_A_LIMIT, Handler, Verdict, WorkloadEvent
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.wire import explain, given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.limit_record import Ticket, Waiter
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS, Pipeline
from fedify_netlify.throttling.gate import current_visit
from fedify_netlify.throttling.keeper import make_rounds
from fedify_netlify.throttling.limits import THROTTLED, TICKET, Limits
from fedify_netlify.throttling.line import Line, Send, Visit
from fedify_netlify.throttling.permits import Permits
from fedify_netlify.throttling.places import place_of

logger = get_logger()

# The scheduler can add two minutes to a sleep. A shorter wait is spent in invocations.
_WORTH_A_SLEEP_MS = 120_000
_RELAY_SECONDS = 4
_ARRIVING_MS = 1000

_PARKED = Verdict("done", "parked until its task's rate or concurrency allows it")


class Parking:
    """For one event."""

    def __init__(
        self, pipeline: Pipeline, limits: Limits, send: Send, event: WorkloadEvent
    ) -> None:
        self.pipeline, self.limits, self.event = pipeline, limits, event
        self._visit = Visit(event.event_id, send, place_of(event))
        self._deadline = _loop_time() + (pipeline.host_seconds(event) or 0)

    async def handle(self, decide: Handler) -> Verdict:
        """`decide` is the pipeline's own way from an event to its verdict."""
        data = self.event.event_data
        try:
            ticket = Ticket.from_wire(data[TICKET]) if TICKET in data else None
        except ValidationError as error:
            return Verdict("dead-letter", f"malformed envelope: {TICKET}: {explain(error)}")
        try:
            return await self._handle(ticket, decide)
        except (FedifyNetlifyError, TimeoutError) as error:
            # The message is not at fault, so it keeps its attempts, and its event stays durable.
            reason = str(error) or "the store of its task's limits was too slow"
            logger.error("Event %s waits: %s", self.event.event_id, reason)
            return Verdict("sleep", reason)

    async def _handle(self, ticket: Ticket | None, decide: Handler) -> Verdict:
        visit, used = self._visit, 0
        if ticket:
            async with self._in_time():
                if token := given(ticket.keeper, None):
                    return await make_rounds(
                        self._line(ticket), token, is_frail=self.event.attempt > 0
                    )
                visit.place, visit.was_called = given(ticket.place, visit.place), True
                used = visit.carried = given(ticket.attempts, 0)
                # Before its call is struck out, or a listing could have it called twice.
                await self._line(ticket).unpark(visit.place)
        envelope = {name: value for name, value in self.event.event_data.items() if name != TICKET}
        event = replace(
            self.event,
            event_data=envelope,
            attempt=self.event.attempt + used,
            timeout=timedelta(seconds=self._seconds_left()),
        )
        mark = current_visit.set(visit)
        try:
            verdict = await decide(event)
        finally:
            current_visit.reset(mark)
        is_throttled = verdict.wait == FOR_A_LIMIT
        if ticket and not visit.is_admitted and not (is_throttled and visit.due):
            await self._strike_out(ticket, visit.place)
        if is_throttled:
            return await self._wait(event, visit)
        if used and verdict.kind == "retry":
            # Netlify's backoff goes by this event's attempts alone.
            return replace(
                verdict, delay=self.pipeline.policy.wait_after(event.attempt, verdict.delay)
            )
        return verdict

    async def _strike_out(self, ticket: Ticket, place: str) -> None:
        """For a waiter that was called and took no permit. Failing that, its call expires."""
        try:
            async with self._in_time():
                await self._line(ticket).move_on(lambda permits: permits.forget(place))
        except (FedifyNetlifyError, TimeoutError) as error:
            logger.warning("The line of %r is left to its keeper: %r", ticket.task, error)

    async def _wait(self, event: WorkloadEvent, visit: Visit) -> Verdict:
        task, runtime = event.event_data["message"]["taskName"], self.pipeline.runtime
        line = self._line(Ticket(task=task, store=self.limits.store))
        place = visit.place
        if visit.due:
            wait_ms = max(visit.due - runtime.now_ms(), 1)
            if line.is_punctual or wait_ms > _WORTH_A_SLEEP_MS:
                return Verdict("sleep", THROTTLED, timedelta(milliseconds=wait_ms), FOR_A_LIMIT)
            seconds = min((wait_ms - _ARRIVING_MS) / 1000, self._seconds_left() - _RELAY_SECONDS)
            await runtime.clock.sleep(max(seconds, 0))

        def call_again(permits: Permits) -> None:
            if visit.due:
                permits.forget(place)
                permits.record.upcoming.insert(0, place)

        waiter = Waiter(
            version=1,
            envelope=stringify(event.event_data),
            event_chain=list(event.event_chain),
            attempts=event.attempt,
        )
        async with self._in_time():
            await line.join(place, waiter, call_again)
        return _PARKED

    def _line(self, ticket: Ticket) -> Line:
        return Line(self.limits, ticket.task, ticket.store, self.pipeline.runtime, self._visit)

    def _in_time(self) -> asyncio.Timeout:
        return asyncio.timeout(self._seconds_left() - ANSWERING_SECONDS * 2)

    def _seconds_left(self) -> float:
        return max(self._deadline - _loop_time(), 0.001)


def _loop_time() -> float:
    return asyncio.get_running_loop().time()
