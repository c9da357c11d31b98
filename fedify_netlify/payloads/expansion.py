"""Limits what a payload's slots expand to. A short text can refer to one value again and again."""

import gc
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.errors import malformed

MAX_SPARSE_LENGTH = 1_000_000
# Roughly the bytes that the payload would take with every shared reference written out, which is
# what validating or printing it costs.
MAX_EXPANDED_SIZE = 64_000_000
TOO_DEEP = f"it nests more than {js.MAX_DEPTH} deep"
_VALUE_SIZE = 32


def may_expand_far(data: str, slots: list[Any]) -> bool:
    """For a tree: at worst, every other character is a reference to the longest string."""
    references = len(data) // 2
    if references * (len(data) + _VALUE_SIZE) < MAX_EXPANDED_SIZE:
        return False
    longest = max([len(slot) for slot in slots if type(slot) is str], default=0)
    return references * (longest + _VALUE_SIZE) > MAX_EXPANDED_SIZE


def is_plain_tree(data: str, slots: list[Any]) -> bool:
    """True if the containers hold only references to slots, and are well inside the limits.

    The collector lists a whole level's references in one call, far quicker than a walk.
    """
    # An escape could spell that name too. One character is far quicker to look for than several.
    if ("_" in data and "__proto__" in data) or ("\\" in data and "\\u" in data):
        return False
    # No slot expands to more than the whole text. Shared ones could multiply the next level.
    references_left = min(len(data), MAX_EXPANDED_SIZE // 2 // (len(data) + _VALUE_SIZE))
    level: Sequence[Any] = slots[:1]
    for _ in range(js.MAX_DEPTH // 2):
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


def check_expansion(slots: list[Any]) -> None:
    """Raises TaskDataError if they are too large or too deep. It passes over what is malformed."""
    if type(slots[0]) in (dict, list):
        _measure(slots, 0, 0, {})


def _measure(
    slots: list[Any], index: int, depth: int, known: dict[int, tuple[int, int]]
) -> tuple[int, int]:
    """A container's expanded size, and how many levels it has."""
    if depth == js.MAX_DEPTH:
        raise malformed(TOO_DEEP)
    # This is also the answer for a part that leads back here.
    known[index] = (_VALUE_SIZE, 0)
    size, references = _parts(slots[index])
    levels, count = 0, len(slots)
    for reference in references:
        part = slots[reference] if type(reference) is int and 0 <= reference < count else None
        kind = type(part)
        if kind is dict or kind is list:
            its_size, its_levels = known.get(reference) or _measure(
                slots, reference, depth + 1, known
            )
            size, levels = size + its_size, max(levels, its_levels)
        else:
            size += _VALUE_SIZE + len(part) if type(part) is str else _VALUE_SIZE
    if size > MAX_EXPANDED_SIZE:
        raise malformed(f"it expands to over {MAX_EXPANDED_SIZE // 1_000_000} MB")
    if depth + levels >= js.MAX_DEPTH:
        raise malformed(TOO_DEEP)
    known[index] = (size + _VALUE_SIZE, levels + 1)
    return known[index]


def _parts(slot: Any) -> tuple[int, Iterable[Any]]:
    """The size of what stands in the slot itself, and its references."""
    if type(slot) is dict:
        return len("".join(slot)), slot.values()
    tag = slot[0] if slot else None
    if type(tag) is str:
        # A view's offset and length follow its buffer.
        parts = slot[1:2] if tag.endswith(("Array", "View")) else slot[1:]
        references = [part for part in parts if type(part) is not str]
        return sum([len(part) for part in parts if type(part) is str]), references
    if tag == js.SPARSE:
        length = slot[1] if len(slot) > 1 and isinstance(slot[1], int) else 0
        return (length * _VALUE_SIZE if 0 <= length <= MAX_SPARSE_LENGTH else 0), slot[3::2]
    return 0, slot
