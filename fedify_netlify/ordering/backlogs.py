"""Parks a message that joins a watched backlog, without reading the key's record again.

The watchdog stays while any message is parked, and its own is parked until that has run. So if the
state, read after parking, shows that neither its message nor this one can have had its turn, the
key is still watched, and whoever finishes the predecessor has yet to look for this one.
"""

import asyncio
from dataclasses import dataclass

from pydantic_core import MISSING

from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.loops import PerLoop
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.ordering_record import OrderingRecord
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import reset
from fedify_netlify.ordering import state as shared

_MOST_KEYS = 256
_MOST_AGE_MS = 30_000


@dataclass(frozen=True)
class _Seen:
    record: OrderingRecord
    at: int


class Backlogs:
    """The records of the watched keys that this process has read lately."""

    def __init__(self) -> None:
        self._seen: dict[KvKey, _Seen] = {}
        self.enlisting: PerLoop[dict[KvKey, asyncio.Event]] = PerLoop(dict)
        """The keys whose watchdog an event is trying to become, and the end of that try."""

    def recall(self, key: KvKey, now: int) -> OrderingRecord | None:
        seen = self._seen.get(key)
        return seen.record if seen and 0 <= now - seen.at <= _MOST_AGE_MS else None

    def forget(self, key: KvKey) -> None:
        self._seen.pop(key, None)

    def note(self, key: KvKey, record: OrderingRecord, now: int) -> None:
        self.forget(key)
        if record.watchdog is not MISSING:
            if len(self._seen) >= _MOST_KEYS:
                self._seen = {}
            self._seen[key] = _Seen(record, now)


def awaits(record: OrderingRecord, sequence: int, event_id: str) -> bool:
    """Whether the message is likely to be the one that a backlog waits for."""
    is_next = record.head is MISSING and sequence == records.finished_through(record) + 1
    return is_next and records.watchdog_of(record, event_id) is None


def is_behind(record: OrderingRecord, sequence: int, event_id: str, now: int) -> bool:
    """Whether the message is likely to be early, in a key that another event watches."""
    is_watched = records.is_watched(record, now) and not records.watchdog_of(record, event_id)
    return is_watched and sequence > records.finished_through(record) + 1


def may_join(record: OrderingRecord, sequence: int, event_id: str, now: int) -> bool:
    """Whether it is likely to be far behind too, as is the watchdog's own message."""
    watchdog = given(record.watchdog, None)
    if watchdog is None or given(watchdog.worn, False):
        return False
    nearest = min(sequence, given(watchdog.sequence, 0))
    is_far_back = nearest > records.finished_through(record) + reset.MOST_LAG + 1
    return is_far_back and is_behind(record, sequence, event_id, now)


def has_joined(record: OrderingRecord, state: OrderingState, sequence: int) -> bool:
    """`record` passed `may_join`, and `state` was read after the message was parked."""
    if record.watchdog is MISSING or reset.is_reused(state, record):
        return False
    return all(_is_far_back(state, s) for s in (sequence, given(record.watchdog.sequence, 0)))


def _is_far_back(state: OrderingState, sequence: int) -> bool:
    if sequence >= state.next_sequence or shared.is_released(state, sequence):
        return False
    cancelled = sum(other < sequence for other in state.cancelled_sequences)
    return sequence - 1 - state.completed_sequence - cancelled > reset.MOST_LAG
