"""The consumer's side: from an ordered event to its verdict."""

import asyncio
import uuid
from contextlib import suppress
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.events import Verdict
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import (
    Claim,
    Head,
    OrderingRecord,
    ParkedMessage,
)
from fedify_netlify.invocation.outcomes import Result
from fedify_netlify.ordering import backlogs, handover, reset
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.ordering.runner import Runner
from fedify_netlify.ordering.successors import Success, move_on, run_on

# An event whose sequence this store never gave out is taken at its word, within reason: the
# state then moves past it, so that no later message gets the same number.
_FURTHEST_UNRESERVED = 10_000

_LOOKS_AT_A_BUSY_TURN = 6

PARKED = Verdict("done", "parked until its turn", waits_for="turn")
DUPLICATE = Verdict("done", "it has already run")
_WAIT_FOR_TWIN = Verdict("sleep", "another invocation is running it", waits_for="turn")
_LOST_ITS_TURN = "its ordering key went on without it: its event was skipped, or is a dead letter"


async def consume(runner: Runner, sequence: int, *, defect: str | None = None) -> Verdict:
    """`defect` says why the message can never run. Its sequence is then released."""
    record = None if defect else await _join_backlog(runner, sequence)
    if isinstance(record, Verdict):
        return record
    ledger = runner.ledger
    record = record or await ledger.read_record()
    # A message that is going to be parked finds any copy of itself then.
    may_park = sequence > records.finished_through(record) + 1
    if may_park:
        state, copy, following = await ledger.read_state(), None, None
    else:
        has_waiters = runner.backlogs.recall(ledger.record_key, runner.now())
        state, copy, following = await asyncio.gather(
            ledger.read_state_at_once(),
            ledger.parked(sequence, strict=False),
            ledger.parked(sequence + 1, strict=False) if has_waiters else asyncio.sleep(0),
        )
    view = View(state, await ledger.without_expired_claim(record))
    if record.watchdog is not MISSING and record.watchdog.event_id == runner.event.event_id:
        await runner.waiting.book_sweep()
        view = View(state, await ledger.update_record(records.dismiss_watchdog))
        if not (may_park or copy) and view.turn(sequence) in (Turn.RAN, Turn.RELEASED):
            return Verdict("done", "the sweep watches its key from now on")
    reused = sequence if not defect and _is_reused(runner, view, sequence) else None
    if reused or reset.is_reused(view.state, view.record):
        view, following = await reset.mend(runner.ledger, view.record, reused=reused), None
    if sequence >= view.caught_up_state.next_sequence + _FURTHEST_UNRESERVED:
        return Verdict("dead-letter", f"sequence {sequence} was never reserved in this store")
    if sequence >= view.state.next_sequence:
        record = view.record
        state = await runner.ledger.update_state(
            lambda state: shared.reserve_through(reset.caught_up(state, record), sequence)
        )
        view = View(state, record)
    if defect:
        await runner.ledger.update_state(lambda state: shared.cancel(state, [sequence]))
        await move_on(runner, (await runner.look()).record, may_run=False)
        return Verdict("dead-letter", defect)
    if may_park and view.turn(sequence) is not Turn.EARLY:
        copy = await ledger.parked(sequence, strict=False)
    if copy and records.digest_of(copy.event_data) != runner.digest:
        return _reused(sequence)
    return await _carry(runner, view, sequence, following, has_copy=copy is not None)


