"""The quick way to decode a task's payload, where it is a tree of the usual values."""

import gc
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER
from fedify_netlify.payloads.as_json import leaf_as_json

# Both stay inside the full decoder's limits, so that it alone refuses anything.
_DEEPEST = 50
_LARGEST_EXPANSION = 32_000_000
_TAKEN = object()
# These refer to no other slot.
_LEAF_TAGS = ("Date", "URL", "BigInt")


def plain_payload(data: str) -> dict[str, Any] | list[Any] | None:
    """What `payload_as_json` gives, or None if only the full decoder can tell."""
    slots = _slots(data)
    return _filled(data, slots) if slots else None


def surely_decodes(data: str) -> bool:
    """For those who need no payload. False if only the full decoder can tell."""
    slots = _slots(data)
    return bool(slots) and (_has_no_tags(data, slots) or _filled(data, slots) is not None)


def _slots(data: str) -> list[Any]:
    """Empty unless the first is a container."""
    try:
        slots = from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        return []
    return slots if type(slots) is list and slots and type(slots[0]) in (dict, list) else []


def _has_no_tags(data: str, slots: list[Any]) -> bool:
    """True for a small tree whose containers hold only references to slots.

    The collector lists a whole level's references in one call, far quicker than a walk.
    """
    # An escape could spell that name too. One character is far quicker to look for than two.
    if "__proto__" in data or ("\\" in data and "\\u" in data):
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


def _filled(data: str, slots: list[Any]) -> dict[str, Any] | list[Any] | None:
    if _may_expand_far(data, slots):
        return None
    root: dict[str, Any] | list[Any] = slots[0]
    slots[0] = _TAKEN
    try:
        _fill(root, slots, _DEEPEST)
    except (ValueError, TypeError, IndexError):
        return None
    return root


def _may_expand_far(data: str, slots: list[Any]) -> bool:
    """At worst, every other character is a reference to the longest string."""
    references = len(data) // 2
    if references * len(data) < _LARGEST_EXPANSION:
        return False
    longest = max((len(slot) for slot in slots if type(slot) is str), default=0)
    return references * (longest + 32) > _LARGEST_EXPANSION


def _fill(container: Any, slots: list[Any], levels_left: int) -> None:
    """Replaces references by their values, in place. Raises at whatever is not plain."""
    is_object = type(container) is dict
    if not levels_left or (is_object and "__proto__" in container):
        raise ValueError
    for key, reference in container.items() if is_object else enumerate(container):
        if type(reference) is not int or reference < 0:
            raise ValueError
        value = container[key] = slots[reference]
        kind = type(value)
        if kind is str:
            continue
        if kind is dict or kind is list:
            slots[reference] = _TAKEN
            if kind is list and value and value[0] in _LEAF_TAGS:
                container[key] = leaf_as_json(value)
            else:
                _fill(value, slots, levels_left - 1)
        # `abs` raises for a taken container: one that is shared, or holds itself.
        elif value is not None and abs(value) > MAX_SAFE_INTEGER:
            raise ValueError
