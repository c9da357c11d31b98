"""The consumer's side: from an ordered event to its verdict."""

import asyncio
import uuid
from contextlib import suppress
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.events import Verdict
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import (
    Claim,
    Head,
    OrderingRecord,
    ParkedMessage,
)
from fedify_netlify.invocation.outcomes import Result
from fedify_netlify.ordering import backlogs, handover, reset, watchdog
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.ordering.runner import Runner
from fedify_netlify.ordering.successors import Success, move_on, run_on

# An event whose sequence this store never gave out is taken at its word, within reason: the
# state then moves past it, so that no later message gets the same number.
_FURTHEST_UNRESERVED = 10_000

_DUPLICATE = Verdict("done", "it has already run")
_WAIT_FOR_TWIN = Verdict("sleep", "another invocation is running it")


async def consume(runner: Runner, sequence: int, *, defect: str | None = None) -> Verdict:
    """`defect` says why the message can never run. Its sequence is then released."""
    record = None if defect else await _join_backlog(runner, sequence)
    if isinstance(record, Verdict):
        return record
    ledger = runner.ledger
    record = record or await ledger.read_record()
    is_watchdog = records.watchdog_of(record, runner.event.event_id) is not None
    # A message that is going to be parked finds any copy of itself then.
    may_park = sequence > records.finished_through(record) + 1 and not is_watchdog
    if may_park:
        state, copy, following = await ledger.read_state(), None, None
    else:
        has_waiters = record.watchdog is not MISSING and not is_watchdog
        state, copy, following = await asyncio.gather(
            ledger.read_state_at_once(),
            ledger.parked(sequence, strict=False),
            ledger.parked(sequence + 1, strict=False) if has_waiters else asyncio.sleep(0),
        )
    view = await runner.without_expired_claim(View(state, record))
    if is_watchdog and copy is None:
        # Its own message may be over, so its sequence says nothing about a state reset since.
        if _was_dropped(runner, view, sequence):
            await ledger.park(sequence, _as_parked(runner))
        return await watchdog.make_rounds(runner, view)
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
    if is_watchdog:
        return await watchdog.make_rounds(runner, view)
    if may_park and view.turn(sequence) is not Turn.EARLY:
        copy = await ledger.parked(sequence, strict=False)
    if copy and records.digest_of(copy.event_data) != runner.digest:
        return _reused(sequence)
    return await _carry(runner, view, sequence, following, has_copy=copy is not None)


def _was_dropped(runner: Runner, view: View, sequence: int) -> bool:
    """Another event took the copy for its last attempt, gave its claim back, and may be dead."""
    head = view.head_of(sequence)
    is_this = head is not None and head.digest == runner.digest
    return is_this and view.needs_carrier(sequence, runner.now())


async def _join_backlog(runner: Runner, sequence: int) -> Verdict | OrderingRecord | None:
    """The short way for an early message. If that is not open, any record that will do."""
    ledger, event_id, now, fresh = runner.ledger, runner.event.event_id, runner.now(), None
    record = runner.backlogs.recall(ledger.record_key, now)
    if record and backlogs.awaits(record, sequence, event_id):
        # Only the claim decides, and that is checked against the store.
        return record
    if record is None or not _may_join(runner, record, sequence):
        record = fresh = await ledger.read_record()
        runner.backlogs.note(ledger.record_key, record, now)
    # In a key that is not watched, the state must first show that it was not reset while idle.
    if not (_is_near(record, sequence) and backlogs.is_behind(record, sequence, event_id, now)):
        return fresh
    runner.has_parked = await ledger.park_if_new(sequence, _as_parked(runner))
    if runner.has_parked and await _has_joined(runner, sequence):
        return watchdog.PARKED
    return None


async def _has_joined(runner: Runner, sequence: int) -> bool:
    """For a message that was just parked: whether the state alone shows that it is watched."""
    key = runner.ledger.record_key
    record = runner.backlogs.recall(key, runner.now())
    if record is None or not _may_join(runner, record, sequence):
        return False
    if backlogs.has_joined(record, await runner.ledger.read_state(), sequence):
        return True
    runner.backlogs.forget(key)
    return False


def _may_join(runner: Runner, record: OrderingRecord, sequence: int) -> bool:
    may_join = backlogs.may_join(record, sequence, runner.event.event_id, runner.now())
    return may_join and _is_near(record, sequence)


def _is_near(record: OrderingRecord, sequence: int) -> bool:
    """Any further, and it may never have been reserved."""
    return sequence <= records.finished_through(record) + _FURTHEST_UNRESERVED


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
            return _repeat_failure(runner, head)
        if runner.has_parked:
            if verdict := await watchdog.ensure_watched(runner, view, sequence):
                return verdict
        elif turn is Turn.RUNNING:
            return _WAIT_FOR_TWIN
        elif await runner.ledger.park(sequence, _as_parked(runner)):
            runner.has_parked = True
            if view.claim and _was_handed_over(runner, view.record, sequence):
                # A skipped message began all the same, and its finisher must hand over anew.
                await handover.forget(runner.ledger, sequence)
            elif await _has_joined(runner, sequence):
                return watchdog.PARKED
            view = await look_after_parking(runner, view)
            continue
        else:
            return _reused(sequence)
        view = await runner.look()


