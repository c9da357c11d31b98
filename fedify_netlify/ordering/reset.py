"""Notices that the shared state was deleted or rolled back, so that sequences are being reused.

A message is started only once the state has caught up with its predecessor. A state that is read
after the record therefore lags it by one sequence at most, unless someone has reset it. In a run
of parked messages the two are written side by side, and the record says that the lag may be two.
"""

from pydantic_core import MISSING

from fedify_netlify.generated.models.ordering_record import Death, OrderingRecord
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import View
from fedify_netlify.text.logs import get_logger

logger = get_logger()

MOST_LAG = 2
WAS_RESET = "the key's shared state was reset while the key was in use"


def is_reused(state: OrderingState, record: OrderingRecord) -> bool:
    """Whether a reset state has given out sequences that the record holds for finished."""
    finished = records.finished_through(record)
    lag = MOST_LAG if record.outran == finished else 1
    is_behind = state.next_sequence <= finished or state.completed_sequence < finished - lag
    return is_behind and state.next_sequence > state.completed_sequence + 1


def caught_up(state: OrderingState, record: OrderingRecord) -> OrderingState:
    """Leaves alone a state that reuses sequences: catching up would release them all."""
    if is_reused(state, record):
        return state
    return shared.complete_through(state, records.finished_through(record))


def rewound(record: OrderingRecord, completed: int) -> OrderingRecord:
    """Forgets everything that finished after `completed`."""
    marks = {s: mark for s, mark in records.fingerprints_of(record).items() if int(s) <= completed}
    kept = {
        "ran": [[first, min(last, completed)] for first, last in record.ran if first <= completed],
        "deaths": [death for death in record.deaths if death.sequence <= completed],
        "fingerprints": marks,
        "outran": MISSING,
        "hand_overs": MISSING,
    }
    return record.model_copy(update=kept)


async def mend(ledger: Ledger, record: OrderingRecord, *, reused: int | None = None) -> View:
    """Makes `record` and the state agree. `reused` is known to name two messages.

    An idle key starts afresh. In a busy one old and new messages cannot be told apart, so the
    state moves past the old sequences, and whatever arrives under one becomes a dead letter.
    """
    state = await ledger.read_state()
    if not is_reused(state, record) and state.completed_sequence >= (reused or 0):
        return View(await ledger.update_state(lambda s: caught_up(s, record)), record)
    finished = records.finished_through(record)
    in_use = await ledger.parked_sequences()
    if record.head is not MISSING:
        in_use.append(record.head.sequence)

    def forget(current: OrderingRecord) -> OrderingRecord:
        if (current.ran, current.deaths) != (record.ran, record.deaths):
            return current
        current = rewound(current, state.completed_sequence)
        if not in_use:
            return current
        marker = Death.model_construct(sequence=finished, reason=WAS_RESET)
        return current.model_copy(
            update={"deaths": [*current.deaths, marker][-records.MAX_DEATHS :]}
        )

    logger.warning("The shared ordering state of %r was reset.", ledger.ordering_key)
    await ledger.update_record(forget)
    if in_use:
        await ledger.update_state(
            lambda s: shared.complete_through(shared.reserve_through(s, max(in_use)), finished)
        )
    return await ledger.read()
