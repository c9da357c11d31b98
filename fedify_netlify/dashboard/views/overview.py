from collections.abc import Sequence
from typing import Any

from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.dashboard.board import Board, Change, Fields, Notice, Visit
from fedify_netlify.dashboard.watching import Sample
from fedify_netlify.operations import RefusedError, Status


async def current_status(visit: Visit) -> Status:
    return await visit.board.readings.get("status", visit.board.watch.status, visit.is_refresh)


async def show(visit: Visit) -> dict[str, Any]:
    status = await current_status(visit)
    return {
        "status": status,
        "stuck": [key for queue in status.queues for key in queue.keys if key.stuck],
        "plot": _plot(list(visit.board.watch.samples)),
    }


async def advance(board: Board, form: Fields) -> Change:
    step, advance_clock = parse_duration(form.get("by", "")), board.advance_clock
    if advance_clock is None:
        raise RefusedError("Only the clock of `fedify-netlify dev` can be moved.")

    async def perform() -> Notice:
        advance_clock(step)
        return Notice([f"The clock has moved {format_duration(step)} forward."])

    plan = [
        f"Move the local clock {format_duration(step)} forward.",
        "Events that fall due will run, and entries will expire.",
    ]
    return Change("Move the clock", plan, perform)


def _plot(samples: Sequence[Sample]) -> dict[str, Any]:
    """Steps in a square of 100. Readings are spaced evenly, since the local clock can jump."""
    top = max(1, *(max(sample.backlog, sample.dead) for sample in samples))

    def path(counts: list[int]) -> str:
        heights = [100 - 100 * count / top for count in counts]
        steps = (f"V{y:.1f}H{100 * (n + 1) / len(counts):.1f}" for n, y in enumerate(heights))
        return f"M0,{heights[0]:.1f}{''.join(steps)}"

    return {
        "top": top,
        "since": samples[0].at,
        "last": samples[-1],
        "backlog": path([sample.backlog for sample in samples]),
        "dead": path([sample.dead for sample in samples]),
    }
