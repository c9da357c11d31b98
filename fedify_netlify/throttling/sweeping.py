"""What the sweep does for a line: it calls the waiters that a kill or a lost event has left."""

from dataclasses import dataclass
from functools import partial

from pydantic_core import MISSING

from fedify_netlify.durable.sweep import Mend, NextLook
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import Line, line_of_waiter, places_by_line
from fedify_netlify.throttling.permits import Permits


@dataclass(frozen=True)
class LineSweep:
    limits: Limits
    waiting: Waiting

    async def find(self, lateness: int) -> dict[str, Mend]:
        """Also the lines of tasks that a deploy has left without a limit."""
        limits, waiting = self.limits, self.waiting
        if limits.find_store(limits.store) is None:
            return {}
        places = await places_by_line(limits)
        own = (
            Line(limits, task, limits.store, waiting.runtime, waiting) for task in limits.by_task
        )
        lines = {line.digest: line for line in own if not line.limit.key}

        async def mend(digest: str) -> NextLook | None:
            line, waiters = lines.get(digest), places.get(digest, [])
            if waiters and (line is None or waiting.context):
                found = await line_of_waiter(limits, digest, waiters[-1], waiting.runtime, waiting)
                if found is None:
                    return NextLook(0)
                line, waiter = found
                if waiting.context and waiter.context != waiting.context:
                    # It would send production's work to a preview.
                    return None
            # Another queue's line has another digest.
            return await mend_line(line, waiters) if line and line.digest == digest else None

        return {f"line {digest}": partial(mend, digest) for digest in {*places, *lines}}


async def mend_line(line: Line, places: list[str]) -> NextLook | None:
    def empty(permits: Permits) -> None:
        if permits.has_waiters:
            permits.record.has_waiters, permits.record.upcoming = MISSING, []

    def refill(permits: Permits) -> None:
        permits.record.has_waiters = True
        permits.refill(places)

    if not places:
        await line.change(empty)
        # One that parked meanwhile may have found the mark still set.
        if not (places := await line.places()):
            return None
    return NextLook((await line.move_on(refill)).next_expiry())
