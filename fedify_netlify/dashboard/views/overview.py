import asyncio
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice, takewhile
from typing import Any

from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.dashboard.board import Board, Change, Form, LocalClock, Notice, Visit
from fedify_netlify.dashboard.watching import Sample
from fedify_netlify.operations import RefusedError, Status
from fedify_netlify.tasks.schedules import scheduled_tasks
from fedify_netlify.text.phrases import count

_PATIENCE_SECONDS = 3
_MOST_COUNTED = 1000


async def current_status(visit: Visit) -> Status:
    return await visit.board.readings.get("status", visit.board.watch.status, visit.is_refresh)


async def show(visit: Visit) -> dict[str, Any]:
    status = await current_status(visit)
    return {
        "status": status,
        "plot": _plot(list(visit.board.watch.samples)),
    }


async def advance(board: Board, form: Form) -> Change:
    step, clock = parse_duration(form.get("by", "")), _clock(board)
    clock.check(step)
    length = format_duration(step)

    async def perform() -> Notice:
        skipping = asyncio.wrap_future(clock.start(step))
        await asyncio.wait([skipping], timeout=_PATIENCE_SECONDS)
        if not skipping.done():
            # The platform logs what stops it.
            skipping.add_done_callback(lambda done: done.cancelled() or done.exception())
            return Notice([f"The clock is moving {length} forward, and its events are running."])
        if skipping.cancelled():
            return Notice(["The clock was stopped on its way."], is_good=False)
        skipping.result()
        return Notice([f"The clock has moved {length} forward."])

    plan = [
        f"Move the local clock {length} forward. It cannot be put back.",
        "Each event runs at its own time on the way, and entries expire.",
        *_scheduled_runs(board, step),
    ]
    return Change("Move the clock", plan, perform)


async def stop(board: Board, form: Form) -> Change:
    if (clock := _clock(board)).until is None:
        raise RefusedError("The clock has arrived, so there is nothing to stop.")

    async def perform() -> Notice:
        clock.stop()
        return Notice(["The clock has stopped skipping."])

    return Change("Stop skipping", ["Let the clock go on at its usual pace from here."], perform)


def _clock(board: Board) -> LocalClock:
    if board.clock is None:
        raise RefusedError("Only the local platform's clock can be moved.")
    return board.clock


def _scheduled_runs(board: Board, step: timedelta) -> Iterator[str]:
    now = board.now().timestamp()
    for task in scheduled_tasks(board.site.config):
        slots = takewhile(lambda at: at <= now + step.total_seconds(), task.cron.slots_after(now))
        if runs := len(list(islice(slots, _MOST_COUNTED + 1))):
            times = f"over {_MOST_COUNTED:,} times" if runs > _MOST_COUNTED else count(runs, "time")
            yield f"{task.name} runs {times}."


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
