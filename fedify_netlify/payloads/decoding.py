"""Reads a task's payload from devalue's flattened form. The text is outside input."""

import base64
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER, parse
from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.times import TEMPORAL_KINDS, read_time

MAX_SPARSE_LENGTH = 1_000_000
# Roughly the bytes that the payload would take with every shared reference written out, which is
# what validating or printing it costs.
MAX_EXPANDED_SIZE = 64_000_000
_VALUE_SIZE = 32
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
_TOO_DEEP = f"it nests more than {js.MAX_DEPTH} deep"
_BIG_INTEGER = re.compile(r"-?[0-9]{1,4300}")


def decode_task_data(data: str, *, omit_undefined: bool = False) -> Any:
    """The payload in a task message's `data`. Raises TaskDataError, which is a ValueError.

    `undefined` becomes None. With `omit_undefined`, an object's undefined members are left out.
    """
    if not isinstance(data, str):
        raise TypeError(f"A task's data is a string, not {type(data).__name__}.")
    try:
        slots = parse(data)
    except ValueError:
        raise _malformed("it is not JSON") from None
    if type(slots) is int and slots in _CONSTANTS:
        return _CONSTANTS[slots]
    if not isinstance(slots, list) or not slots:
        raise _malformed("it is not a list of slots (write it with encode_task_data)")
    if len(slots) > 1 and not isinstance(slots[0], (list, dict)):
        raise _malformed("it looks like a plain JSON array (write it with encode_task_data)")
    return _Decoder(slots, omit_undefined).value(0)


class _Decoder:
    def __init__(self, slots: list[Any], omit_undefined: bool) -> None:
        self._slots = slots
        self._omit_undefined = omit_undefined
        self._values: dict[int, Any] = {}
        # Of each finished slot: its expanded size, and how many levels it has.
        self._costs: dict[int, tuple[int, int]] = {}
        self._open: set[int] = set()
        self._hashable: dict[int, bool] = {}
        self._size = 0
        self._deepest = 0

    def value(self, reference: Any) -> Any:
        if type(reference) is not int or not 0 <= reference < len(self._slots):
            if type(reference) is not int or reference not in _CONSTANTS:
                raise _malformed("a reference points at no slot")
            self._size += _VALUE_SIZE
            return _CONSTANTS[reference]
        slot = self._slots[reference]
        kind = type(slot)
        if kind is dict or kind is list:
            return self._container(reference, slot)
        # A leaf is shared and not copied, so the limit can wait for its container's end.
        self._size += _VALUE_SIZE + len(slot) if kind is str else _VALUE_SIZE
        # JavaScript wrote a float, and its shortest digits are not that integer's.
        return float(str(slot)) if kind is int and abs(slot) > MAX_SAFE_INTEGER else slot

    def _container(self, index: int, slot: Any) -> Any:
        depth = len(self._open)
        if index in self._values:
            size, levels = self._costs.get(index, (_VALUE_SIZE, 0))
            self._charge(size, depth + levels)
            return self._values[index]
        if index in self._open:
            raise _malformed(f"slot {index} is defined by itself")
        if depth == js.MAX_DEPTH:
            raise _malformed(_TOO_DEEP)
        size_before, deepest_before = self._size, self._deepest
        self._deepest = depth + 1
        self._open.add(index)
        value = self._object(index, slot.items()) if type(slot) is dict else self._list(index, slot)
        self._open.remove(index)
        self._values[index] = value
        self._costs[index] = (self._size + _VALUE_SIZE - size_before, self._deepest - depth)
        self._charge(_VALUE_SIZE, deepest_before)
        return value

    def _charge(self, size: int, depth: int = 0) -> None:
        self._size += size
        if self._size > MAX_EXPANDED_SIZE:
            raise _malformed(f"it expands to over {MAX_EXPANDED_SIZE // 1_000_000} MB")
        if depth > self._deepest:
            self._deepest = depth
            if depth > js.MAX_DEPTH:
                raise _malformed(_TOO_DEEP)

    def _list(self, index: int, slot: list[Any]) -> Any:
        """A container is remembered before it is filled, since it may hold itself."""
        if slot and type(slot[0]) is str:
            return self._tagged(index, slot[0], slot[1:])
        if slot and slot[0] == js.SPARSE:
            return self._sparse(index, slot[1:])
        items = self._values[index] = []
        for reference in slot:
            items.append(self.value(js.UNDEFINED if reference == js.HOLE else reference))
        return items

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
                self._charge(len(text))
                if (leaf := _leaf_value(tag, text, rest)) is not None:
                    return leaf
        raise _malformed(f"slot {index} is an unknown or malformed {tag[:40]!r}")

    def _object(self, index: int, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        members = self._values[index] = {}
        for name, reference in pairs:
            if not isinstance(name, str) or name == "__proto__":
                raise _malformed(f"slot {index} has a key that is no string, or is '__proto__'")
            self._size += len(name)
            if not (self._omit_undefined and reference == js.UNDEFINED):
                members[name] = self.value(reference)
        return members

    def _sparse(self, index: int, parts: list[Any]) -> list[Any]:
        length = parts[0] if parts else None
        if type(length) is not int or not 0 <= length <= MAX_SPARSE_LENGTH:
            raise _malformed(f"a sparse array's length is not from 0 to {MAX_SPARSE_LENGTH:,}")
        self._charge(length * _VALUE_SIZE)
        items = self._values[index] = [None] * length
        for position, reference in _pairs(index, parts[1:]):
            if type(position) is not int or not 0 <= position < length:
                raise _malformed(f"slot {index} has an index outside its array")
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
        if not all(self._is_hashable(reference, len(self._open)) for reference in references):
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
                and reference not in self._open
                and not (slot and slot[0] in ("null", "Map", "Vocab", js.SPARSE))
                and all(self._is_hashable(part, depth + 1) for part in slot)
            )
        return self._hashable[reference]

    def _view(self, index: int, kind: str, reference: Any, window: list[Any]) -> Any:
        buffer = self.value(reference)
        if not isinstance(buffer, bytes) or self._slots[reference][0] != "ArrayBuffer":
            raise _malformed(f"slot {index} is a view on something that is no ArrayBuffer")
        size = _ITEM_SIZES[kind]
        match window:
            case []:
                start, end = 0, len(buffer)
            case [int(start), int(count)]:
                end = start + count * size
            case _:
                start, end = 0, -1
        if not 0 <= start <= end <= len(buffer) or start % size or end % size:
            raise _malformed(f"slot {index} is a view that does not fit its buffer")
        if kind == "Float16Array":
            return js.JsValue(kind, base64.b64encode(buffer[start:end]).decode())
        code = js.TYPED_ARRAYS.get(kind)
        return array(code, buffer[start:end]) if code else buffer[start:end]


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
        raise _malformed(f"slot {index} has a key without a value")
    return list(zip(parts[::2], parts[1::2], strict=True))


def _malformed(cause: str) -> TaskDataError:
    return TaskDataError(f"The task's data cannot be decoded: {cause}.")
