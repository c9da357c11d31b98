"""Reads a task's payload from devalue's flattened form. The text is outside input."""

import base64
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER, parse
from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.errors import TaskDataError, malformed
from fedify_netlify.payloads.expansion import (
    MAX_SPARSE_LENGTH,
    TOO_DEEP,
    check_expansion,
    is_plain_tree,
    may_expand_far,
)
from fedify_netlify.payloads.times import TEMPORAL_KINDS, read_time

# Numbers can be chosen to share a hash, and a set of those takes quadratic time to fill.
_MOST_EQUAL_HASHES = 32

_CONSTANTS = {
    js.UNDEFINED: None,
    js.NAN: math.nan,
    js.INFINITY: math.inf,
    js.NEGATIVE_INFINITY: -math.inf,
    js.NEGATIVE_ZERO: -0.0,
}
_ITEM_SIZES = {name: array(code).itemsize for name, code in js.TYPED_ARRAYS.items()} | {
    "Uint8Array": 1,
    "Uint8ClampedArray": 1,
    "DataView": 1,
    "Float16Array": 2,
}
_BIG_INTEGER = re.compile(r"-?[0-9]{1,4300}")


def decode_task_data(data: str, *, omit_undefined: bool = False) -> Any:
    """The payload in a task message's `data`. Raises TaskDataError, which is a ValueError.

    `undefined` becomes None. With `omit_undefined`, an object's undefined members are left out.
    """
    if not isinstance(data, str):
        raise TypeError(f"A task's data is a string, not {type(data).__name__}.")
    return Decoder(data, omit_undefined).payload


