"""Pure transitions of the state that we share with @fedify/netlify."""

from collections.abc import Iterable

from fedify_netlify.generated.models.ordering_state import OrderingState


def initial() -> OrderingState:
    return OrderingState.model_construct(
        next_sequence=1, completed_sequence=0, cancelled_sequences=[]
    )


def reserve_through(state: OrderingState, sequence: int) -> OrderingState:
    return state.model_copy(update={"next_sequence": max(state.next_sequence, sequence + 1)})


def complete_through(state: OrderingState, sequence: int) -> OrderingState:
    if sequence <= state.completed_sequence < state.next_sequence and not state.cancelled_sequences:
        return state
    return _folded(
        reserve_through(state, sequence),
        max(state.completed_sequence, sequence),
        state.cancelled_sequences,
    )


def cancel(state: OrderingState, sequences: Iterable[int]) -> OrderingState:
    return _folded(state, state.completed_sequence, [*state.cancelled_sequences, *sequences])


def is_released(state: OrderingState, sequence: int) -> bool:
    """Whether later messages no longer wait for it."""
    return sequence <= state.completed_sequence or sequence in state.cancelled_sequences


def unfinished(state: OrderingState) -> int:
    """How many sequences are reserved, and neither completed nor released."""
    first, last = state.completed_sequence + 1, state.next_sequence - 1
    released = {sequence for sequence in state.cancelled_sequences if first <= sequence <= last}
    return max(0, last - first + 1 - len(released))


def is_drained(state: OrderingState) -> bool:
    return state.next_sequence <= state.completed_sequence + 1


def _folded(state: OrderingState, completed: int, cancelled: Iterable[int]) -> OrderingState:
    ahead = {sequence for sequence in cancelled if sequence > completed}
    while completed + 1 in ahead:
        completed += 1
        ahead.remove(completed)
    return state.model_copy(
        update={"completed_sequence": completed, "cancelled_sequences": sorted(ahead)}
    )