def _was_handed_over(runner: Runner, record: OrderingRecord, sequence: int) -> bool:
    """A finisher found the copy first. If this event carried on too, both could be dead letters."""
    return runner.has_parked and handover.is_on_its_way(record, sequence, runner.now())


async def look_after_parking(runner: Runner, stale: View) -> View:
    """A finisher writes and then reads, and so does a waiter. So one always sees the other."""
    return await runner.look()


async def _claim(runner: Runner, view: View, sequence: int) -> tuple[View, Claim | None]:
    token, attempt = str(uuid.uuid4()), runner.event.attempt
    if view.state.completed_sequence < records.finished_through(view.record):
        view = await reset.mend(runner.ledger, view.record)

    def take(record: OrderingRecord) -> OrderingRecord:
        current = View(view.state, record)
        if current.turn(sequence) is not Turn.DUE or _was_handed_over(runner, record, sequence):
            return record
        if records.started_another(record, sequence, runner.digest):
            return record
        head = current.head_of(sequence)
        if head and head.failures > attempt and not runner.on_last_attempt:
            expected_by = runner.expected_back(_wait_asked_for(runner, head))
            return records.change_head(record, expected_by=expected_by)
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
    if claim.last:
        # From here on Netlify makes this event a dead letter unless it succeeds, even after a
        # kill. A parked copy would become a second one, which is no reason not to run.
        with suppress(FedifyNetlifyError):
            copy = await runner.ledger.parked(sequence)
            if copy and copy.event_id != runner.event.event_id:
                await runner.ledger.unpark(sequence)
    if not runner.has_time_to_start():
        await runner.give_up(claim)
        return Verdict("sleep", "the ordering store was too slow to leave it time to run")
    with runner.keeping(claim):
        outcome, settle = await runner.run(runner.event, sequence, claim)
        if not (isinstance(outcome, Result) and runner.can_run_successor()):
            following = None
        record = view.record if following else await runner.commit(settle)
    verdict = runner.policy.verdict(outcome, claim.attempt)
    if following:
        success = Success(sequence, settle, has_copy)
        return await _leave(runner, await run_on(runner, view, success, following), verdict)
    if verdict.kind == "done":
        view = await move_on(runner, record, finished=sequence if has_copy else None)
        return await _leave(runner, view, verdict)
    if verdict.kind != "dead-letter":
        # A skip during the run could not wake the successor, as the claim was in its way.
        with suppress(FedifyNetlifyError):
            if shared.is_released(await runner.ledger.read_state(), sequence):
                await move_on(runner, record, may_run=False)
        return verdict
    if records.finished_through(record) < sequence:
        return _WAIT_FOR_TWIN
    return await _bury(runner, record, sequence, verdict)


async def _after_its_run(runner: Runner, view: View, sequence: int, *, has_copy: bool) -> Verdict:
    """For an event whose message has run in another invocation."""
    if doubt := _unless_duplicate(runner, view, sequence, has_copy):
        return await _bury(runner, view.record, sequence, doubt)
    if not (view.claim and view.claim.expires_at > runner.now()):
        view = await move_on(runner, view.record, finished=sequence if has_copy else None)
    elif has_copy:
        # The key is moving on already.
        await runner.ledger.unpark(sequence)
    return await _leave(runner, view, _DUPLICATE)


async def _leave(runner: Runner, view: View, done: Verdict) -> Verdict:
    # Another invocation of this event may have made it the watchdog meanwhile.
    if records.watchdog_of(view.record, runner.event.event_id):
        return await watchdog.make_rounds(runner, view)
    return done


async def _bury(runner: Runner, record: OrderingRecord, sequence: int, death: Verdict) -> Verdict:
    """Makes this event the message's dead letter, in place of any parked copy.

    An event that parked the copy may be over already, in another invocation that left it to the
    watchdog. This verdict would then go nowhere, so the copy stays and gets a new event.
    """
    ledger, event_id = runner.ledger, runner.event.event_id
    copy = await ledger.parked(sequence)
    if copy and copy.event_id == event_id:
        record = await ledger.update_record(
            lambda r: records.refuse(r, sequence) if r.watchdog is MISSING else r
        )
        if records.watchdog_of(record, event_id):
            return await watchdog.make_rounds(runner, await runner.look())
        if records.is_watched(record, runner.now()):
            await move_on(runner, record, may_run=False)
            await runner.hand_over({sequence: copy})
            return Verdict("done", "a new event will be its dead letter")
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


def _repeat_failure(runner: Runner, head: Head) -> Verdict:
    """This attempt already failed: in another invocation, or with its verdict lost.

    Reporting that without running keeps Netlify's count and backoff true to the message.
    """
    return Verdict("retry", given(head.error, None), _wait_asked_for(runner, head))


def _wait_asked_for(runner: Runner, head: Head) -> timedelta | None:
    retry_at = given(head.retry_at, None)
    return None if retry_at is None else timedelta(milliseconds=max(0, retry_at - runner.now()))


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
    )
