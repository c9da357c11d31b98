"""The middleware that lets a task run only with a permit."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta

from fedify_netlify.core.events import FOR_A_LIMIT
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import detach
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.durable import lease
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.invocation.attempts import Attempt, Next
from fedify_netlify.invocation.outcomes import Outcome, Suspension
from fedify_netlify.throttling.limits import LATE, ONLY_WATCHES, THROTTLED, Limits
from fedify_netlify.throttling.line import Line, Visit
from fedify_netlify.throttling.permits import Permits, slack_ms

logger = get_logger()

# The line will bring it back, so its ordering key must not go looking for it.
_UNTIL_CALLED = timedelta(days=30)
_POLL = timedelta(seconds=5)
# A run waits for the rate within its invocation, if that takes little of its time.
_LONGEST_WAIT_MS, _WAIT_SHARE = 3000, 0.15
_LONGEST_LEAD_MS = 500
# A newcomer that keeps losing the race for the record joins the line, which is quicker for all.
_NEWCOMERS_TRIES = 3
_TRIES_TO_START_ON_TIME = 3
# A job's code starts this long after its permit, so that its own requests cannot bunch starts up.
_CUE_MS = 400
_LONGEST_HOLD_SECONDS = 900


current_visit: ContextVar[Visit | None] = ContextVar("current_visit", default=None)


@dataclass(frozen=True)
class Gate:
    limits: Limits
    runtime: Runtime

    async def __call__(self, attempt: Attempt, call_next: Next) -> Outcome:
        task = attempt.message.get("taskName") if attempt.message.get("type") == "task" else None
        is_limited = isinstance(task, str) and task in self.limits.by_task
        if not is_limited or attempt.message.get(ONLY_WATCHES):
            return await call_next(attempt)
        visit = current_visit.get()
        line = Line(self.limits, str(task), self.limits.store, self.runtime, visit)
        is_own = visit and visit.event_id == attempt.event.event_id
        run = _Run(line, attempt, visit if is_own else None)
        try:
            try:
                admitted = await run.enter()
            except FedifyNetlifyError as error:
                logger.error("A run of %r waits, as its limit's store failed: %s", task, error)
                return Suspension(str(error))
            if not admitted:
                return Suspension(THROTTLED, _UNTIL_CALLED if visit else run.wait, FOR_A_LIMIT)
            return await run.holding(call_next)
        finally:
            await run.leave()


class _Run:
    def __init__(self, line: Line, attempt: Attempt, visit: Visit | None) -> None:
        self._line, self._attempt, self._visit = line, attempt, visit
        self._now = line.runtime.now_ms
        self._seconds = self._seconds_left()
        self._start_at: int | None = None
        self._taken: Permits | None = None
        self._calling: asyncio.Task[None] | None = None
        self._is_cued = False
        self.wait = _POLL

    async def enter(self) -> bool:
        lead = 0
        for _ in range(_TRIES_TO_START_ON_TIME):
            permits = await self._take(lead)
            if self._start_at is None:
                return False
            self._taken = permits
            if self._visit:
                self._visit.is_admitted = True
            lead = min(2 * (self._now() - permits.now), _LONGEST_WAIT_MS)
            is_on_time = await self._starts_on_time(0)
            if self._seconds_left() < self._seconds / 2:
                return False
            if is_on_time:
                return True
        return False

    async def holding(self, call_next: Next) -> Outcome:
        self._start_calling()
        # The local platform's clock stands still during a request.
        has_cue = self._line.limit.rate and not self._line.is_punctual
        cue, carried = self._cue if has_cue else None, self._visit.carried if self._visit else 0
        with self._holding_on():
            return await call_next(replace(self._attempt, cue=cue, carried=carried))

    async def _cue(self) -> Suspension | None:
        """Called again after its cue, it does not wait: it says whether that is now `LATE`."""
        if self._is_cued:
            self._is_cued = False
            return None if self._is_on_time(_CUE_MS) else LATE
        # Its job has begun, so it can no longer wait in the line.
        self._visit = None
        for tries_left in reversed(range(_TRIES_TO_START_ON_TIME)):
            if await self._starts_on_time(_CUE_MS):
                self._is_cued = True
                return None
            if not tries_left or self._seconds_left() < self._seconds / 2:
                break
            permits = await self._take(0)
            if self._start_at is None:
                break
            self._taken, self._calling = permits, None
            self._start_calling()
        return Suspension("its store was too slow for it to start within its task's rate")

    async def _starts_on_time(self, after_ms: int) -> bool:
        assert self._start_at is not None
        if (wait := self._start_at + after_ms - self._now()) > 0:
            await self._line.runtime.clock.sleep(wait / 1000)
        return self._is_on_time(after_ms)

    def _is_on_time(self, after_ms: int) -> bool:
        assert self._start_at is not None
        rate = self._line.limit.rate
        return not rate or self._now() <= self._start_at + after_ms + slack_ms(rate)

    async def leave(self) -> None:
        """A slow store must not cost the run its verdict: the host waits for detached work."""
        if self._taken:
            await asyncio.wait([detach(self._leave())], timeout=self._seconds_left())

    async def _take(self, least_lead: int) -> Permits:
        line, visit, asked, tries = self._line, self._visit, self._now(), 0
        place = visit.place if visit and visit.was_called else None
        patience = (
            0 if line.is_punctual else min(_LONGEST_WAIT_MS, self._seconds * _WAIT_SHARE * 1000)
        )
        is_next, missed = self._taken is not None, self._start_at

        def take(permits: Permits) -> None:
            nonlocal tries, is_next
            tries += 1
            self._start_at = None
            is_next |= permits.is_called(place)
            if visit:
                visit.due = None
            if not is_next and (permits.has_line or (visit and tries > _NEWCOMERS_TRIES)):
                return
            if permits.is_full:
                return
            # Far enough ahead for the write to have returned, going by how long the read took.
            lead = max(least_lead, min(2 * (permits.now - asked), _LONGEST_LEAD_MS))
            earliest = permits.now + (lead if line.limit.rate else 0)
            start = permits.next_start(earliest, missed)
            if start - earliest > patience:
                self.wait = timedelta(milliseconds=start - permits.now)
                if visit and place and is_next:
                    visit.due = start
                    permits.keep_call(place, start)
                return
            self._start_at = start
            permits.forget(place)
            permits.count_start(start, missed)
            permits.hold(self._held_until())
            line.plan(permits, start)

        return await line.change(take)

    def _start_calling(self) -> "asyncio.Task[None]":
        if self._calling is None:
            self._calling = detach(self._call())
        return self._calling

    async def _call(self) -> None:
        assert self._taken
        if self._visit and not self._visit.was_called:
            # An earlier invocation of this event may have parked it, and then been killed.
            await self._line.unpark(self._visit.place)
        await self._line.carry_out(self._taken)

    async def _leave(self) -> None:
        [problem] = await asyncio.gather(self._start_calling(), return_exceptions=True)
        try:
            if self._line.limit.concurrency:
                await self._line.move_on(Permits.let_go)
        except FedifyNetlifyError as error:
            problem = error
        if problem:
            logger.warning("The line of %r is left to its keeper: %s", self._line.task, problem)

    @contextmanager
    def _holding_on(self) -> Iterator[None]:
        if not self._line.limit.concurrency:
            yield
            return
        left, renew = self._seconds_left(), self._renew
        with (
            lease.on_the_loop(renew, left),
            lease.beside_the_loop(renew, left, self._line.disconnect),
        ):
            yield

    async def _renew(self) -> None:
        try:
            await self._line.change(lambda permits: permits.hold(self._held_until()))
        except FedifyNetlifyError as error:
            logger.error("Could not keep the place of a run of %r: %s", self._line.task, error)

    def _held_until(self) -> int:
        return self._now() + int((self._seconds_left() + lease.MARGIN_SECONDS) * 1000)

    def _seconds_left(self) -> float:
        left = self._attempt.deadline - asyncio.get_running_loop().time()
        return min(max(left, 0), _LONGEST_HOLD_SECONDS)
