"""Stores a value so that it comes back equal and of its own type, or refuses it.

What Fedify's encoding would change, such as a Decimal or a tuple, is written as an object that
names its class. Nothing is pickled: only classes of the kinds below are ever rebuilt.
"""

import dataclasses
import math
import re
import sys
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from importlib import import_module
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER
from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError

CLASS = "__python__"

_AS_THEY_ARE = frozenset(
    {type(None), bool, str, bytes, date, timedelta, array}
    | {js.Url, js.BigInt, js.Instant, js.JsValue, js.Vocab}
)
_SCALARS = (str, bytes, int, float)
_FROM_TEXT = (Decimal, Fraction, complex, UUID, PurePath, AnyUrl)
_FROM_TEXT += (IPv4Address, IPv6Address, IPv4Network, IPv6Network)  # type: ignore[assignment]
_FROM_ITEMS = (list, tuple, set, frozenset, deque, bytearray)
_SECRETS = (SecretStr, SecretBytes)
# Each level may take three of the encoding's.
_MAX_DEPTH = js.MAX_DEPTH // 3


class Reference:
    """An object that is stored as its address, such as a job's handle."""

    def _address(self) -> Any:
        raise NotImplementedError

    @classmethod
    def _at(cls, address: Any, near: Any) -> Any:
        """`near` is the store of jobs in which the address was read."""
        raise NotImplementedError


def dump(value: object, near: Any = None) -> str:
    """Raises TaskDataError for a value that would not come back the same."""
    try:
        packed = pack(value)
        data = encode_task_data(packed)
        comes_back = type(value) in (int, bool, type(None)) or is_same(
            packed, pack(load(data, near))
        )
    except TaskDataError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskDataError(str(error)) from None
    if not comes_back:
        raise _refusal(value)
    return data


def load(data: str, near: Any = None) -> Any:
    """Raises TaskDataError if a class that it names is gone, or no longer takes it."""
    return unpack(decode_task_data(data), near)


def untyped(value: Any) -> Any:
    """Decoded data as plain data, for whoever lacks its classes."""
    if isinstance(value, list):
        return [untyped(item) for item in value] if type(value) is list else value
    if type(value) is not dict:
        return value
    if CLASS not in value:
        return {name: untyped(member) for name, member in value.items()}
    if "pairs" in value:
        pairs = untyped(value["pairs"])
        with suppress(TypeError):
            return dict(pairs)
        return pairs
    return "**********" if "secret" in value else untyped(value["value"])


def pack(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is int and abs(value) <= MAX_SAFE_INTEGER:
        return value
    if kind is float and not value.is_integer():
        return value
    if depth > _MAX_DEPTH:
        raise TaskDataError(f"It holds itself, or nests more than {_MAX_DEPTH} deep.")

    def inner(part: object) -> Any:
        return pack(part, depth + 1)

    if kind is list:
        return [inner(item) for item in value]
    if kind is dict and all(map(_is_plain_name, value)):
        return {name: inner(member) for name, member in value.items()}
    return {CLASS: path_of(kind), **_contents(value, inner)}


def unpack(value: Any, near: Any = None) -> Any:
    if type(value) is list:
        return [unpack(item, near) for item in value]
    if type(value) is not dict:
        return value
    members = {name: unpack(member, near) for name, member in value.items()}
    if CLASS not in members:
        return members
    path = members[CLASS]
    if (kind := class_at(path)) is None:
        raise TaskDataError(
            f"The class {path.replace(':', '.')} cannot be found. Define it at the top level of a "
            "module, or give it as the function's return annotation."
        )
    try:
        return _rebuilt(kind, members, near)
    except Exception as error:
        cause = type(error).__name__
        raise TaskDataError(
            f"A {kind.__name__} cannot be rebuilt from its data ({cause})."
        ) from None


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_at(path: str) -> type | None:
    module, _, name = path.partition(":")
    try:
        found: Any = sys.modules.get(module) or import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError, ValueError):
        return None
    return found if isinstance(found, type) else None


