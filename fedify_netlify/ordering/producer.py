"""The producer's side: reserving sequences, and releasing those that will never arrive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fedify_netlify.concurrency.rounds import Rounds
from fedify_netlify.errors import OutcomeUnknownError, ReservationInDoubtError
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import Ledger


@dataclass
class _Reservation:
    count: int
    sequences: range = range(0)


async def reserve(ledger: Ledger, count: int, rounds: Rounds) -> range:
    """Calls that wait for the same key share one write, and are numbered in the order they came."""
    own = _Reservation(count)
    try:
        await rounds.join(ledger.ordering_key, own, partial(_reserve_together, ledger))
    except OutcomeUnknownError as error:
        raise _in_doubt(ledger.ordering_key, own.sequences) from error
    return own.sequences


async def release(ledger: Ledger, sequences: Sequence[int]) -> None:
    """Lets later messages go ahead without these. Raises ValueError for an unreserved one."""

    def cancel(state: OrderingState) -> OrderingState:
        if max(sequences) >= state.next_sequence:
            raise ValueError(
                f"Sequence {max(sequences)} of {ledger.ordering_key!r} has not been reserved: "
                f"the next to be is {state.next_sequence}."
            )
        return shared.cancel(state, sequences)

    await ledger.update_state(cancel)


async def _reserve_together(ledger: Ledger, reservations: list[_Reservation]) -> None:
    def number(state: OrderingState) -> OrderingState:
        first = state.next_sequence
        for each in reservations:
            each.sequences = range(first, first + each.count)
            first += each.count
        return shared.reserve_through(state, first - 1)

    await ledger.update_state(number, repeatable=False)


def _in_doubt(key: str, sequences: range) -> ReservationInDoubtError:
    span = str(sequences[0]) + (f" to {sequences[-1]}" if len(sequences) > 1 else "")
    return ReservationInDoubtError(
        f"It is unknown whether sequence {span} of {key!r} was reserved by this call or by "
        "another producer, so it was neither used nor released. Enqueue again. If "
        "`fedify-netlify status` then shows the key waiting for it, skip it.",
        ordering_key=key,
        ordering_sequence=sequences[0],
        reserved_sequences=sequences,
    )
