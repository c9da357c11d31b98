"""Moves a key on after a message: runs the parked ones behind it, or hands the next one over."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic_core import MISSING

from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import OrderingRecord, ParkedMessage
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.invocation.outcomes import Failure, Result
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import reset
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.handover import hand_over, hand_over_head
from fedify_netlify.ordering.record import View
from fedify_netlify.ordering.runner import Runner, Settle


@dataclass(frozen=True)
class Success:
    """A run that is still to be committed."""

    sequence: int
    settle: Settle
    has_copy: bool = True


async def move_on(
    runner: Runner, record: OrderingRecord, *, finished: int | None = None, may_run: bool = True
) -> View:
    """Brings the shared state up to date, unparks `finished`, and sees to parked successors.

    The store is read after `record` was written, and a waiter reads it after parking. So
    one of the two always sees the other.
    """
    view, message = await _catch_up(runner, record, finished)
    sequence = view.next_sequence_to_run
    while message and view.needs_carrier(sequence, runner.now()):
        head = view.head_of(sequence)
        if not (may_run and runner.can_run_successor(message)) or (head and head.failures):
            await hand_over_head(runner.ledger, runner.waiting, view, message)
            break
        record, finished = await _run_parked(runner, view, sequence, message, None)
        may_run = _may_run_on(record)
        view, message = await _catch_up(runner, record, finished)
        sequence = view.next_sequence_to_run
    return view


async def run_on(runner: Runner, view: View, success: Success, following: ParkedMessage) -> View:
    """Like `move_on`, where the write that commits `success` can claim the next message too."""
    record, finished = await _run_parked(runner, view, success.sequence + 1, following, success)
    return await move_on(runner, record, finished=finished, may_run=_may_run_on(record))


def _may_run_on(record: OrderingRecord) -> bool:
    """One that has suspended itself is due again, but only an event of its own can sleep."""
    return record.head is MISSING or records.claim_of(record) is not None


async def _run_parked(
    runner: Runner, view: View, sequence: int, message: ParkedMessage, success: Success | None
) -> tuple[OrderingRecord, int | None]:
    """Runs parked messages while all goes well. Returns a sequence that is left to unpark.

    Each takes one round trip. A single write commits its predecessor and claims it, while the
    one before that is tidied away.
    """
    state, record, finished = view.state, view.record, None
    while True:
        token, before = str(uuid.uuid4()), record
        step = _claiming(runner, state, sequence, message, token)
        written = asyncio.ensure_future(
            runner.commit(_outrunning(success.sequence, success.settle, step))
            if success
            else runner.ledger.update_record(step)
        )
        # A damaged copy further on is no reason not to run this one.
        tidying = asyncio.ensure_future(
            _tidy(runner, before, finished, sequence + 1, strict=False)
            if success
            else _with_next(runner, state, sequence + 1)
        )
        await asyncio.gather(written, tidying, return_exceptions=True)
        record = written.result()
        claim = records.claim_of(record)
        claim = claim if claim and claim.token == token else None
        if claim and tidying.exception():
            await runner.give_up(claim)
        state, following = tidying.result()
        finished = success.sequence if success and success.has_copy else None
        if claim is None:
            return record, finished
        # The claim went by an older state, in which the sequence may not yet have been skipped.
        is_due = state.completed_sequence >= records.finished_through(before)
        if not is_due or shared.is_released(state, sequence) or not runner.has_time_to_start():
            return await runner.give_up(claim), finished
        with runner.keeping(claim):
            outcome, settle = await runner.run(_event_of(runner, message), sequence, claim)
            if not (
                isinstance(outcome, Result) and following and runner.can_run_successor(following)
            ):
                if success:
                    settle = await _catch_up_before(runner, record, sequence, settle)
                record = await runner.commit(settle)
                break
        success, sequence, message = Success(sequence, settle), sequence + 1, following
    if finished:
        # The sweep clears a copy that is left.
        with suppress(FedifyNetlifyError):
            await runner.ledger.unpark(finished)
    if isinstance(outcome, Failure) and outcome.permanent:
        # Only an event can be a dead letter. It finds the reason in the record.
        await hand_over(runner.ledger, runner.waiting, {sequence: message})
    return record, sequence if isinstance(outcome, Result) else None


async def _catch_up_before(
    runner: Runner, record: OrderingRecord, sequence: int, settle: Settle
) -> Settle:
    """So that a run of successors leaves the state one behind at most, or says that it did not."""
    try:
        await runner.ledger.update_state(lambda state: reset.caught_up(state, record))
    except FedifyNetlifyError:
        return _outrunning(sequence, settle)
    return settle


async def _catch_up(
    runner: Runner, record: OrderingRecord, finished: int | None
) -> tuple[View, ParkedMessage | None]:
    ledger, through = runner.ledger, records.finished_through(record)
    state, message = await _tidy(runner, record, finished, through + 1)
    view = View(state, record)
    if state.completed_sequence < through:
        view = await reset.mend(ledger, record)
    if view.next_sequence_to_run != through + 1:
        message = await ledger.parked(view.next_sequence_to_run)
    if message or runner.backlogs.recall(ledger.record_key, runner.now()):
        runner.backlogs.note(ledger.record_key, record, runner.now())
    return view, message


async def _tidy(
    runner: Runner,
    record: OrderingRecord,
    finished: int | None,
    wanted: int,
    *,
    strict: bool = True,
) -> tuple[OrderingState, ParkedMessage | None]:
    """Brings the state up to `record`, unparks `finished` and fetches `wanted`, all at once."""
    state, message, _ = await asyncio.gather(
        runner.ledger.update_state(lambda state: reset.caught_up(state, record)),
        runner.ledger.parked(wanted, strict=strict),
        runner.ledger.unpark(finished) if finished else asyncio.sleep(0),
    )
    return state, message


async def _with_next(
    runner: Runner, state: OrderingState, wanted: int
) -> tuple[OrderingState, ParkedMessage | None]:
    """In place of `_tidy`, for a state that has only just been read."""
    return state, await runner.ledger.parked(wanted, strict=False)


def _claiming(
    runner: Runner, state: OrderingState, sequence: int, message: ParkedMessage, token: str
) -> Settle:
    digest = records.digest_of(message.event_data)

    def take(record: OrderingRecord) -> OrderingRecord:
        current = View(state, record)
        head = current.head_of(sequence)
        if not current.needs_carrier(sequence, runner.now()) or (head and head.failures):
            return record
        return records.take_claim(record, sequence, digest, runner.new_claim(token, 0), None)

    return take


def _outrunning(sequence: int, *steps: Settle) -> Settle:
    """For the commit of `sequence`, when the state may not yet have passed its predecessor."""

    def settle(record: OrderingRecord) -> OrderingRecord:
        for step in steps:
            record = step(record)
        if records.finished_through(record) != sequence:
            return record
        return record.model_copy(update={"outran": sequence})

    return settle


def _event_of(runner: Runner, message: ParkedMessage) -> WorkloadEvent:
    return replace(
        runner.event,
        event_name=message.event_name,
        event_id=message.event_id,
        event_data=message.event_data,
        event_chain=tuple(message.event_chain),
        attempt=0,
    )
