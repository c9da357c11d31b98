"""The producer's side: reserving sequences, and releasing those that will never arrive."""

import asyncio
from collections.abc import Sequence

from fedify_netlify.concurrency.loops import PerLoop, detach
from fedify_netlify.errors import OutcomeUnknownError, ReservationInDoubtError
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import Ledger

_Request = tuple[int, "asyncio.Future[range]"]


class Reservations:
    """Calls that wait for the same key share one write, and are numbered in the order they came."""

    def __init__(self) -> None:
        self._waiting: PerLoop[dict[str, list[_Request]]] = PerLoop(dict)

    def reserve(self, ledger: Ledger, count: int) -> "asyncio.Future[range]":
        waiting = self._waiting.get()
        if ledger.ordering_key not in waiting:
            waiting[ledger.ordering_key] = []
            detach(_serve(ledger, waiting))
        future: asyncio.Future[range] = asyncio.get_running_loop().create_future()
        waiting[ledger.ordering_key].append((count, future))
        return future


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


async def _serve(ledger: Ledger, waiting: dict[str, list[_Request]]) -> None:
    key = ledger.ordering_key
    requests: list[_Request] = []
    try:
        while requests := waiting[key]:
            waiting[key] = []
            await _reserve_together(ledger, requests)
    finally:
        for _, future in requests + waiting.pop(key):
            future.cancel()


async def _reserve_together(ledger: Ledger, requests: list[_Request]) -> None:
    total = sum(count for count, _ in requests)
    first = 0
    failure: Exception | None = None

    def reserve(state: OrderingState) -> OrderingState:
        nonlocal first
        first = state.next_sequence
        return shared.reserve_through(state, first + total - 1)

    try:
        await ledger.update_state(reserve, repeatable=False)
    except Exception as error:
        failure = error
    for count, future in requests:
        sequences = range(first, first + count)
        first += count
        if future.done():
            continue
        if isinstance(failure, OutcomeUnknownError):
            future.set_exception(_in_doubt(ledger.ordering_key, sequences, failure))
        elif failure:
            future.set_exception(failure)
        else:
            future.set_result(sequences)


def _in_doubt(key: str, sequences: range, cause: Exception) -> ReservationInDoubtError:
    span = str(sequences[0]) + (f" to {sequences[-1]}" if len(sequences) > 1 else "")
    error = ReservationInDoubtError(
        f"It is unknown whether sequence {span} of {key!r} was reserved by this call or by "
        "another producer, so it was neither used nor released. Enqueue again. If "
        "`fedify-netlify status` then shows the key waiting for it, skip it.",
        ordering_key=key,
        ordering_sequence=sequences[0],
        reserved_sequences=sequences,
    )
    error.__cause__ = cause
    return error