async def resume(runner: Runner, sequence: int, *, is_wake_up: bool) -> Verdict:
    """For an event that a job or a limit has sent, to go on with a message that has had its turn.

    It often comes just before its sender has given the claim back.
    """
    for looks in range(1, _LOOKS_AT_A_BUSY_TURN + 1):
        view = await runner.look()
        if view.turn(sequence) is not Turn.RUNNING:
            break
        await runner.runtime.back_off(looks, first=0.05, longest=1)
    if not is_wake_up:
        return await consume(runner, sequence)
    if view.turn(sequence) is Turn.DUE and (head := view.head_of(sequence)):
        # Its message is a copy from the job's record, which a store may have rewritten.
        runner.digest = given(head.digest, runner.digest)
        # A head that is parked elsewhere, as in a limit's line, has more than its copy.
        if head.parked is not True:
            runner.replaces_copy = bool(await runner.ledger.parked(sequence, strict=False))
        view, claim = await _claim(runner, view, sequence, counts_for_itself=True)
        if claim:
            return await _run(runner, view, sequence, claim, None, has_copy=True)
    if view.turn(sequence) is Turn.RUNNING:
        return _WAIT_FOR_TWIN
    return Verdict("dead-letter", view.cause_of_death(sequence) or _LOST_ITS_TURN)


async def release_dead(ledger: Ledger, waiting: Waiting, sequence: int) -> None:
    """For a message whose event the platform has given up. A parked copy gets another."""
    view = await handover.wake(ledger, waiting)
    is_open = view.turn(sequence) in (Turn.DUE, Turn.EARLY) and sequence < view.state.next_sequence
    if is_open and await ledger.parked(sequence) is None:
        await ledger.update_state(lambda state: shared.cancel(state, [sequence]))
    elif is_open and (head := view.head_of(sequence)):
        await ledger.update_record(lambda record: records.expect_nothing(record, head))
    await handover.wake(ledger, waiting)


async def _join_backlog(runner: Runner, sequence: int) -> Verdict | OrderingRecord | None:
    """The short way for an early message. If that is not open, any record that will do."""
    ledger = runner.ledger
    record = runner.backlogs.recall(ledger.record_key, runner.now())
    if record and backlogs.awaits(record, sequence):
        # Only the claim decides, and that is checked against the store.
        return record
    if not (record and _seems_early(record, sequence, by=reset.MOST_LAG)):
        is_in_use, record = record is not None, await ledger.read_record()
        # The state must first show that a key was not reset while it was idle.
        may_be_reset = not is_in_use and records.finished_through(record)
        if may_be_reset or not _seems_early(record, sequence, by=0):
            return record
    if record.watchdog is not MISSING:
        return None
    runner.has_parked = await ledger.park_if_new(sequence, _as_parked(runner))
    if runner.has_parked and await _is_far_back(runner, record, sequence):
        return await _parked(runner, record)
    return None


def _seems_early(record: OrderingRecord, sequence: int, *, by: int) -> bool:
    """Not so early that it may never have been reserved."""
    return by + 1 < sequence - records.finished_through(record) <= _FURTHEST_UNRESERVED


async def _is_far_back(runner: Runner, record: OrderingRecord, sequence: int) -> bool:
    """For a message that was just parked: whether the state alone shows that it will be found."""
    if not _seems_early(record, sequence, by=reset.MOST_LAG):
        return False
    if backlogs.is_far_back(record, await runner.ledger.read_state(), sequence):
        return True
    runner.backlogs.forget(runner.ledger.record_key)
    return False


async def _parked(runner: Runner, record: OrderingRecord) -> Verdict:
    key, now = runner.ledger.record_key, runner.now()
    if runner.backlogs.recall(key, now) is not record:
        runner.backlogs.note(key, record, now)
    await runner.waiting.book_sweep()
    return PARKED


