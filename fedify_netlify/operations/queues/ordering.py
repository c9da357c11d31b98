"""Lets an ordering key go on: by the operator's word, or by proof."""

import uuid
from collections.abc import Iterable, Sequence
from itertools import compress

from pydantic_core import MISSING

from fedify_netlify.config import Site
from fedify_netlify.core.accounting import (
    Outcome,
    RefusedError,
    note_done,
    note_refused,
    note_unconfirmed,
    working_on,
)
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.progress import OnProgress
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.models.ordering_record import OrderingRecord
from fedify_netlify.netlify.admin.stored_events import StateStores
from fedify_netlify.operations.queues.key_facts import KeyFacts, current_view, events_of, facts_now
from fedify_netlify.operations.queues.reading import (
    check_context,
    chosen_queues,
    is_ordered,
)
from fedify_netlify.operations.queues.status import read_status
from fedify_netlify.operations.queues.waiting import (
    MAX_SKIPPED_AT_ONCE,
    WaitingKey,
    pause_between_looks,
    waiting_keys,
)
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import reset
from fedify_netlify.ordering.producer import release
from fedify_netlify.ordering.record import Turn


async def skip_sequence(
    site: Site, queue: str, key: str, sequence: int | range, *, force: bool = False
) -> list[int]:
    """Releases sequences and wakes their successor. Returns those that were not yet released.

    Without `force`, raises RefusedError while one of the messages can still be delivered.
    """
    sequences = _as_range(sequence)
    _check_queue(site, queue)
    ledger = site.queues[queue].ledger(key)
    view = await current_view(ledger, site.runtime.now_ms())
    if (reserved := view.state.next_sequence - 1) < sequences[-1]:
        known = f"its last is {reserved}" if reserved else "the store knows no such key"
        raise RefusedError(f"Sequence {sequences[-1]} of {key!r} was never reserved: {known}.")
    wanted = [s for s in sequences if view.turn(s) not in (Turn.RAN, Turn.RELEASED)]
    if wanted and not force:
        async with StateStores(site.runtime) as stores:
            _check_lost((await facts_now(site, queue, [key], stores))[key], wanted)
            await pause_between_looks(cold_start=not site.runtime.environ.get(LOCAL_URL_VARIABLE))
            facts = (await facts_now(site, queue, [key], stores))[key]
            _check_lost(facts, wanted)
            wanted = list(filter(facts.is_open, wanted))
    await release_and_wake(site, queue, key, wanted)
    return wanted


async def plan_repair(
    site: Site,
    *,
    queue: str | None = None,
    key: str | None = None,
    progress: OnProgress | None = None,
) -> list[WaitingKey]:
    """The keys that need attention. `repair_ordering` mends those that are `repairable`."""
    if queue is not None:
        _check_queue(site, queue)
    found: list[WaitingKey] = []
    for name in chosen_queues(site, queue):
        if not is_ordered(site, name):
            continue
        if key is None:
            status = await read_status(site, queue=name, progress=progress)
            found += status.queues[0].keys
            continue
        check_context(site, name)
        async with StateStores(site.runtime, progress) as stores:
            events = await events_of(site, name, stores)
            found += await waiting_keys(site, name, [key], events, stores)
    return [waiting for waiting in found if waiting.stuck or waiting.repairable]


async def repair_ordering(
    site: Site,
    plan: Iterable[WaitingKey],
    *,
    outcome: Outcome[WaitingKey] | None = None,
) -> Outcome[WaitingKey]:
    """Releases dead sequences, wakes successors and restores watchdogs.

    The proof is taken again first, as the plan may be old. Pass `outcome` to have the counts
    even after a cancellation.
    """
    outcome = Outcome() if outcome is None else outcome
    planned = list(dict.fromkeys(plan))
    with working_on(outcome, planned):
        for waiting in planned:
            if not waiting.repairable:
                note_refused(outcome, waiting, _why_not(waiting))
        async with StateStores(site.runtime) as stores:
            for queue in dict.fromkeys(waiting.queue for waiting in outcome.untouched):
                _check_queue(site, queue)
                own = [waiting for waiting in outcome.untouched if waiting.queue == queue]
                facts = await facts_now(site, queue, {waiting.key for waiting in own}, stores)
                for waiting in own:
                    await _repair(site, waiting, facts[waiting.key], stores, outcome)
    return outcome


