"""Says what each ordering key waits for, and what mends it."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from fedify_netlify.backend_api.command_lines import ordering_command
from fedify_netlify.backend_api.queue_admin import MAX_SKIPPED_AT_ONCE
from fedify_netlify.backend_api.queue_reports import Cause
from fedify_netlify.backends.netlify.admin.key_facts import KeyFacts, events_of, gather_facts
from fedify_netlify.backends.netlify.admin.sites import NetlifySite
from fedify_netlify.backends.netlify.stored_events import Sighting, StateStores
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import changed, given
from fedify_netlify.generated.models.queue_reports import Stretch, WaitingKey
from fedify_netlify.ordering.state import unfinished
from fedify_netlify.text.printing import span

# An event is in no store while the router passes it on, or before its producer has sent it.
SECOND_LOOK_SECONDS = 1.0
# It is also in no store while its function starts cold, so a skip waits this much longer.
_COLD_START_PAUSES = 10
_MOST_STRETCHES = 20


async def waiting_keys(
    site: NetlifySite,
    queue: str,
    keys: Collection[str],
    events: Sequence[Sighting],
    stores: StateStores,
) -> list[WaitingKey]:
    """Stuck keys first. A fault is reported only if it is still there at a second look."""
    first = await _look(site, queue, keys, events, stores)
    suspects = [
        key for key, found in first.items() if found.stuck or found.times_out or found.repairable
    ]
    if suspects:
        await pause_between_looks()
        second = await _look(site, queue, suspects, await events_of(site, queue, stores), stores)
        for key in suspects:
            before = first.pop(key)
            if key in second:
                first[key] = _agreed(site, before, second[key])
    return sorted(first.values(), key=lambda found: (not found.stuck, -found.behind, found.key))


async def pause_between_looks(*, cold_start: bool = False) -> None:
    await asyncio.sleep(SECOND_LOOK_SECONDS * (_COLD_START_PAUSES if cold_start else 1))


async def _look(
    site: NetlifySite,
    queue: str,
    keys: Collection[str],
    events: Sequence[Sighting],
    stores: StateStores,
) -> dict[str, WaitingKey]:
    found = {}
    for facts in await gather_facts(site, queue, keys, events, stores.progress):
        if not isinstance(facts, KeyFacts):
            key, error = facts
            found[key] = WaitingKey(
                queue=queue, key=key, sequence=0, cause="unreadable", error=error, stuck=True
            )
        elif waiting := _judge(site, facts):
            found[facts.key] = waiting
    return found


def _judge(site: NetlifySite, facts: KeyFacts) -> WaitingKey | None:
    view, state = facts.view, facts.view.caught_up_state
    # A claim on a skipped sequence still keeps its successors waiting.
    sequence = view.head.sequence if view.head and view.claim else view.next_sequence_to_run
    if sequence >= state.next_sequence:
        return None
    cause = _cause(facts, sequence)
    event = facts.dead[sequence] if cause == "dead-letter" else facts.live.get(sequence)
    head = view.head_of(sequence)
    waiting = WaitingKey(
        queue=facts.queue,
        key=facts.key,
        sequence=sequence,
        cause=cause,
        behind=max(0, unfinished(state) - (sequence > state.completed_sequence)),
        event_id=event.ref.event_id if event else None,
        due_at=instant_of(event.ref.due) if event and cause in ("retrying", "queued") else None,
        error=given(head.error, None) if head else None,
        dead_sequences=list(facts.dead_sequences),
        stretches=list(islice(_stretches(facts, sequence), _MOST_STRETCHES)),
    )
    if cause == "never-arrived":
        gap = span(_gap(facts, sequence))
        waiting = changed(
            waiting, remedy=ordering_command(site, "skip", facts.queue, facts.key, gap)
        )
    return _concluded(site, waiting)


def _cause(facts: KeyFacts, sequence: int) -> Cause:
    event, head = facts.live.get(sequence), facts.view.head_of(sequence)
    if facts.view.claim or (event and event.ref.state == "processing"):
        return "running"
    if event:
        # Each start clears the error. So a head without one has suspended itself since it failed.
        has_failed = event.attempt > (head.failures if head else 0) or (
            head and given(head.error, None) is not None
        )
        return "retrying" if has_failed or event.being_retried else "queued"
    if facts.is_throttled(sequence):
        return "throttled"
    if head and head.parked is True and sequence not in facts.dead:
        return "queued"
    if sequence in facts.parked:
        return "parked"
    return "dead-letter" if sequence in facts.dead else "never-arrived"


def _gap(facts: KeyFacts, first: int) -> range:
    """The sequences in a row of which there is no trace."""
    state = facts.view.caught_up_state
    traces = [*facts.live, *facts.dead, *facts.parked, *state.cancelled_sequences]
    ends = [state.next_sequence, first + MAX_SKIPPED_AT_ONCE, *(s for s in traces if s > first)]
    return range(first, min(ends))


def _stretches(facts: KeyFacts, sequence: int) -> Iterator[Stretch]:
    while sequence < facts.view.caught_up_state.next_sequence:
        if not facts.is_open(sequence):
            stretch = Stretch(first=sequence, last=sequence, fate="released")
        elif facts.whereabouts(sequence):
            stretch = Stretch(first=sequence, last=sequence, fate="waiting")
        elif sequence in facts.dead:
            stretch = Stretch(first=sequence, last=sequence, fate="dead")
        else:
            stretch = Stretch(first=sequence, last=_gap(facts, sequence)[-1], fate="missing")
        yield stretch
        sequence = stretch.last + 1


def _agreed(site: NetlifySite, before: WaitingKey, after: WaitingKey) -> WaitingKey:
    if after.cause == "unreadable":
        return after
    same = (before.sequence, before.cause) == (after.sequence, after.cause)
    if not same and after.cause in ("parked", "dead-letter", "never-arrived"):
        after = changed(after, cause="running", event_id=None, remedy=None)
    return _concluded(
        site,
        changed(
            after,
            dead_sequences=sorted({*before.dead_sequences} & {*after.dead_sequences}),
        ),
    )


def _concluded(site: NetlifySite, waiting: WaitingKey) -> WaitingKey:
    missing = waiting.cause == "never-arrived"
    remedy = waiting.remedy if missing else None
    repairable = bool(waiting.dead_sequences) or waiting.cause == "parked"
    if repairable and not missing:
        remedy = ordering_command(site, "repair", waiting.queue, waiting.key)
    stuck = missing or bool(waiting.dead_sequences)
    has_timeout = site.queues[waiting.queue].ordering_gap_timeout is not None
    times_out = stuck and has_timeout
    return changed(
        waiting,
        stuck=stuck and not times_out,
        remedy=remedy,
        times_out=times_out,
        repairable=repairable,
    )
