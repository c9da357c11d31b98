"""Gives a parked message an event of its own."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping

from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import HandOver, OrderingRecord, ParkedMessage
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View, claim_of

logger = get_logger()

Resend = Callable[[ParkedMessage], Awaitable[None]]

# Time for a new event to arrive and to sleep once. Only after that is it taken for lost.
ON_ITS_WAY_MS = 3 * 60_000
_MOST_NOTED = 8


async def hand_over(resend: Resend, message: ParkedMessage) -> bool:
    """The parked copy stays, so the watchdog makes up for an event that is refused or lost."""
    try:
        await resend(message)
    except FedifyNetlifyError as error:
        logger.warning("Event %s is left to its key's watchdog: %s", message.event_id, error)
        return False
    return True


async def hand_over_once(
    ledger: Ledger,
    resend: Resend,
    messages: Mapping[int, ParkedMessage],
    now: int,
    *,
    is_needed: Callable[[OrderingRecord], bool] = lambda record: True,
) -> None:
    """Leaves out what runs or is on its way already: two events would be two dead letters."""
    token = uuid.uuid4().hex[:12]
    ours: list[int] = []

    def note(record: OrderingRecord) -> OrderingRecord:
        others = _on_their_way(record, now, token, messages)
        carried = {other.sequence for other in others}
        if (head := given(record.head, None)) and claim_of(record):
            carried.add(head.sequence)
        ours[:] = sorted(messages.keys() - carried) if is_needed(record) else []
        notes = [HandOver.model_construct(sequence=s, token=token, sent_at=now) for s in ours]
        return _with_notes(record, others + notes) if ours else record

    await ledger.update_record(note)
    sent = await asyncio.gather(*(hand_over(resend, messages[sequence]) for sequence in ours))
    if failed := [sequence for sequence, went in zip(ours, sent, strict=True) if not went]:
        await ledger.update_record(lambda r: _with_notes(r, _on_their_way(r, now, token, failed)))


async def hand_over_head(
    ledger: Ledger, resend: Resend, view: View, message: ParkedMessage, now: int
) -> None:
    """For the message that is due in `view`, unless its own event takes it up first."""
    sequence = view.next_sequence_to_run

    def is_needed(record: OrderingRecord) -> bool:
        return View(view.state, record).needs_carrier(sequence, now)

    await hand_over_once(ledger, resend, {sequence: message}, now, is_needed=is_needed)


async def wake(ledger: Ledger, resend: Resend, now: int) -> None:
    """Hands over the message whose turn it is, if it is parked and nothing carries it."""
    view = await ledger.read()
    sequence = view.next_sequence_to_run
    if view.needs_carrier(sequence, now) and (message := await ledger.parked(sequence)):
        await hand_over_head(ledger, resend, view, message, now)


async def forget(ledger: Ledger, sequence: int) -> None:
    """For an event that was handed a message, and has had to park it again."""

    def without(record: OrderingRecord) -> OrderingRecord:
        return _with_notes(
            record, [n for n in given(record.hand_overs, ()) if n.sequence != sequence]
        )

    await ledger.update_record(without)


def is_on_its_way(record: OrderingRecord, sequence: int, now: int) -> bool:
    return any(note.sequence == sequence for note in _on_their_way(record, now, "", ()))


def _on_their_way(
    record: OrderingRecord, now: int, token: str, without: Collection[int]
) -> list[HandOver]:
    """Leaves out what `token` noted of the sequences in `without`."""
    return [
        note
        for note in given(record.hand_overs, ())
        if now < note.sent_at + ON_ITS_WAY_MS
        and not (note.token == token and note.sequence in without)
    ]


def _with_notes(record: OrderingRecord, notes: list[HandOver]) -> OrderingRecord:
    return record.model_copy(update={"hand_overs": or_missing(notes[-_MOST_NOTED:] or None)})