async def _carry(
    runner: Runner, view: View, sequence: int, following: ParkedMessage | None, *, has_copy: bool
) -> Verdict:
    while True:
        claim, has_copy = None, has_copy or runner.has_parked
        if view.turn(sequence) in (Turn.DUE, Turn.RELEASED):
            # RELEASED too, as only a record read after the state can show that it did not run.
            view, claim = await _claim(runner, view, sequence)
        if claim:
            return await _run(runner, view, sequence, claim, following, has_copy=has_copy)
        turn, head = view.turn(sequence), view.head_of(sequence)
        if records.started_another(view.record, sequence, runner.digest):
            return _reused(sequence)
        if turn is Turn.RAN:
            return await _after_its_run(runner, view, sequence, has_copy=has_copy)
        if turn is Turn.RELEASED:
            return await _bury(runner, view.record, sequence, _late_arrival(view, sequence))
        if turn is Turn.DUE and head and not _was_handed_over(runner, view.record, sequence):
            # The wait is this event's now. As a retry, it keeps Netlify's count true.
            return Verdict("retry", given(head.error, None), _backoff_left(runner, head))
        if runner.has_parked:
            return await _parked(runner, view.record)
        if turn is Turn.RUNNING:
            return _WAIT_FOR_TWIN
        if not await runner.ledger.park(sequence, _as_parked(runner)):
            return _reused(sequence)
        runner.has_parked = True
        if view.claim and _was_handed_over(runner, view.record, sequence):
            # A skipped message began all the same, and its finisher must hand over anew.
            await handover.forget(runner.ledger, sequence)
        elif await _is_far_back(runner, view.record, sequence):
            return await _parked(runner, view.record)
        view = await look_after_parking(runner, view)


def _was_handed_over(runner: Runner, record: OrderingRecord, sequence: int) -> bool:
    """A finisher found the copy first. If this event carried on too, both could be dead letters."""
    return runner.has_parked and handover.is_on_its_way(record, sequence, runner.now())


async def look_after_parking(runner: Runner, stale: View) -> View:
    """A finisher writes and then reads, and so does a waiter. So one always sees the other."""
    return await runner.look()


async def _claim(
    runner: Runner, view: View, sequence: int, *, counts_for_itself: bool = False
) -> tuple[View, Claim | None]:
    """The record counts the message's attempts, unless it is a job's."""
    token = str(uuid.uuid4())
    if view.state.completed_sequence < records.finished_through(view.record):
        view = await reset.mend(runner.ledger, view.record)

    def take(record: OrderingRecord) -> OrderingRecord:
        current, attempt = View(view.state, record), runner.event.attempt
        if current.turn(sequence) is not Turn.DUE or _was_handed_over(runner, record, sequence):
            return record
        if records.started_another(record, sequence, runner.digest):
            return record
        head = current.head_of(sequence)
        if head and head.failures > attempt and not counts_for_itself:
            if (wait := _backoff_left(runner, head)) and not runner.on_last_attempt:
                return records.change_head(record, expected_by=runner.expected_back(wait))
            attempt = head.failures
        claim = runner.new_claim(token, attempt)
        return records.take_claim(record, sequence, runner.digest, claim, runner.expected_back())

    view = View(view.state, await runner.ledger.update_record(take))
    return view, view.claim if view.claim and view.claim.token == token else None


async def _run(
    runner: Runner,
    view: View,
    sequence: int,
    claim: Claim,
    following: ParkedMessage | None,
    *,
    has_copy: bool,
) -> Verdict:
    runner.attempt = claim.attempt
    if claim.last:
        # From here on this event becomes a dead letter unless it succeeds, even after a kill. A
        # parked copy would become a second one, which is no reason not to run.
        await _replace_copy(runner, sequence)
    if not runner.has_time_to_start():
        await runner.give_up(claim)
        slow = "the ordering store was too slow to leave it time to run"
        return Verdict("sleep", slow, waits_for="trouble")
    with runner.keeping(claim):
        outcome, settle = await runner.run(runner.event, sequence, claim)
        if not (isinstance(outcome, Result) and runner.can_run_successor(following)):
            following = None
        record = view.record if following else await runner.commit(settle)
    verdict = runner.policy.verdict(outcome, claim.attempt)
    if following:
        await run_on(runner, view, Success(sequence, settle, has_copy), following)
    elif isinstance(outcome, Result):
        await move_on(runner, record, finished=sequence if has_copy else None)
    elif verdict.kind != "dead-letter":
        if has_copy and runner.waiting.notes and verdict.kind != "done":
            # Its note sees to a loss from here on. After an outage, the copy would be a twin.
            await _replace_copy(runner, sequence)
        # A skip during the run could not wake the successor, as the claim was in its way.
        with suppress(FedifyNetlifyError):
            if shared.is_released(await runner.ledger.read_state(), sequence):
                await move_on(runner, record, may_run=False)
    elif records.finished_through(record) < sequence:
        return _WAIT_FOR_TWIN
    else:
        return await _bury(runner, record, sequence, verdict)
    return verdict