class Decoder:
    """Most payloads are trees, which cannot expand far. Any other is measured before it grows."""

    def __init__(self, data: str, omit_undefined: bool, *, only_checks: bool = False) -> None:
        """With `only_checks` it raises the same, but may build nothing."""
        slots = self._slots = _slots_in(data)
        if only_checks and type(slots) is list and is_plain_tree(data, slots):
            return
        self._omit_undefined = omit_undefined
        self._values: dict[int, Any] = {}
        self._open_tags: set[int] = set()
        self._hashable: dict[int, bool] = {}
        self._depth = 0
        self._is_measured = False
        self.is_simple = True
        """Whether it is a small tree, in which no tag holds other values."""
        self.unusual: list[tuple[Any, Any]] = []
        """The container and key of each value that JSON may not have. It is whole if simple."""
        if type(slots) is int:
            self.payload: Any = _CONSTANTS[slots]
            return
        if may_expand_far(data, slots):
            self._measure()
        self.payload = self.value(0)

    def value(self, reference: Any) -> Any:
        if type(reference) is not int or not 0 <= reference < len(self._slots):
            if type(reference) is not int or reference not in _CONSTANTS:
                raise malformed("a reference points at no slot")
            return _CONSTANTS[reference]
        slot, depth = self._slots[reference], self._depth
        kind = type(slot)
        if kind is dict or kind is list:
            value = self._container(reference, slot, depth + 1)
            self._depth = depth
            return value
        if kind is int and abs(slot) > MAX_SAFE_INTEGER:
            # JavaScript wrote a float, and its shortest digits are not that integer's.
            # Thousands of them take long to convert, so that is done once.
            slot = self._slots[reference] = float(str(slot))
        return slot

    def _measure(self) -> None:
        if not self._is_measured:
            self._is_measured, self.is_simple = True, False
            check_expansion(self._slots)

    def _container(self, index: int, slot: Any, depth: int) -> Any:
        """Every payload spends its time here, so the usual values take no call."""
        if index in self._values:
            self._measure()
            return self._values[index]
        if depth > js.MAX_DEPTH:
            raise malformed(TOO_DEEP)
        if type(slot) is dict:
            if "__proto__" in slot:
                raise _bad_key(index)
            references: Iterable[tuple[Any, Any]] = slot.items()
        elif slot and (type(slot[0]) is str or slot[0] == js.SPARSE):
            return self._special(index, slot, depth)
        else:
            references = enumerate(slot)
        # It is remembered before it is filled, since it may hold itself.
        built = self._values[index] = slot.copy()
        slots = self._slots
        for key, reference in references:
            if type(reference) is int and reference >= 0:
                try:
                    value = built[key] = slots[reference]
                except IndexError:
                    raise malformed("a reference points at no slot") from None
                kind = type(value)
                if kind is str:
                    continue
                if kind is dict or kind is list:
                    value = built[key] = self._container(reference, value, depth + 1)
                    if type(value) is not kind:
                        self.unusual.append((built, key))
                    continue
                if kind is float:
                    if math.isfinite(value):
                        continue
                elif kind is not int or abs(value) <= MAX_SAFE_INTEGER:
                    continue
            elif type(slot) is list:
                reference = js.UNDEFINED if reference == js.HOLE else reference
            elif self._omit_undefined and reference == js.UNDEFINED:
                del built[key]
                continue
            built[key] = self.value(reference)
            self.unusual.append((built, key))
        return built

    def _special(self, index: int, slot: list[Any], depth: int) -> Any:
        tag = slot[0]
        is_text = len(slot) == 2 and type(slot[1]) is type(tag) is str
        if is_text and (leaf := _leaf_value(tag, slot[1], [])) is not None:
            self._values[index] = leaf
            return leaf
        if index in self._open_tags:
            raise malformed(f"slot {index} is defined by itself")
        self.is_simple = False
        self._depth, parts = depth, slot[1:]
        self._open_tags.add(index)
        value = self._tagged(index, tag, parts) if type(tag) is str else self._sparse(index, parts)
        self._open_tags.remove(index)
        self._values[index] = value
        return value

    def _tagged(self, index: int, tag: str, parts: list[Any]) -> Any:
        match tag, parts:
            case "null", _:
                return self._object(index, _pairs(index, parts))
            case "Set", _:
                return self._set(index, parts)
            case "Map", _:
                return self._map(index, _pairs(index, parts))
            case "Object", [reference]:
                if not isinstance(boxed := self.value(reference), (list, dict, set)):
                    return boxed
            case "FedifyTemporal", [reference]:
                match self.value(reference):
                    case [str(kind), str(text)] if kind in TEMPORAL_KINDS:
                        return read_time(kind, text)
            case "Vocab", [reference]:
                match self.value(reference):
                    case {"kind": "object" | "link" as kind, "jsonLd": json_ld}:
                        return js.Vocab(json_ld, kind)
            case _, [reference, *window] if tag in _ITEM_SIZES:
                return self._view(index, tag, reference, window)
            case _, [str(text), *rest]:
                if (leaf := _leaf_value(tag, text, rest)) is not None:
                    return leaf
        raise malformed(f"slot {index} is an unknown or malformed {tag[:40]!r}")

    def _object(self, index: int, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        members = self._values[index] = {}
        for name, reference in pairs:
            if not isinstance(name, str) or name == "__proto__":
                raise _bad_key(index)
            if not (self._omit_undefined and reference == js.UNDEFINED):
                members[name] = self.value(reference)
        return members

    def _sparse(self, index: int, parts: list[Any]) -> list[Any]:
        self._measure()
        length = parts[0] if parts else None
        if type(length) is not int or not 0 <= length <= MAX_SPARSE_LENGTH:
            raise malformed(f"a sparse array's length is not from 0 to {MAX_SPARSE_LENGTH:,}")
        items = self._values[index] = [None] * length
        for position, reference in _pairs(index, parts[1:]):
            if type(position) is not int or not 0 <= position < length:
                raise malformed(f"slot {index} has an index outside its array")
            items[position] = self.value(reference)
        return items

    def _set(self, index: int, references: list[Any]) -> set[Any] | js.SetItems:
        if (keys := self._distinct_keys(references)) is not None:
            return set(keys)
        items = self._values[index] = js.SetItems()
        for reference in references:
            items.append(self.value(reference))
        return items

    def _map(self, index: int, pairs: Sequence[tuple[Any, Any]]) -> js.JsMap | js.MapEntries:
        if (keys := self._distinct_keys([key for key, _ in pairs])) is not None:
            mapping = self._values[index] = js.JsMap()
            for key, (_, reference) in zip(keys, pairs, strict=True):
                mapping[key] = self.value(reference)
            return mapping
        entries = self._values[index] = js.MapEntries()
        for key, reference in pairs:
            entries.append((self.value(key), self.value(reference)))
        return entries

    def _distinct_keys(self, references: list[Any]) -> list[Any] | None:
        """The values for a set or dict, or None if it would lose one, refuse one or crawl."""
        if not all(self._is_hashable(reference, self._depth) for reference in references):
            return None
        keys = [_frozen(self.value(reference)) for reference in references]
        try:
            may_crawl = len(keys) > _MOST_EQUAL_HASHES
            if may_crawl and max(Counter(map(hash, keys)).values()) > _MOST_EQUAL_HASHES:
                return None
            return keys if len(set(keys)) == len(keys) else None
        except TypeError:
            return None

    def _is_hashable(self, reference: Any, depth: int) -> bool:
        """Judges by the slots, as a value that may lead back here cannot be built yet."""
        if type(reference) is not int or not 0 <= reference < len(self._slots):
            return True
        slot = self._slots[reference]
        if not isinstance(slot, list):
            return not isinstance(slot, dict)
        if reference not in self._hashable:
            # This is also the answer for a part that leads back here.
            self._hashable[reference] = False
            self._hashable[reference] = (
                depth < js.MAX_DEPTH
                and reference not in self._open_tags
                and not (slot and slot[0] in ("null", "Map", "Vocab", js.SPARSE))
                and all(self._is_hashable(part, depth + 1) for part in slot)
            )
        return self._hashable[reference]

    def _view(self, index: int, kind: str, reference: Any, window: list[Any]) -> Any:
        buffer = self.value(reference)
        if not isinstance(buffer, bytes) or self._slots[reference][0] != "ArrayBuffer":
            raise malformed(f"slot {index} is a view on something that is no ArrayBuffer")
        size = _ITEM_SIZES[kind]
        match window:
            case []:
                start, end = 0, len(buffer)
            case [int(start), int(count)]:
                end = start + count * size
            case _:
                start, end = 0, -1
        if not 0 <= start <= end <= len(buffer) or start % size or end % size:
            raise malformed(f"slot {index} is a view that does not fit its buffer")
        if kind == "Float16Array":
            return js.JsValue(kind, base64.b64encode(buffer[start:end]).decode())
        code = js.TYPED_ARRAYS.get(kind)
        return array(code, buffer[start:end]) if code else buffer[start:end]


def _slots_in(data: str) -> Any:
    """A list, or the reference that stands for a constant."""
    try:
        slots = from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        # That parser is the quicker, but refuses the lone surrogates that JavaScript may write.
        try:
            slots = parse(data)
        except ValueError:
            raise malformed("it is not JSON") from None
    if type(slots) is int and slots in _CONSTANTS:
        return slots
    if not isinstance(slots, list) or not slots:
        raise malformed("it is not a list of slots (write it with encode_task_data)")
    if len(slots) > 1 and not isinstance(slots[0], (list, dict)):
        raise malformed("it looks like a plain JSON array (write it with encode_task_data)")
    return slots


def _leaf_value(tag: str, text: str, rest: list[Any]) -> object:
    """A value that is all in its slot, or None if it is malformed."""
    match tag, rest:
        case "Date", []:
            return read_time(tag, text)
        case "BigInt", [] if _BIG_INTEGER.fullmatch(text):
            return js.BigInt(text)
        case "URL", []:
            return js.Url(text)
        case ("URLSearchParams", []) | ("RegExp", [] | [str()]):
            return js.JsValue(tag, text, *rest)
        case "ArrayBuffer", []:
            try:
                return base64.b64decode(text, validate=True)
            except ValueError:
                return None
        case _, [] if tag.startswith("Temporal.") and tag[9:] in TEMPORAL_KINDS:
            return read_time(tag[9:], text)
    return None


def _frozen(value: Any) -> Any:
    if type(value) is list:
        return tuple([_frozen(item) for item in value])
    return frozenset(value) if isinstance(value, set) else value


def _pairs(index: int, parts: list[Any]) -> list[tuple[Any, Any]]:
    if len(parts) % 2:
        raise malformed(f"slot {index} has a key without a value")
    return list(zip(parts[::2], parts[1::2], strict=True))


def _bad_key(index: int) -> TaskDataError:
    return malformed(f"slot {index} has a key that is no string, or is '__proto__'")
