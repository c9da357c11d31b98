"""What the sweep does for a line: it calls the waiters that a kill or a lost event has left."""

from dataclasses import dataclass
from functools import partial

from pydantic_core import MISSING

from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.sweep import Mend, NextLook
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.generated.models.limit_record import Waiter
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import WAITER_PREFIX, Line
from fedify_netlify.throttling.permits import Permits


@dataclass(frozen=True)
class LineSweep:
    limits: Limits
    waiting: Waiting

    async def find(self, lateness: int) -> dict[str, Mend]:
        """Also the lines of tasks that a deploy has left without a limit."""
        if (kv := self.limits.find_store(self.limits.store)) is None:
            return {}
        places: dict[str, list[str]] = {}
        async for *_, digest, place in kv.strong().list_keys(WAITER_PREFIX):
            places.setdefault(digest, []).append(place)
        tasks = {self._line(task).digest: task for task in self.limits.by_task}

        async def mend(digest: str) -> NextLook | None:
            task, waiters = tasks.get(digest), sorted(places.get(digest, ()))
            if waiters and (task is None or self.waiting.context):
                key = (*WAITER_PREFIX, digest, waiters[-1])
                if (stored := await kv.strong().get(key)) is None:
                    return NextLook(0)
                waiter = read_stored(Waiter, stored, f"The waiter {list(key)!r}")
                task = parse(waiter.envelope)["message"]["taskName"]
                if self.waiting.context and waiter.context != self.waiting.context:
                    # It would send production's work to a preview.
                    return None
            line = self._line(str(task))
            # Another queue's line has another digest.
            return await mend_line(line, waiters) if line.digest == digest else None

        return {f"line {digest}": partial(mend, digest) for digest in {*places, *tasks}}

    def _line(self, task: str) -> Line:
        return Line(self.limits, task, self.limits.store, self.waiting.runtime, self.waiting)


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