def _contents(value: Any, inner: Callable[[object], Any]) -> dict[str, Any]:
    if isinstance(value, Reference):
        return {"value": value._address()}
    if isinstance(value, Enum):
        return {"value": inner(value.value)}
    if isinstance(value, _SECRETS):
        return {"secret": value.get_secret_value()}
    if isinstance(value, BaseModel):
        members = {name: getattr(value, name) for name in type(value).model_fields}
        return {
            "value": inner(members | (value.model_extra or {})),
            "unset": [name for name in members if name not in value.model_fields_set],
            "private": inner(value.__pydantic_private__),
            "fields": _fields_digest(type(value)),
        }
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Such as what `__post_init__` worked out.
        more = {
            name: v for name, v in getattr(value, "__dict__", {}).items() if name not in members
        }
        return {"value": inner(members), **({"more": inner(more)} if more else {})}
    if isinstance(value, (datetime, time)):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return {"value": value.isoformat(), "zone": zone, "fold": value.fold}
    if isinstance(value, _FROM_TEXT):
        return {"value": str(value)}
    if _has_attributes(value):
        raise _refusal(value)
    for scalar in _SCALARS:
        if isinstance(value, scalar):
            return {"value": scalar.__getnewargs__(value)[0]}  # type: ignore[arg-type]
    if isinstance(value, dict):
        pairs = [[inner(name), inner(member)] for name, member in value.items()]
        factory = value.default_factory if isinstance(value, defaultdict) else None
        if factory is None:
            return {"pairs": pairs}
        if isinstance(factory, type) and factory.__module__ == "builtins":
            return {"pairs": pairs, "default": factory.__name__}
    elif isinstance(value, _FROM_ITEMS):
        items = [inner(item) for item in value]
        if isinstance(value, (set, frozenset)):
            items.sort(key=repr)
        limit = {"most": value.maxlen} if isinstance(value, deque) else {}
        return {"value": items, **limit}
    raise _refusal(value)


def _rebuilt(kind: Any, members: dict[str, Any], near: Any) -> Any:
    value = members.get("value")
    if issubclass(kind, Reference):
        return kind._at(value, near)
    if issubclass(kind, _SECRETS):
        return kind(members["secret"])
    if issubclass(kind, BaseModel):
        return _model(kind, members)
    if dataclasses.is_dataclass(kind):
        return _dataclass(kind, members["value"], members.get("more", {}))
    if issubclass(kind, (datetime, time)):
        moment = kind.fromisoformat(members["value"])
        zone = ZoneInfo(members["zone"]) if members["zone"] else moment.tzinfo
        return moment.replace(tzinfo=zone, fold=members["fold"])
    if issubclass(kind, defaultdict):
        factory = class_at(f"builtins:{members['default']}") if "default" in members else None
        return kind(factory, dict(members["pairs"]))
    if issubclass(kind, dict):
        return kind(dict(members["pairs"]))
    if issubclass(kind, deque):
        return kind(members["value"], members["most"])
    if hasattr(kind, "_make") and issubclass(kind, tuple):
        return kind(*members["value"])
    if issubclass(kind, (Enum, *_FROM_TEXT, *_SCALARS, *_FROM_ITEMS)):
        return kind(value)
    raise TypeError


def _model(kind: type[BaseModel], members: dict[str, Any]) -> BaseModel:
    """It is validated only if a deploy has changed it, since a validator may change a value."""
    values = members["value"]
    if members["fields"] != _fields_digest(kind):
        return kind.model_validate(values, by_alias=False, by_name=True)
    model = kind.__new__(kind)
    extra = {name: value for name, value in values.items() if name not in kind.model_fields}
    model.__setstate__(
        {
            "__dict__": {name: values[name] for name in kind.model_fields},
            "__pydantic_fields_set__": values.keys() - set(members["unset"]),
            "__pydantic_extra__": extra if kind.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": members["private"],
        }
    )
    return model


def _dataclass(kind: Any, values: dict[str, Any], more: dict[str, Any]) -> Any:
    """Without `__post_init__`, which has had its say."""
    built = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in values:
            value = values[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise TypeError
        object.__setattr__(built, field.name, value)
    for name, value in more.items():
        object.__setattr__(built, name, value)
    return built


def _fields_digest(kind: type[BaseModel]) -> int:
    fields = [(name, str(field.annotation)) for name, field in kind.model_fields.items()]
    return zlib.crc32(re.sub(" at 0x[0-9a-f]+", "", ascii(fields)).encode())


def _is_plain_name(name: object) -> bool:
    """JavaScript puts numeric keys first, and Fedify refuses `__proto__`."""
    return type(name) is str and not name.isdigit() and name not in (CLASS, "__proto__")


def _has_attributes(value: object) -> bool:
    """As an SDK's subclass of dict has. They would be lost."""
    return bool(getattr(value, "__dict__", None))


def is_same(left: Any, right: Any) -> bool:
    if type(left) is not type(right):
        return False
    if type(left) is list:
        return len(left) == len(right) and all(map(is_same, left, right))
    if type(left) is dict:
        return list(left) == list(right) and all(map(is_same, left.values(), right.values()))
    return bool(left == right) or (type(left) is float and math.isnan(left) and math.isnan(right))


def _refusal(value: object) -> TaskDataError:
    return TaskDataError(
        f"A {type(value).__name__} would not come back as it is. Return plain data, a dataclass "
        "or a pydantic model."
    )