async def release_and_wake(
    site: Site, queue: str, key: str, sequences: Sequence[int]
) -> int | None:
    """Returns the sequence that got a new event, if one did."""
    sender = site.queues[queue]
    ledger, now = sender.ledger(key), site.runtime.now_ms
    if (await ledger.read()).claim:
        await ledger.update_record(lambda record: records.expire_claim(record, now()))
    if sequences:
        await release(ledger, sequences)
    # A consumer that was killed may have left the shared state behind its record.
    record = (await ledger.read()).record
    if records.finished_through(record):
        await ledger.update_state(lambda state: reset.caught_up(state, record))
    view = await ledger.read()
    successor = view.next_sequence_to_run
    if not (view.needs_carrier(successor, now()) and (message := await ledger.parked(successor))):
        return None
    try:
        await sender.resend(message)
    except ServiceError as error:
        raise ServiceError(
            f"Sequence {successor} of {key!r} is free to run, but waking it failed: {error}. "
            "Run the command again, or leave it to the key's watchdog."
        ) from error
    return successor


async def still_dead(
    site: Site, facts: KeyFacts, sequences: Iterable[int], stores: StateStores
) -> list[int]:
    """The last look before a release: with many keys to go through, `facts` may be minutes old."""
    proven = sorted(set(sequences).intersection(facts.dead_sequences))
    if not proven:
        return []

    async def lies_there(sequence: int) -> bool:
        return await stores.read(facts.dead[sequence].ref) is not None

    present = await read_each(lies_there, proven)
    view = await current_view(site.queues[facts.queue].ledger(facts.key), site.runtime.now_ms())
    return [s for s in compress(proven, present) if view.turn(s) is not Turn.RUNNING]


async def _repair(
    site: Site,
    planned: WaitingKey,
    facts: KeyFacts,
    stores: StateStores,
    outcome: Outcome[WaitingKey],
) -> None:
    open_still = set(filter(facts.is_open, planned.dead_sequences))
    if revived := open_still.difference(await still_dead(site, facts, open_still, stores)):
        note_refused(outcome, planned, f"sequence {min(revived)} is no longer provably dead")
        return
    note_unconfirmed(outcome, planned, "its repair was cut short: run it again")
    woken = await release_and_wake(site, planned.queue, planned.key, sorted(open_still))
    if planned.lacks_watchdog and facts.lacks_watchdog:
        await _restore_watchdog(site, facts, woken)
    note_done(outcome, planned)


async def _restore_watchdog(site: Site, facts: KeyFacts, woken: int | None) -> None:
    """A parked message that arrives again, and finds its key unwatched, takes the post."""
    sender = site.queues[facts.queue]
    ledger, lost, token = sender.ledger(facts.key), facts.view.record.watchdog, str(uuid.uuid4())

    def dismiss(record: OrderingRecord) -> OrderingRecord:
        if lost is MISSING or record.watchdog != lost:
            return record
        return records.retire(records.resign(record, lost.event_id, token), token)

    await ledger.update_record(dismiss)
    view, parked = await ledger.read(), await ledger.parked_sequences()
    to_run = [s for s in parked if view.turn(s) not in (Turn.RAN, Turn.RELEASED)]
    # The last waits longest. One whose turn has passed is cleared, or buried, by its own event.
    for sequence in {*to_run[-1:], *(set(parked) - set(to_run))} - {woken}:
        if sequence and (message := await ledger.parked(sequence)):
            await sender.resend(message)


def _why_not(waiting: WaitingKey) -> str:
    if waiting.cause == "never-arrived":
        return f"sequence {waiting.sequence} may yet arrive. If it cannot: {waiting.remedy}"
    return waiting.error or "it needs no repair"


def _check_lost(facts: KeyFacts, sequences: Iterable[int]) -> None:
    for sequence in sequences:
        if where := facts.whereabouts(sequence):
            raise RefusedError(
                f"Sequence {sequence} of {facts.key!r} can still be delivered: {where}. Nothing "
                "was skipped. With --force, a Python consumer makes it a dead letter unless it "
                "has started, and @fedify/netlify discards it."
            )


def _check_queue(site: Site, queue: str) -> None:
    chosen_queues(site, queue)
    if not is_ordered(site, queue):
        raise RefusedError(
            f"The queue {queue!r} has no sequences: they need a Netlify queue with "
            "`ordering: {store: NAME}` in the YAML."
        )
    check_context(site, queue)


def _as_range(sequence: int | range) -> range:
    if isinstance(sequence, bool) or not isinstance(sequence, (int, range)):
        raise TypeError("sequence is an integer or a range.")
    span = range(sequence, sequence + 1) if isinstance(sequence, int) else sequence
    if not (span.step == 1 and 1 <= span.start < span.stop <= span.start + MAX_SKIPPED_AT_ONCE):
        raise ValueError(
            f"Sequences start at 1, and a range holds 1 to {MAX_SKIPPED_AT_ONCE:,} in a row."
        )
    return span
