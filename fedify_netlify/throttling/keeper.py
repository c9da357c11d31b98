"""The one event that stays in durable sleep for a whole line, and mends what a kill has left."""

from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.events import Verdict
from fedify_netlify.generated.models.limit_record import Keeper
from fedify_netlify.ordering.handover import ON_ITS_WAY_MS
from fedify_netlify.ordering.record import LATENESS_MS
from fedify_netlify.throttling.line import Line
from fedify_netlify.throttling.permits import Permits

_SHORTEST_SLEEP_MS = 60_000
# Each sleep adds some 82 bytes to the event, so it passes its duty on after this many.
_MOST_WAKES = 96

_RELIEVED = Verdict("done", "its line needs no more watching")


async def make_rounds(line: Line, token: str, *, is_frail: bool) -> Verdict:
    """`is_frail` says that kills have used some of this event's attempts."""

    def is_on_duty(permits: Permits) -> bool:
        return permits.keeper is not None and permits.keeper.token == token

    def resign(permits: Permits) -> None:
        if is_on_duty(permits):
            permits.record.keeper = MISSING
            permits.record.upcoming = []

    if not (places := await line.places()):
        # Stop being relied on first, and only then check that nobody parked meanwhile.
        await line.change(resign)
        if not (places := await line.places()):
            return _RELIEVED
    sleep_ms = 0

    def stay_on(permits: Permits) -> None:
        nonlocal sleep_ms
        sleep_ms, before = 0, permits.keeper
        if not is_on_duty(permits) and not permits.is_unwatched(line.event_id):
            return
        permits.refill(places)
        line.plan(permits)
        wakes = before.wakes + 1 if before and before.token == token else 0
        if wakes and (is_frail or wakes >= _MOST_WAKES):
            # It wakes once more, as its successor's event may be lost.
            permits.appoint_keeper(line.event_id)
            sleep_ms = ON_ITS_WAY_MS + _SHORTEST_SLEEP_MS
        else:
            sleep_ms = max(permits.next_expiry() - permits.now, _SHORTEST_SLEEP_MS)
            due_at = permits.now + sleep_ms + LATENESS_MS
            permits.record.keeper = Keeper(token=token, due_at=due_at, wakes=wakes)

    await line.carry_out(await line.change(stay_on))
    if not sleep_ms:
        return _RELIEVED
    reason = f"it watches {len(places):,} throttled runs of {line.task!r}"
    return Verdict("sleep", reason, timedelta(milliseconds=sleep_ms))
