"""The quick way to decode a task's payload, where it is a tree of the usual values."""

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
    try:
        slots = from_json(data, allow_inf_nan=False, cache_strings="keys")
        if type(slots) is not list or type(root := slots[0]) not in (dict, list):
            return None
        if _may_expand_far(data, slots):
            return None
        slots[0] = _TAKEN
        _fill(root, slots, _DEEPEST)
    except (ValueError, TypeError, IndexError):
        return None
    payload: dict[str, Any] | list[Any] = root
    return payload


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
