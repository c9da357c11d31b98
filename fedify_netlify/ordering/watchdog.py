"""The one waiter of a key that stays in durable sleep for all the others."""

import asyncio
import uuid
from dataclasses import replace
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import Verdict, Wait
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.ordering_record import OrderingRecord, ParkedMessage, Watchdog
from fedify_netlify.ordering import gaps
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering.handover import hand_over
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.ordering.runner import Runner
from fedify_netlify.ordering.successors import move_on

# Each sleep adds some 82 bytes to the event, so a long wait must take few of them.
LONGEST_SLEEP = timedelta(minutes=15)
_LEFTOVERS_A_ROUND = 100
# Even a key that keeps moving wakes its watchdog less often, the longer its backlog lasts.
_WAKES_A_DOUBLING = 16
# A day of the longest sleeps, which add 8 KB to the event.
_MOST_WAKES = 96

PARKED = Verdict("done", "parked until its turn")
_RELIEVED = Verdict("done", "its key needs no more watching")


async def ensure_watched(runner: Runner, view: View, sequence: int) -> Verdict | None:
    """For an event that has parked its message, and read `view` after that.

    None if it has to look again: another event here was about to take the post, or the message has
    finished meanwhile. Another invocation of this event may then have ended it, and the key must
    not come to rely on an event that is gone.
    """
    event_id = runner.event.event_id
    watchdog, sleep = _next_sleep(runner, view, sequence)
    if not records.has_use_for(view.record, watchdog, runner.now()):
        return PARKED

    def is_over(record: OrderingRecord) -> bool:
        return View(view.state, record).turn(sequence) in (Turn.RAN, Turn.RELEASED)

    key, enlisting = runner.ledger.record_key, runner.backlogs.enlisting.get()
    if key in enlisting:
        await enlisting[key].wait()
        return None
    enlisting[key] = asyncio.Event()
    try:
        record = await runner.ledger.update_record(
            lambda r: r if is_over(r) else records.enlist(r, watchdog, runner.now())
        )
    finally:
        enlisting.pop(key).set()
    runner.backlogs.note(key, record, runner.now())
    if records.watchdog_of(record, event_id):
        return sleep
    return None if is_over(record) else PARKED


async def make_rounds(runner: Runner, view: View) -> Verdict:
    """For the watchdog when it wakes. Its own message is by now one of the parked."""
    ledger, event_id = runner.ledger, runner.event.event_id
    view, parked, gap_end = await _move_past_gaps(runner, view)
    if not parked:
        # Stop being relied on first, and only then check that nobody parked meanwhile.
        token = str(uuid.uuid4())
        await ledger.update_record(lambda record: records.resign(record, event_id, token))
        if not await ledger.parked_sequences():
            record = await ledger.update_record(lambda record: records.retire(record, token))
            if not records.watchdog_of(record, event_id):
                return _RELIEVED
    watchdog, sleep = _next_sleep(runner, view, gap_end=gap_end)
    record = await ledger.update_record(lambda record: records.stay_on(record, watchdog))
    if not records.watchdog_of(record, event_id):
        return _RELIEVED
    waiters = [sequence for sequence in parked if view.turn(sequence) is Turn.EARLY]
    # Its new event will take over. This one stays on until then, as that event may be lost.
    if given(watchdog.worn, False) and waiters and (message := await ledger.parked(waiters[-1])):
        await hand_over(runner.resend, message)
    return sleep


async def _move_past_gaps(runner: Runner, view: View) -> tuple[View, list[int], int | None]:
    """Also gives the sequences still parked, and when the gap before them will be released."""
    record = view.record
    while True:
        view = await move_on(runner, record)
        parked, now = await _clear_leftovers(runner, view), runner.now()
        if runner.gaps and runner.has_time_for_more():
            end = await gaps.release_overdue(runner.ledger, runner.gaps, view, parked, now)
        else:
            end = None
        if end != now:
            return view, parked, end
        record = await runner.ledger.read_record()


async def _clear_leftovers(runner: Runner, view: View) -> list[int]:
    """Deals with parked messages whose turn has passed. Returns the sequences still parked."""
    ledger = runner.ledger
    parked = await ledger.parked_sequences()
    passed = [s for s in parked if view.turn(s) in (Turn.RAN, Turn.RELEASED)][:_LEFTOVERS_A_ROUND]
    dead: dict[int, ParkedMessage] = {}

    async def clear(sequence: int) -> None:
        has_run = view.turn(sequence) is Turn.RAN
        message = await ledger.parked(sequence, strict=not has_run)
        if message and has_run:
            has_run = records.ran_this(view.record, sequence, records.digest_of(message.event_data))
        if has_run:
            await ledger.unpark(sequence)
            parked.remove(sequence)
        elif message:
            dead[sequence] = message

    await asyncio.gather(*map(clear, passed))
    if dead:
        # The new events become their dead letters.
        await runner.hand_over(dead)
    return parked


def _next_sleep(
    runner: Runner, view: View, sequence: int | None = None, gap_end: int | None = None
) -> tuple[Watchdog, Verdict]:
    event_id, retry_delay = runner.event.event_id, runner.retry_delay
    waits_for = view.next_sequence_to_run
    before = records.watchdog_of(view.record, event_id)
    rounds = before.rounds + 1 if before and before.waits_for == waits_for else 0
    wakes = given(before.wakes, 0) + 1 if before else 0

    def doubled(times: int) -> timedelta:
        return max(retry_delay, min(retry_delay * (1 << min(times, 20)), LONGEST_SLEEP))

    delay = doubled(rounds)
    if view.claim:
        delay = min(delay, timedelta(milliseconds=view.claim.expires_at - runner.now()))
    delay = max(delay, doubled(wakes // _WAKES_A_DOUBLING))
    reason, wait = _what_holds_up(view)
    if gap_end is not None:
        delay = min(delay, timedelta(milliseconds=max(1, gap_end - runner.now())))
        end = instant_of(gap_end).isoformat(timespec="milliseconds")
        reason += f"; gap_timeout releases it unless it turns up by {end}"
        wait = replace(wait, until=gap_end)
    # One more kill would end this event, where a new one would have attempts to spare.
    is_frail = runner.on_last_attempt and runner.event.attempt > 0
    watchdog = Watchdog.model_construct(
        event_id=event_id,
        due_at=runner.now() + milliseconds(delay),
        rounds=rounds,
        wakes=wakes,
        waits_for=waits_for,
        worn=True if is_frail or wakes >= _MOST_WAKES else MISSING,
        sequence=before.sequence if before else or_missing(sequence),
        grace_until=or_missing(runner.gaps and gaps.grace_until(view.record, runner.now())),
    )
    return watchdog, Verdict("sleep", reason, delay, wait)


def _what_holds_up(view: View) -> tuple[str, Wait]:
    if view.head and view.claim:
        running = view.head.sequence
        reason = f"it watches its key while another invocation runs sequence {running}"
        return reason, Wait("run", running)
    sequence = view.next_sequence_to_run
    if (head := view.head_of(sequence)) and head.failures:
        return f"it watches its key until sequence {sequence} is retried", Wait("retry", sequence)
    return f"its key waits for sequence {sequence}", Wait("gap", sequence)
