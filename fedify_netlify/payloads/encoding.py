"""Writes a task's payload in devalue's flattened form, as Fedify does."""

import base64
import dataclasses
import math
from array import array
from collections import deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from json.encoder import encode_basestring
from pathlib import PurePath
from typing import Any
from uuid import UUID

import pydantic
from pydantic import BaseModel

from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER, member_order, number_text
from fedify_netlify.core.kv import ABSENT
from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.times import TEMPORAL_KINDS, write_time

_AS_TEXT = (UUID, Decimal, PurePath, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
_ARRAY_NAMES = {code: name for name, code in js.TYPED_ARRAYS.items()} | {"B": "Uint8Array"}


def encode_task_data(payload: object) -> str:
    """The `data` of a task message. Raises TypeError or ValueError for what it cannot hold."""
    encoder = _Encoder()
    root = encoder.reference(payload, 0)
    if root < 0:
        return str(root)
    while encoder.vocabs:
        slot, vocab, depth = encoder.vocabs.popleft()
        members = {"kind": vocab.kind, "jsonLd": vocab.json_ld}
        encoder.slots[slot] = encoder.object_text(members, depth)
    return f"[{','.join(encoder.slots)}]"


class _Encoder:
    def __init__(self) -> None:
        self.slots: list[str] = []
        # Fedify numbers the contents of these after the rest of the payload.
        self.vocabs: deque[tuple[int, js.Vocab, int]] = deque()
        self._primitives: dict[str, int] = {}
        # Each object is held, so that a temporary one's id is not used again.
        self._objects: dict[int, tuple[int, object]] = {}

    def reference(self, value: object, depth: int) -> int:
        if isinstance(value, pydantic.RootModel):
            value = _dumped(value)
        if isinstance(value, Enum) and value is not ABSENT:
            value = value.value
        if (constant := _constant(value)) is not None:
            return constant
        if (text := _primitive_text(value)) is not None:
            if text not in self._primitives:
                self._primitives[text] = self._add(text)
            return self._primitives[text]
        if id(value) in self._objects:
            return self._objects[id(value)][0]
        if depth >= js.MAX_DEPTH:
            raise ValueError(f"The payload nests more than {js.MAX_DEPTH} deep. Flatten it.")
        slot = self._add("")
        self._objects[id(value)] = (slot, value)
        self.slots[slot] = self._slot_text(value, depth + 1)
        return slot

    def object_text(self, members: Mapping[str, object], depth: int) -> str:
        if "__proto__" in members:
            raise ValueError("Fedify refuses a payload with the key '__proto__'. Rename it.")
        names = member_order(list(members))
        pairs = [f"{_quoted(name)}:{self.reference(members[name], depth)}" for name in names]
        return f"{{{','.join(pairs)}}}"

    def _add(self, text: str) -> int:
        self.slots.append(text)
        return len(self.slots) - 1

    def _slot_text(self, value: Any, depth: int) -> str:
        if isinstance(value, Mapping):
            if not isinstance(value, js.JsMap) and all(isinstance(name, str) for name in value):
                return self.object_text(value, depth)
            return self._list_text("Map", (part for pair in value.items() for part in pair), depth)
        if isinstance(value, js.MapEntries):
            return self._list_text("Map", (part for pair in value for part in pair), depth)
        if isinstance(value, (Set, js.SetItems)):
            return self._list_text("Set", value, depth)
        if isinstance(value, (list, tuple, deque)):
            return self._list_text(None, value, depth)
        if isinstance(value, (date, time, timedelta)):
            return self._js_text(write_time(value), depth)
        if isinstance(value, js.JsValue):
            return self._js_text(value, depth)
        if isinstance(value, (bytes, bytearray, memoryview)):
            return self._view_text("Uint8Array", base64.b64encode(bytes(value)).decode())
        if isinstance(value, array) and value.typecode in _ARRAY_NAMES:
            return self._view_text(_ARRAY_NAMES[value.typecode], base64.b64encode(value).decode())
        if isinstance(value, js.Vocab):
            if value.kind not in ("object", "link"):
                raise ValueError("A Vocab's kind is 'object' or 'link'.")
            self.vocabs.append((self._add(""), value, depth + 1))
            return f'["Vocab",{len(self.slots) - 1}]'
        if isinstance(value, BaseModel):
            dumped = _dumped(value)
            return _primitive_text(dumped) or self._slot_text(dumped, depth)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [field.name for field in dataclasses.fields(value) if field.init]
            return self.object_text({name: getattr(value, name) for name in fields}, depth)
        if isinstance(value, pydantic.SecretStr):
            # Under that name it is hidden wherever a payload is shown.
            return self.object_text({js.SECRET: value.get_secret_value()}, depth)
        if isinstance(value, _AS_TEXT):
            return _quoted(str(value))
        if isinstance(value, (js.Url, pydantic.AnyUrl)):
            return f'["URL",{_quoted(str(value))}]'
        raise TypeError(
            f"A task's payload cannot hold a {type(value).__name__}. Convert it to plain data, a "
            "dataclass or a pydantic model."
        )

    def _list_text(self, tag: str | None, items: Iterable[object], depth: int) -> str:
        references = [str(self.reference(item, depth)) for item in items]
        return f"[{','.join([_quoted(tag), *references] if tag else references)}]"

    def _view_text(self, kind: str, encoded: str) -> str:
        buffer = self._add(f'["ArrayBuffer",{_quoted(encoded)}]')
        return f'["{kind}",{buffer}]'

    def _js_text(self, value: js.JsValue, depth: int) -> str:
        if value.kind in TEMPORAL_KINDS:
            return self._list_text("FedifyTemporal", [[value.kind, value.text]], depth)
        if value.kind == "Float16Array":
            return self._view_text(value.kind, value.text)
        if value.kind not in ("Date", "RegExp", "URLSearchParams"):
            raise ValueError(f"Fedify has no kind of value named {value.kind!r}.")
        parts = [value.kind, value.text, *([value.flags] if value.flags else [])]
        return f"[{','.join(map(_quoted, parts))}]"


def _dumped(model: BaseModel) -> Any:
    return model.model_dump(by_alias=True, round_trip=True, warnings=False)


def _constant(value: object) -> int | None:
    if not isinstance(value, float):
        return js.UNDEFINED if value is ABSENT else None
    if math.isnan(value):
        return js.NAN
    if math.isinf(value):
        return js.INFINITY if value > 0 else js.NEGATIVE_INFINITY
    return js.NEGATIVE_ZERO if value == 0 and math.copysign(1, value) < 0 else None


def _primitive_text(value: object) -> str | None:
    if isinstance(value, str):
        return None if isinstance(value, js.Url) else _quoted(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        digits = int.__repr__(value)
        big = isinstance(value, js.BigInt) or abs(value) > MAX_SAFE_INTEGER
        return f'["BigInt","{digits}"]' if big else digits
    return number_text(value) if isinstance(value, float) and math.isfinite(value) else None


def _quoted(text: str) -> str:
    quoted = encode_basestring(text).replace("<", "\\u003C")
    return quoted.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
