"""Edits of a debounced task, and what is promised of them."""

import asyncio
import math
from dataclasses import dataclass

from fedify_netlify.generated.models.config import DebounceConfig
from tests.simulation.loop import now

_PERIOD, _LONGEST = 30, 90
DEBOUNCE = DebounceConfig(period=f"{_PERIOD}s", key="tenant", longest=f"{_LONGEST}s")
# Two clocks may be this far apart.
_SKEW = 10


@dataclass
class Edit:
    plot: object
    began: float
    is_acknowledged: bool = False
    joined_by: float = math.inf
    """When it was surely in its burst. One with a delay joins only once its own job starts."""
    job: str | None = None
    """The one that has run it."""
    has_run: bool = False


class Bursts:
    def __init__(self, promises):
        self._promises, self._edits = promises, {}

    async def edit(self, federation, plots, delay):
        [plot] = plots
        edit = self._edits[plot.number] = Edit(plot, now())
        options = {"delay": f"{delay}s"} if delay else {}
        await federation.enqueue_task("debounced", plot.payload, **options)
        edit.is_acknowledged, edit.joined_by = True, math.inf if delay else now()

    async def task(self, ctx, payload):
        edit, require = self._edits[payload["number"]], self._promises.require
        require(edit.job in (None, ctx.message_id), "debounce: two jobs run {}", edit.plot)
        first = min(other.began for other in self._like(edit))
        due = min(edit.began + _PERIOD, first + _LONGEST)
        require(now() >= due - _SKEW, "debounce: {} runs before it is quiet", edit.plot)
        edit.job = ctx.message_id
        await asyncio.sleep(1)
        edit.has_run = True

    def check_idle(self):
        for edit in self._edits.values():
            others = self._like(edit)
            is_covered = any(other.has_run and other.joined_by >= edit.began for other in others)
            # The job of its burst is then a dead letter.
            is_covered |= any(other.plot.has_failed for other in others)
            self._promises.require(
                is_covered or not edit.is_acknowledged,
                "debounce: neither {} nor a later edit has run",
                edit.plot,
            )

    def _like(self, edit):
        return [other for other in self._edits.values() if other.plot.tenant == edit.plot.tenant]
