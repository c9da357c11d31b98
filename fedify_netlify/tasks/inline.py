"""Runs children side by side in their chunk's invocation, each through the whole pipeline.

A child that needs more, such as a retry or a wait, is *detached*: it gets an event of its own, and
goes on from its record like any job. So are all that are left, once the children prove slow.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.durable.job_ids import event_id_of
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import ChunkReport
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Outcome, Suspension
from fedify_netlify.jobs.handle import Job
from fedify_netlify.jobs.inline_entry import InlineEntry
from fedify_netlify.jobs.run import Run

_MOST_AT_ONCE = 32
# Beside such a child an invocation costs little, and it may need a whole one's time or memory.
SLOW_SECONDS = 2.0
_QUICK_FOR_EACH_SLOW = 8
# Children start only in this part of an invocation, so each has about half of one.
_STARTING_SHARE, _LONGEST_STARTING_SECONDS = 0.4, 60
# An invocation that only waits for the rate hands over to the next after this part of its time.
_RELAY_SHARE = 0.8
_BOOKKEEPING_SECONDS = 1.0
# A child may wait this long for its start, after it has its permit.
_LEAD_SECONDS = 3
_POLL_MS = 500
# The scheduler can add two minutes to a sleep. A shorter wait is spent in invocations.
_WORTH_A_SLEEP_MS = 120_000


class InlineRuns:
    """For one invocation. Children are known by their places in `messages`."""

    def __init__(
        self,
        chunk: Attempt,
        messages: Sequence[Mapping[str, Any]],
        timeout: timedelta | None,
        detach: Callable[[Sequence[int]], Awaitable[None]],
    ) -> None:
        self._chunk, self._messages, self._detach = chunk, messages, detach
        self._job: Run = chunk.job
        self._now, self._time = self._job.now, self._job.loop.time
        left = self._job.seconds_left()
        self._deadline = chunk.deadline - min(_BOOKKEEPING_SECONDS, left / 10)
        self._seconds = min(left * _STARTING_SHARE, _LONGEST_STARTING_SECONDS)
        if timeout:
            needed = timeout.total_seconds() + _LEAD_SECONDS + _BOOKKEEPING_SECONDS
            self._seconds = min(self._seconds, left - needed)
        self._ends_at = self._now() + int(self._seconds * 1000)
        self._relays_at = self._now() + int(min(left * _RELAY_SHARE, self._seconds * 2) * 1000)
        self._waiting: deque[int] = deque()
        self._running: dict[asyncio.Task[Outcome], tuple[int, InlineEntry]] = {}
        self._report = ChunkReport(results={}, detached=[])
        self._quick = self._slow = 0
        self._resume_at = 0
        self._is_due_known = False

    @property
    def are_possible(self) -> bool:
        """With no retries, a child must not start again after a kill. That takes its own lease."""
        chunk, message = self._chunk, self._messages[0]
        return bool(
            chunk.pipeline
            and self._seconds >= 1
            and chunk.policy.retries_of(message)
            and chunk.pipeline.is_in_place(chunk.event, message)
        )

    async def run(self, places: Sequence[int], quick: int) -> ChunkReport:
        """Returns once none is running. `quick` counts those of earlier invocations."""
        self._waiting, self._quick, given_away = deque(places), quick, list[int]()
        gate = self._chunk.pipeline.gate(self._chunk.event, self._messages[places[0]])
        most = min(_MOST_AT_ONCE, (gate and gate.line.limit.concurrency) or _MOST_AT_ONCE)
        try:
            while self._running or self._has_more():
                if self._waiting and self._prove_slow():
                    given_away, self._waiting = list(self._waiting), deque()
                    await self._detach(given_away)
                    self._report.detached += given_away
                # Each quick child makes room for one more, so heavy ones never share the process.
                while self._may_start() and len(self._running) < min(most, self._quick + 1):
                    self._start(self._waiting.popleft())
                await self._wait()
        finally:
            await self._let_them_end()
        await self._detach([p for p in self._report.detached if p not in given_away])
        if self._waiting and self._is_due_known:
            is_far = self._resume_at - self._now() > _WORTH_A_SLEEP_MS
            self._report.resume_at = self._resume_at if is_far else 0
            if not is_far:
                await self._job.runtime.sleep_until(min(self._resume_at, self._relays_at))
        return self._report

    def _has_more(self) -> bool:
        now = self._now()
        is_soon = self._resume_at - now <= _WORTH_A_SLEEP_MS
        return bool(self._waiting) and now < self._ends_at and is_soon

    def _may_start(self) -> bool:
        return self._has_more() and self._now() >= self._resume_at and not self._job.must_stop

    def _prove_slow(self) -> bool:
        slow = self._slow + sum(self._is_slow(entry) for _, entry in self._running.values())
        return slow * _QUICK_FOR_EACH_SLOW > self._quick

    def _is_slow(self, entry: InlineEntry) -> bool:
        return entry.began is not None and self._time() - entry.began >= SLOW_SECONDS

    def _start(self, place: int) -> None:
        chunk, message = self._chunk, self._messages[place]
        entry = InlineEntry(self._job.jobs, message["id"])
        event = replace(
            chunk.event, event_id=event_id_of(entry.id), event_data={"message": message}, attempt=0
        )
        attempt = Attempt(event, message, self._deadline, chunk.policy, inline=entry)
        running = chunk.pipeline.run(attempt, chunk.pipeline.gate(event, message))
        self._running[asyncio.ensure_future(running)] = place, entry

    async def _wait(self) -> None:
        if not self._running:
            if self._has_more():
                resume_at = max(self._resume_at, self._now() + 1)
                await self._job.runtime.sleep_until(min(resume_at, self._ends_at))
            return
        ended, _ = await asyncio.wait(
            self._running, timeout=_POLL_MS / 1000, return_when=asyncio.FIRST_COMPLETED
        )
        # From the last, so that those which must wait keep their order.
        for task in sorted(ended, key=lambda task: -self._running[task][0]):
            self._note(*self._running.pop(task), task.result())

    def _note(self, place: int, entry: InlineEntry, outcome: Outcome) -> None:
        if isinstance(outcome, Suspension) and outcome.kind == "limit" and not entry.is_stored:
            self._waiting.appendleft(place)
            self._is_due_known = outcome.delay is not None
            # A second early, so that it is there with its permit when the rate allows it.
            wait = milliseconds(outcome.delay) - 1000 if outcome.delay else 0
            self._resume_at = self._now() + max(wait, _POLL_MS)
            return
        self._slow += self._is_slow(entry)
        self._quick += not self._is_slow(entry)
        if entry.record and entry.record.result is not MISSING:
            self._report.results[str(place)] = entry.record.result
        else:
            self._report.detached.append(place)

    async def _let_them_end(self) -> None:
        """For a chunk that is stopped. Each child ends by itself, and so records how."""
        while self._running:
            for _, entry in self._running.values():
                if self._job.is_cancelled and entry.is_stored:
                    with suppress(FedifyNetlifyError):
                        await Job(entry.id, entry.jobs).cancel()
            _, unfinished = await asyncio.wait(self._running, timeout=_POLL_MS / 1000)
            self._running = {task: self._running[task] for task in unfinished}