async def _replace_copy(runner: Runner, sequence: int) -> None:
    """Makes this event the only one that holds its message."""
    with suppress(FedifyNetlifyError):
        copy = await runner.ledger.parked(sequence)
        if copy and copy.event_id != runner.event.event_id:
            await runner.waiting.adopt(runner.event)
            await runner.ledger.unpark(sequence)


async def _after_its_run(runner: Runner, view: View, sequence: int, *, has_copy: bool) -> Verdict:
    """For an event whose message has run in another invocation."""
    if doubt := _unless_duplicate(runner, view, sequence, has_copy):
        return await _bury(runner, view.record, sequence, doubt)
    if not (view.claim and view.claim.expires_at > runner.now()):
        await move_on(runner, view.record, finished=sequence if has_copy else None)
    elif has_copy:
        # The key is moving on already.
        await runner.ledger.unpark(sequence)
    return DUPLICATE


async def _bury(runner: Runner, record: OrderingRecord, sequence: int, death: Verdict) -> Verdict:
    """Makes this event the message's dead letter, in place of any parked copy.

    The event that parked the copy may be over already, in another invocation. Its verdict would
    then go nowhere, so the copy stays and gets a new event.
    """
    copy = await runner.ledger.parked(sequence)
    if copy and copy.event_id == runner.event.event_id:
        await runner.waiting.book_sweep()
        await move_on(runner, record, may_run=False)
        await handover.hand_over(runner.ledger, runner.waiting, {sequence: copy})
        return Verdict("done", "a new event will be its dead letter")
    if copy:
        await runner.waiting.adopt(runner.event)
    await move_on(runner, record, finished=sequence if copy else None, may_run=False)
    if known := records.death_of(record, sequence):
        runner.attempt = max(runner.attempt, given(known.attempts, 1) - 1)
    return death


def _unless_duplicate(runner: Runner, view: View, sequence: int, has_copy: bool) -> Verdict | None:
    """For a sequence that has run. A reset can go unnoticed, so that alone proves nothing."""
    if _is_reused(runner, view, sequence):
        return _reused(sequence)
    is_expected = not has_copy and runner.event.event_id in given(view.record.stragglers, ())
    if is_expected or records.ran_this(view.record, sequence, runner.digest):
        return None
    return Verdict(
        "dead-letter",
        f"sequence {sequence} ran to success too long ago to be compared with this message, which "
        "is a duplicate and can be deleted unless the key's shared state was reset",
    )


def _is_reused(runner: Runner, view: View, sequence: int) -> bool:
    return records.ran_another(view.record, sequence, runner.digest)


def _reused(sequence: int) -> Verdict:
    reason = f"another message has sequence {sequence}: the key's shared state was reset"
    return Verdict("dead-letter", reason)


def _backoff_left(runner: Runner, head: Head) -> timedelta:
    return timedelta(milliseconds=max(0, given(head.retry_at, 0) - runner.now()))


def _late_arrival(view: View, sequence: int) -> Verdict:
    released = f"sequence {sequence} was released before it ran to success"
    cause = view.cause_of_death(sequence)
    reason = f"{cause} ({released})" if cause else f"{released}, so it would run out of order"
    return Verdict("dead-letter", reason)


def _as_parked(runner: Runner) -> ParkedMessage:
    event = runner.event
    return ParkedMessage.model_construct(
        version=1,
        event_id=event.event_id,
        event_name=event.event_name,
        event_data=event.event_data,
        event_chain=list(event.event_chain),
        parked_at=runner.now(),
        context=or_missing(runner.waiting.context),
    )
