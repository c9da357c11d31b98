"""Releases sequences that have not arrived `gap_timeout` after they were due.

Nothing is written for a message that is sent at once: it was due by the time that a later one was
parked. Only a sequence that is due at some other time has a note that says when.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.ordering_record import DueNote, OrderingRecord
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import GAP_RETENTION, Ledger
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import span

logger = get_logger()

# A sweep that is this late could not reach its consumer, or the scheduler is a slow one.
_LATE_MS = 3 * 60_000
# Later than the slowest scheduler makes it.
_VERY_LATE_MS = 35 * 60_000
# Other events that could not reach the consumer are back by then: their longest sleep, and ticks.
_GRACE_MS = 20 * 60_000


@dataclass(frozen=True)
class GapPolicy:
    timeout: timedelta
    held: Callable[[str], Awaitable[Mapping[int, int] | None]]
    """When each sequence of a key that the platform holds or the notes owe is due.

    None if the platform does not say.
    """
    lateness: int = 0
    """Of the sweep, in milliseconds."""


async def note_due(
    ledger: Ledger, sequences: Sequence[int], due_at: int, timeout: timedelta, now: int
) -> None:
    """`sequences` are ascending, and any between them are due at the same time."""
    note = DueNote.model_construct(version=1, first=sequences[0], last=sequences[-1], due_at=due_at)
    wait = timedelta(milliseconds=max(0, due_at - now))
    await ledger.note_due(note, wait + timeout + GAP_RETENTION)


async def release_overdue(
    ledger: Ledger, policy: GapPolicy, view: View, parked: Sequence[int], now: int
) -> int | None:
    """Gives the time at which the gap before `parked` ends, if there is one.

    That is `now` if it was released.
    """
    first, timeout = view.next_sequence_to_run, milliseconds(policy.timeout)
    waiter = next((sequence for sequence in parked if sequence >= first), first)
    if waiter == first or view.turn(first) is not Turn.DUE:
        return None
    head = view.head_of(first)
    if head and head.parked is True:
        return None
    if head and head.expected_by is MISSING:
        # Its event gave the claim back, and did not say when it would return.
        await ledger.update_record(lambda record: _expect_now(record, view, now))
        return now + timeout
    if (copy := await ledger.parked(waiter)) is None:
        return None
    notes = await ledger.due_notes(range(first, waiter))

    def due_at(sequence: int) -> int:
        times = [note.due_at for note in notes if note.first <= sequence <= note.last]
        if head and sequence == first:
            times.append(given(head.expected_by, now))
        return max(times, default=copy.parked_at)

    end = due_at(first) + timeout
    # Not put off again for mere lateness: under a slow scheduler, no gap would ever end.
    was_put_off = any(note.first <= first <= note.last for note in notes)
    follows_outage = policy.lateness > (_VERY_LATE_MS if was_put_off else _LATE_MS)
    if end > now + _GRACE_MS * follows_outage:
        return end
    held = await policy.held(ledger.ordering_key)
    if held is None and follows_outage:
        await note_due(ledger, range(first, waiter), now + _GRACE_MS - timeout, policy.timeout, now)
        return now + _GRACE_MS
    if end > now:
        return end
    if held and first in held:
        # Noted, so that the platform is not asked again at each round.
        await note_due(ledger, [first], due := max(held[first], now), policy.timeout, now)
        return due + timeout
    cancelled, last = set(view.state.cancelled_sequences), first
    for sequence in range(first + 1, waiter):
        if sequence in cancelled or sequence in (held or ()) or due_at(sequence) + timeout > now:
            break
        last = sequence
    return await _release(ledger, view, range(first, last + 1), due_at(first), now)


async def _release(ledger: Ledger, view: View, gap: range, due_at: int, now: int) -> int | None:
    # Asking the platform takes time, in which the message may have come.
    current = await ledger.read()
    if current.head != view.head or current.turn(gap[0]) is not Turn.DUE:
        return None
    # The record comes first, so that no crash leaves a release unexplained.
    await ledger.record_gap(gap, due_at, now)
    await ledger.update_state(lambda state: shared.cancel(state, gap))
    logger.warning(
        "Released sequence %s of %r, which did not arrive within gap_timeout.",
        *(span(gap), ledger.ordering_key),
    )
    return now


def _expect_now(record: OrderingRecord, view: View, now: int) -> OrderingRecord:
    return records.change_head(record, expected_by=now) if record.head == view.head else record
