"""The stage that lets a task run only with a permit, and otherwise parks it in its line."""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial

from fedify_netlify.concurrency.loops import detach
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.lease import Lease
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.limit_record import Ticket, Waiter
from fedify_netlify.invocation.attempts import LATE, Attempt, Next, Stage
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension
from fedify_netlify.text.logs import get_logger
from fedify_netlify.throttling.limits import RELAY_SHARE, THROTTLED, TICKET, WORTH_A_SLEEP_MS
from fedify_netlify.throttling.line import Line
from fedify_netlify.throttling.permits import Permits, slack_ms
from fedify_netlify.throttling.places import place_of

logger = get_logger()

_POLL_MS = 5000
# A run waits for the rate within its invocation, if that takes little of its time.
_LONGEST_WAIT_MS, _WAIT_SHARE = 3000, 0.15
_LONGEST_LEAD_MS = 1000
# A job takes its lease this long before its start, if it has that long to wait.
_PREPARING_MS = 400
# A newcomer that keeps losing the race for the record joins the line, which is quicker for all.
_NEWCOMERS_TRIES = 3
_TRIES_TO_START_ON_TIME = 3
_LONGEST_INVOCATION_SECONDS = 900

_PARKED = Suspension("limit", "parked until its task's rate or concurrency allows it", None, True)
_TOO_SLOW = Suspension("limit", "its store was too slow for it to start within its task's rate")


