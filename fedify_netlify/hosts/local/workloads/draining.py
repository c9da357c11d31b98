"""Runs events to their end, skipping the waits between them."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from fedify_netlify.backend_api.command_lines import ordering_command
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.hosts.local.events import RECURRING, STUCK, Row
from fedify_netlify.hosts.local.lines import event_line
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher, stall_notice
from fedify_netlify.hosts.local.workloads.endless import MAX_GENERATIONS
from fedify_netlify.hosts.local.workloads.sweeps import sweep_request
from fedify_netlify.text.printing import printable

_PROBLEMS_SHOWN = 10


class DrainError(FedifyNetlifyError):
    """Some events would never end. They stay stored, and `problems` has a line for each."""

    def __init__(self, problems: Sequence[str]) -> None:
        hidden = len(problems) - _PROBLEMS_SHOWN
        lines = [*problems[:_PROBLEMS_SHOWN], *[f"and {hidden:,} more"] * (hidden > 0)]
        super().__init__("\n  ".join(["The queues did not drain:", *lines]))
        self.problems = tuple(problems)


async def settle(dispatcher: Dispatcher) -> None:
    """Waits for what runs or is due now, but not for ever for code that cannot be cancelled."""
    while True:
        before = set(dispatcher.overrunning)
        try:
            async with asyncio.timeout(max(dispatcher.timeout.total_seconds(), 10)):
                return await dispatcher.settle()
        except TimeoutError:
            outcome = "its handler is still running, long after the function's deadline"
            hung = [row for row_id, row in dispatcher.overrunning.items() if row_id in before]
            if hung:
                problems = [event_line(dispatcher.queue_of(row), row, outcome) for row in hung]
                raise DrainError(problems) from None


async def run_for(dispatcher: Dispatcher, duration: timedelta) -> None:
    """Lets `duration` pass, with each event running at its own time."""
    end = dispatcher.clock.now_ms() + milliseconds(duration)
    while await step(dispatcher, end):
        pass
    skip_to(dispatcher, end)
    await settle(dispatcher)


async def drain(dispatcher: Dispatcher) -> None:
    """A schedule never ends, so its slots in the skipped time are passed over."""
    with dispatcher.schedules.paused():
        await _drain_events(dispatcher)


async def _drain_events(dispatcher: Dispatcher) -> None:
    """Endless events are held back while all the others finish, and then reported."""
    events, endless = dispatcher.events, dispatcher.endless
    dispatcher.holds_endless_work = True
    try:
        while True:
            endless.progressed = False
            while await step(dispatcher, None):
                pass
            # What ran meanwhile may be what a sleeper was waiting for.
            if not (endless.progressed and events.release(STUCK)):
                break
        problems = [
            line for row in events.held(STUCK) for line in _stuck(dispatcher.queue_of(row), row)
        ]
        problems += [_recurring(dispatcher.queue_of(row), row) for row in events.held(RECURRING)]
    finally:
        dispatcher.holds_endless_work = False
        now = dispatcher.clock.now_ms()
        for row in [*events.held(STUCK), *events.held(RECURRING)]:
            wait = int(row.event.delay_until_time - row.event.enqueued_time)
            endless.note_sent(events.schedule(row, now + wait, now), 0)
    if problems:
        raise DrainError(problems)


async def step(dispatcher: Dispatcher, end: int | None) -> bool:
    """Settles, and skips to the next event. False if there is none by `end`."""
    await settle(dispatcher)
    if dispatcher.stalled:
        raise DrainError([stall_notice(dispatcher.pending_limit)])
    due = dispatcher.next_due()
    if dispatcher.paused or due is None or (end is not None and due > end):
        return False
    skip_to(dispatcher, due)
    return True


def skip_to(dispatcher: Dispatcher, instant: int) -> None:
    if (left := instant - dispatcher.clock.now_ms()) > 0:
        dispatcher.clock.advance(timedelta(milliseconds=left))


def _stuck(queue: str, row: Row) -> list[str]:
    """A sweep with nothing to wait for is no problem, but a key that nothing will release is."""
    if (sweep := sweep_request(row)) is None:
        return [event_line(queue, row, f"would sleep for ever: {row.reason}")]
    return [
        printable(
            f"{queue} [{gap.key}]: would wait for ever for sequence {gap.sequence}, which has not "
            "arrived. To go on without it: "
        )
        + ordering_command(None, "skip", queue, gap.key, str(gap.sequence))
        for gap in given(sweep.gaps, ())
    ]


def _recurring(queue: str, row: Row) -> str:
    outcome = (
        f"seems to recur for ever, after {MAX_GENERATIONS} delayed events that each sent the next. "
        "To run it for a set time, use drain(within=...) or `dev --within`"
    )
    return event_line(queue, row, outcome)
