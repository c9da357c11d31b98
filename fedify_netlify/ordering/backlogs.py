"""Parks a message that is far back in its key, without reading the key's record again.

If the state, read after parking, shows that the message's predecessor cannot have had its turn,
then whoever finishes that one has yet to look for this one.
"""

from pydantic_core import MISSING

from fedify_netlify.core.kv import KvKey
from fedify_netlify.generated.models.ordering_record import OrderingRecord
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import reset
from fedify_netlify.ordering import state as shared

_MOST_KEYS = 256
_MOST_AGE_MS = 30_000


class Backlogs:
    """The records of the keys in which this process has lately parked or found a message."""

    def __init__(self) -> None:
        self._seen: dict[KvKey, tuple[OrderingRecord, int]] = {}

    def recall(self, key: KvKey, now: int) -> OrderingRecord | None:
        record, at = self._seen.get(key, (None, 0))
        return record if 0 <= now - at <= _MOST_AGE_MS else None

    def forget(self, key: KvKey) -> None:
        self._seen.pop(key, None)

    def note(self, key: KvKey, record: OrderingRecord, now: int) -> None:
        if len(self._seen) >= _MOST_KEYS:
            self._seen = {}
        self._seen[key] = record, now


def awaits(record: OrderingRecord, sequence: int) -> bool:
    """Whether the message is likely to be the one that a backlog waits for."""
    return record.head is MISSING and sequence == records.finished_through(record) + 1


def is_far_back(record: OrderingRecord, state: OrderingState, sequence: int) -> bool:
    """`state` was read after the message was parked. `record` may be old."""
    if reset.is_reused(state, record):
        return False
    if sequence >= state.next_sequence or shared.is_released(state, sequence):
        return False
    cancelled = sum(other < sequence for other in state.cancelled_sequences)
    return sequence - 1 - state.completed_sequence - cancelled > reset.MOST_LAG
