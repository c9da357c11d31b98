"""Gives a parked message an event of its own."""

import asyncio
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.waiting import ON_ITS_WAY_MS, Waiting
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.ordering_record import HandOver, OrderingRecord, ParkedMessage
from fedify_netlify.ordering import reset
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View, claim_of, finished_through
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_MOST_NOTED = 8


async def hand_over(
    ledger: Ledger,
    waiting: Waiting,
    messages: Mapping[int, ParkedMessage],
    *,
    is_needed: Callable[[OrderingRecord], bool] = lambda record: True,
) -> None:
    """Leaves out what runs or is on its way already: two events would be two dead letters."""
    token, now = uuid.uuid4().hex[:12], waiting.runtime.now_ms()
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
    sent = await asyncio.gather(*(_send(waiting, messages[sequence]) for sequence in ours))
    if failed := [sequence for sequence, went in zip(ours, sent, strict=True) if not went]:
        await ledger.update_record(lambda r: _with_notes(r, _on_their_way(r, now, token, failed)))
    if ours:
        # Failing that, the sweep that is booked for the parked copies comes later.
        with suppress(FedifyNetlifyError):
            await waiting.book_sweep()


async def hand_over_head(
    ledger: Ledger, waiting: Waiting, view: View, message: ParkedMessage
) -> None:
    """For the message that is due in `view`, unless its own event takes it up first."""
    sequence, now = view.next_sequence_to_run, waiting.runtime.now_ms()

    def is_needed(record: OrderingRecord) -> bool:
        return View(view.state, record).needs_carrier(sequence, now)

    await hand_over(ledger, waiting, {sequence: message}, is_needed=is_needed)


async def catch_up(ledger: Ledger) -> View:
    """A killed consumer may have left its claim, and the shared state behind its record."""
    record = await ledger.without_expired_claim(await ledger.read_record())
    view = View(await ledger.read_state(), record)
    if view.state.completed_sequence < finished_through(record):
        return await reset.mend(ledger, record)
    return view


async def wake(ledger: Ledger, waiting: Waiting) -> View:
    """Hands over the message whose turn it is, if it is parked and nothing carries it."""
    view = await catch_up(ledger)
    sequence = view.next_sequence_to_run
    is_uncarried = view.needs_carrier(sequence, waiting.runtime.now_ms())
    if is_uncarried and (message := await ledger.parked(sequence)):
        await hand_over_head(ledger, waiting, view, message)
    return view


async def forget(ledger: Ledger, sequence: int) -> None:
    """For an event that was handed a message, and has had to park it again."""

    def without(record: OrderingRecord) -> OrderingRecord:
        return _with_notes(
            record, [n for n in given(record.hand_overs, ()) if n.sequence != sequence]
        )

    await ledger.update_record(without)


def is_on_its_way(record: OrderingRecord, sequence: int, now: int) -> bool:
    return any(note.sequence == sequence for note in _on_their_way(record, now, "", ()))


async def _send(waiting: Waiting, message: ParkedMessage) -> bool:
    """The parked copy stays, so the sweep makes up for an event that is refused or lost."""
    try:
        await waiting.send(message.event_data, message.event_chain)
    except FedifyNetlifyError as error:
        logger.warning("Event %s is left to the sweep: %s", message.event_id, error)
        return False
    return True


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