class Gate(Stage):
    """For one event. `ticket` is there if the line has sent it."""

    def __init__(self, line: Line, event: WorkloadEvent, ticket: Ticket | None = None) -> None:
        self._line, self._event, self._ticket = line, event, ticket
        self._now = line.runtime.now_ms
        self._created_at = self._now()
        self._place = given(ticket.place, "") if ticket else ""
        self._has_answered = ticket is None
        """Whether the record no longer counts on this event, or knows where it waits."""
        self._start_at: int | None = None
        self._due: int | None = None
        """When the rate will let it start, if it has to wait for that."""
        self._heads_line = self._is_inline = False
        self._taken: Permits | None = None
        self._calling: list[asyncio.Task[object]] = []

    @property
    def line(self) -> Line:
        return self._line

    async def arrive(self) -> None:
        """Before its call is struck out, or a listing could have it called twice."""
        if self._ticket and self._line.waiting:
            await self._line.waiting.adopt(self._event)
            await self._line.unpark(self._place)

    async def leave(self) -> None:
        """For a waiter that was called, and was turned away before the gate."""
        if not self._has_answered:
            try:
                await self._line.move_on(lambda permits: permits.forget(self._place))
            except FedifyNetlifyError as error:
                logger.warning("The line of %r is left to the sweep: %s", self._line.task, error)

    async def admit(self, attempt: Attempt, call_next: Next) -> Outcome:
        self._is_inline = attempt.inline is not None
        self._may_have_copy = bool(self._line.waiting and not (self._ticket or self._is_inline))
        self._deadline = min(attempt.deadline, _loop_time() + _LONGEST_INVOCATION_SECONDS)
        self._seconds, self._lease = self._seconds_left(), Lease(self._line.runtime, self._deadline)
        try:
            try:
                # A job has read its record, and has yet to write it.
                if not await self._take(2 * (self._now() - self._created_at)):
                    return await self._wait(attempt)
                assert self._start_at is not None
                await self._line.runtime.sleep_until(self._start_at - _PREPARING_MS)
            except FedifyNetlifyError as error:
                return self._after_trouble(error)
            with self._holding_on():
                outcome = await call_next(attempt)
            # A job's stays until its end: a second delivery that parked it took their note away.
            if isinstance(outcome, Result) or (isinstance(outcome, Failure) and outcome.permanent):
                self._remove_copy()
        finally:
            if self._taken:
                # A slow store must not cost the run its verdict: the host waits for detached work.
                await asyncio.wait([detach(self._let_go())], timeout=self._seconds_left())
        try:
            return await self._wait(attempt) if outcome is _TOO_SLOW else outcome
        except FedifyNetlifyError as error:
            return self._after_trouble(error)

    async def run(self, attempt: Attempt, call_next: Next) -> Outcome:
        """The rate counts when the code starts, so a run that is late takes another start."""
        if not attempt.job:
            self._remove_copy()
        for tries_left in reversed(range(_TRIES_TO_START_ON_TIME)):
            assert self._start_at is not None
            assert self._taken is not None
            try:
                lead = 2 * (self._now() - self._taken.now)
                await self._line.runtime.sleep_until(self._start_at)
                if self._seconds_left() < self._seconds / 2:
                    break
                if not self._is_late():
                    outcome = await call_next(replace(attempt, is_late=self._is_late))
                    if outcome is not LATE:
                        return outcome
                if not (tries_left and await self._take(lead)):
                    break
            except FedifyNetlifyError as error:
                return self._after_trouble(error)
        return _TOO_SLOW

    def _is_late(self) -> bool:
        rate = self._line.limit.rate
        return bool(rate and self._start_at and self._now() >= self._start_at + slack_ms(rate))

    async def _take(self, least_lead: int) -> bool:
        line, asked, tries = self._line, self._now(), 0
        is_next, missed = self._taken is not None, self._start_at

        def take(permits: Permits) -> None:
            nonlocal tries, is_next
            tries += 1
            self._start_at, self._due, self._heads_line = None, None, False
            is_next |= permits.is_called(self._place)
            if not is_next and (permits.has_line or (line.waiting and tries > _NEWCOMERS_TRIES)):
                # A chunk has no place in the line, and so must know when to ask again.
                start = permits.next_start(permits.now, None) if self._is_inline else 0
                self._due = start if start - permits.now > WORTH_A_SLEEP_MS else None
                return
            if permits.is_full:
                return
            # Far enough ahead for the write to have returned, going by how long the read took.
            lead = min(
                least_lead + 2 * (permits.now - asked), _LONGEST_LEAD_MS * (1 + bool(missed))
            )
            earliest = permits.now + (lead if line.limit.rate else 0)
            start = permits.next_start(earliest, missed)
            if start - earliest > self._patience_ms:
                self._due, self._heads_line = start, bool(self._ticket) and is_next
                if self._heads_line:
                    permits.keep_call(self._place, start)
                return
            self._start_at = start
            permits.forget(self._place)
            permits.count_start(start, missed)
            permits.hold(self._lease.expiry())
            line.plan(permits, start)

        permits = await line.change(take)
        if self._start_at is None:
            return False
        self._taken, self._has_answered = permits, True
        self._calling.append(detach(line.carry_out(permits)))
        return True

    async def _wait(self, attempt: Attempt) -> Suspension:
        line, now = self._line, self._now()
        if attempt.inline:
            # Its chunk does the waiting, for all of its children.
            left = timedelta(milliseconds=self._due - now) if self._due else None
            return Suspension("limit", THROTTLED, left)
        wait = max(self._due - now, 1) if self._due else _POLL_MS
        if not line.waiting or (self._heads_line and wait > WORTH_A_SLEEP_MS):
            self._has_answered = True
            return Suspension("limit", THROTTLED, timedelta(milliseconds=wait))
        if self._heads_line:
            relay = int(self._seconds_left() * RELAY_SHARE * 1000)
            await line.runtime.sleep_until(now + min(wait - self._patience_ms // 3, relay))
        place = self._place or place_of(self._event)

        def rejoin(permits: Permits) -> None:
            permits.forget(place if self._ticket else None)
            if self._heads_line:
                permits.record.upcoming.insert(0, place)

        envelope = {name: value for name, value in self._event.event_data.items() if name != TICKET}
        waiter = Waiter(
            version=1,
            envelope=stringify(envelope),
            event_chain=list(self._event.event_chain),
            attempts=attempt.number,
            context=or_missing(line.waiting.context),
            key=or_missing(line.key),
        )
        self._has_answered = True
        await asyncio.gather(*self._calling, return_exceptions=True)
        await line.join(place, waiter, rejoin)
        return _PARKED

    def _remove_copy(self) -> None:
        """An earlier invocation of this event may have parked it, and then been killed."""
        if self._may_have_copy:
            self._may_have_copy = False
            self._calling.append(detach(self._line.unpark(place_of(self._event))))

    async def _let_go(self) -> None:
        problems = await asyncio.gather(*self._calling, return_exceptions=True)
        try:
            if self._line.limit.concurrency:
                await self._line.move_on(Permits.let_go)
        except FedifyNetlifyError as error:
            problems.append(error)
        for problem in (each for each in problems if isinstance(each, BaseException)):
            logger.warning("The line of %r is left to the sweep: %s", self._line.task, problem)

    def _holding_on(self) -> AbstractContextManager[None]:
        if not self._line.limit.concurrency:
            return nullcontext()
        renew = partial(self._line.change, lambda permits: permits.hold(self._lease.expiry()))
        return self._lease.kept(renew, self._line.kv)

    def _after_trouble(self, error: FedifyNetlifyError) -> Suspension:
        logger.error("A run of %r waits, as its limit's store failed: %s", self._line.task, error)
        return Suspension("trouble", str(error))

    @property
    def _patience_ms(self) -> int:
        return int(min(_LONGEST_WAIT_MS, self._seconds * _WAIT_SHARE * 1000))

    def _seconds_left(self) -> float:
        return max(self._deadline - _loop_time(), 0)


def _loop_time() -> float:
    return asyncio.get_running_loop().time()
