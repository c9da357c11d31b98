"""Which entries an operation takes, and what is known about Fedify's keys."""

from collections.abc import Sequence
from typing import Final

from pydantic import ValidationError

from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import SHARED_ORDERING_PREFIX, KvEntry, KvKey, as_key, starts_with
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering.state import unfinished

CACHE_PREFIXES: Final = (
    key_prefixes.REMOTE_DOCUMENTS,
    key_prefixes.PUBLIC_KEYS,
    key_prefixes.SIGNATURE_SCHEMES,
)
"""What Fedify can fetch or find out again. Markers that stop a second run are not caches."""


class Selection:
    def __init__(self, prefix: Sequence[str], exclude_caches: bool) -> None:
        self.prefix = as_key(prefix, empty=True)
        self.exclude_caches = exclude_caches

    def takes(self, key: KvKey) -> bool:
        return starts_with(key, self.prefix) and not (self.exclude_caches and is_cache(key))


def is_cache(key: KvKey) -> bool:
    return any(starts_with(key, prefix) for prefix in CACHE_PREFIXES)


def backlog_of(entry: KvEntry) -> str | None:
    """Describes the unfinished sequences, if the entry is the state of an undrained key."""
    if not starts_with(entry.key, SHARED_ORDERING_PREFIX):
        return None
    try:
        state = OrderingState.from_wire(entry.value)
    except ValidationError:
        return None
    waiting, first = unfinished(state), state.completed_sequence + 1
    return f"{waiting} unfinished, from sequence {first}" if waiting else None
