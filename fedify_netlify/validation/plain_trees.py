"""Spares `validate` the decoding of a large payload that nobody will look at."""

import gc
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

# Both stay inside the decoder's limits, so that it alone refuses anything.
_DEEPEST = 50
_LARGEST_EXPANSION = 32_000_000


def is_plain_tree(data: str) -> bool:
    """True if its containers hold only references to slots. False if only the decoder can tell.

    The collector lists a whole level's references in one call, far quicker than a walk.
    """
    # A tag opens its slot. An escape could spell `__proto__` too.
    if '["' in data or "__proto__" in data or ("\\" in data and "\\u" in data):
        return False
    try:
        slots = from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        return False
    if not (type(slots) is list and slots and type(slots[0]) in (dict, list)):
        return False
    # No slot expands to more than the whole text. Shared ones could multiply the next level.
    references_left = min(len(data), _LARGEST_EXPANSION // (len(data) + 32))
    level: Sequence[Any] = slots[:1]
    for _ in range(_DEEPEST):
        if not (references := gc.get_referents(*level)):
            return True
        references_left -= len(references)
        try:
            # `min` or the lookup refuses all but integers, and booleans, which equal 0 and 1.
            lowest = min(references)
            if references_left < 0 or lowest < 0 or (lowest < 2 and bool in map(type, references)):
                return False
            # With a single index, it would give no tuple.
            level = itemgetter(0, *references)(slots)[1:]
        except (IndexError, TypeError):
            return False
    return False
