"""Runs children side by side in their chunk's invocation, each through the whole pipeline.

A child that needs more, such as a retry or a wait, is *detached*: it gets an event of its own, and
goes on from its record like any job. So are all that are left, once the children prove slow.
"""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.messages import TOLD
from fedify_netlify.durable.job_ids import event_id_of
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.job_record import ChunkReport
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Outcome, Suspension
from fedify_netlify.jobs import records
from fedify_netlify.jobs.enqueueing import enqueue_with_records
from fedify_netlify.jobs.handle import Job
from fedify_netlify.jobs.inline_entry import InlineEntry
from fedify_netlify.jobs.run import Run
from fedify_netlify.throttling.limits import RELAY_SHARE, WORTH_A_SLEEP_MS

_MOST_AT_ONCE = 32
# Beside such a child an invocation costs little, and it may need a whole one's time or memory.
SLOW_SECONDS = 2.0
_QUICK_FOR_EACH_SLOW = 8
# Children start only in this part of an invocation, so each has most of one.
_STARTING_SHARE, _LONGEST_STARTING_SECONDS = 0.15, 60
_BOOKKEEPING_SECONDS = 1.0
# A child may wait this long for its start, after it has its permit.
_LEAD_SECONDS = 3
_POLL_SECONDS = 0.5


class InlineRuns:
    """For one invocation. Children are known by their places in `messages`."""

    def __init__(
        self,
        chunk: Attempt,
        messages: Sequence[Mapping[str, Any]],
        timeout: timedelta | None,
    ) -> None:
        self._chunk, self._messages = chunk, list(messages)
        self._job: Run = chunk.job
        self._now, self._time = self._job.now, self._job.loop.time
        left = self._job.seconds_left()
        self._deadline = chunk.deadline - min(_BOOKKEEPING_SECONDS, left / 10)
        self._seconds = min(left * _STARTING_SHARE, _LONGEST_STARTING_SECONDS)
        if timeout:
            needed = timeout.total_seconds() + _LEAD_SECONDS + _BOOKKEEPING_SECONDS
            self._seconds = min(self._seconds, left - needed)
        self._ends_at = self._now() + int(self._seconds * 1000)
        self._relays_at = self._now() + int(min(left * RELAY_SHARE, WORTH_A_SLEEP_MS / 1000) * 1000)
        # A test's clock may stand still, while the loop's goes on.
        self._loop_ends_at = self._time() + self._seconds
        self._waiting: deque[int] = deque()
        self._running: dict[asyncio.Task[Outcome], tuple[int, InlineEntry]] = {}
        self._report = ChunkReport(results={}, detached=[])
        self._quick = self._slow = 0
        self._unsent: list[int] = []
        """Those that have run, and need an event."""
        self._resume_at: int | None = None
        """When the rate next allows a start, if it has refused one."""
        self._polls_at = 0.0
        """When to ask again for a permit that others hold, by the loop's clock."""

    @property
    def are_possible(self) -> bool:
        """With no retries, a child must not start again after a kill. That takes its own lease."""
        chunk, message = self._chunk, self._messages[0]
        return bool(
            chunk.pipeline
            and self._seconds >= 0.5
            and chunk.policy.retries_of(message)
            and chunk.pipeline.is_in_place(chunk.event, message)
        )

    async def run(self, places: Sequence[int], quick: int) -> ChunkReport:
        """Returns once none is running. `quick` counts those of earlier invocations."""
        self._waiting, self._quick = deque(places), quick
        gate = self._chunk.pipeline.gate(self._chunk.event, self._messages[places[0]])
        most = min(_MOST_AT_ONCE, (gate and gate.line.limit.concurrency) or _MOST_AT_ONCE)
        try:
            while self._running or self._has_more():
                if self._waiting and self._prove_slow():
                    slow, self._waiting = list(self._waiting), deque()
                    await self.detach(slow)
                # Each quick child makes room for one more, so heavy ones never share the process.
                room = min(most, self._quick + 1) - len(self._running)
                # Those that start together take their permits in one write.
                if not gate or room >= len(self._running):
                    for _ in range(min(room, len(self._waiting)) if self._may_start() else 0):
                        self._start(self._waiting.popleft())
                await self._wait()
        finally:
            await self._let_them_end()
            await self.detach(self._unsent)
        if self._waiting and self._resume_at:
            is_far = self._resume_at - self._now() > WORTH_A_SLEEP_MS
            self._report.resume_at = self._resume_at if is_far else 0
            if not is_far:
                await self._job.runtime.sleep_until(min(self._resume_at, self._relays_at))
        return self._report

    async def detach(self, places: Sequence[int]) -> ChunkReport:
        await enqueue_with_records(self._job.jobs, [self._messages[place] for place in places])
        self._report.detached += places
        return self._report

    def _has_more(self) -> bool:
        next_start = max(self._now(), self._resume_at or 0)
        is_in_time = next_start < self._ends_at and self._time() < self._loop_ends_at
        return bool(self._waiting) and is_in_time and not self._job.must_stop

    def _may_start(self) -> bool:
        is_due = self._now() >= (self._resume_at or 0) and self._time() >= self._polls_at
        return is_due and self._has_more()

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
        attempt = Attempt(
            event, message, self._deadline, chunk.policy, pipeline=chunk.pipeline, inline=entry
        )
        running = chunk.pipeline.run(attempt, chunk.pipeline.gate(event, message))
        self._running[asyncio.ensure_future(running)] = place, entry

    async def _wait(self) -> None:
        if self._running:
            await self._note_ends()
        elif self._has_more():
            await asyncio.sleep(self._polls_at - self._time())
            await self._job.runtime.sleep_until(self._resume_at or 0)

    async def _note_ends(self) -> None:
        ended, _ = await asyncio.wait(
            self._running, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        # From the last, so that those which must wait keep their order.
        for task in sorted(ended, key=lambda task: -self._running[task][0]):
            self._note(*self._running.pop(task), task.result())

    def _note(self, place: int, entry: InlineEntry, outcome: Outcome) -> None:
        entry.jobs.inline.pop(entry.id, None)
        if isinstance(outcome, Suspension) and outcome.kind == "limit" and not entry.is_stored:
            self._waiting.appendleft(place)
            self._polls_at = self._time() + (0 if outcome.delay else _POLL_SECONDS)
            # A second early, so that it is there with its permit when the rate allows it.
            wait_ms = max(milliseconds(outcome.delay) - 1000, 250) if outcome.delay else 0
            self._resume_at = self._now() + wait_ms if wait_ms else None
            return
        self._slow += self._is_slow(entry)
        self._quick += not self._is_slow(entry)
        if entry.record and entry.record.result is not MISSING:
            self._report.results[str(place)] = entry.record.result
            return
        if entry.record and records.lacks_letter(entry.record):
            self._messages[place] = {**self._messages[place], TOLD: True}
        self._unsent.append(place)

    async def _let_them_end(self) -> None:
        """For a chunk that is stopped. Each child ends by itself, and so records how."""
        while self._running:
            for _, entry in list(self._running.values()):
                if self._job.is_cancelled and entry.is_stored:
                    with suppress(FedifyNetlifyError):
                        await Job(entry.id, entry.jobs).cancel()
            await self._note_ends()
