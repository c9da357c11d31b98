"""A short digest of what a step is called with, to check it against the history."""

import base64
import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import CellType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

_AS_TEXT = (
    str,
    bytes,
    bytearray,
    int,
    float,
    date,
    time,
    timedelta,
    Decimal,
    UUID,
    PurePath,
    AnyUrl,
)
_MAX_DEPTH = 20


def digest_of(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], subject: str
) -> str:
    """Of the function's name and the data among its arguments, the same in any process.

    A second part, after a dot, tells apart calls that agree in those, such as of `row.save`.
    """
    name = getattr(function, "__name__", type(function).__name__)
    digest = _digest((name, args, kwargs))
    held = [] if args or kwargs else _held_by(function)
    second = _digest(held) if held else subject
    return f"{digest}.{second}" if second else digest


def subject_of(held: Mapping[str, Any]) -> str:
    """Of the names, numbers and keys that a function holds, as a loop's variable is."""
    keys = [key for value in held.values() for key in _keys_in(value)]
    return _digest(keys)[:8] if keys else ""


def fingerprint(value: object) -> str:
    """Of the value itself, and of nothing in it that may change."""
    is_plain = value is None or isinstance(value, (Enum, *_AS_TEXT))
    return _digest(value if is_plain else type(value).__name__)[:8]


def digest_of_item(value: object) -> str:
    """Long enough to tell a map's items apart."""
    digest = hashlib.sha256(_text(value, ()).encode(errors="replace")).digest()
    return base64.b64encode(digest[:6]).decode()


def of_arguments(digest: str) -> str:
    """Without what the function holds, which may change as steps run."""
    return digest.partition(".")[0]


def _held_by(function: Callable[..., Any]) -> list[Any]:
    if inspect.ismethod(function):
        return [function.__self__]
    if not inspect.isfunction(function):
        return []
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        # A variable that has no value yet.
        with suppress(ValueError):
            held.append(cell.cell_contents)
    return held


def _keys_in(value: Any) -> list[Any]:
    if isinstance(value, CellType):
        with suppress(ValueError):
            return _keys_in(value.cell_contents)
    if isinstance(value, tuple):
        return [key for item in value for key in _keys_in(item)]
    if isinstance(value, Mapping):
        value = value.get("id")
    elif not isinstance(value, _AS_TEXT):
        value = _key_of(value)
    return [value] if isinstance(value, str | int | UUID) else []


def _key_of(row: Any) -> Any:
    return getattr(row, "pk", None) or getattr(row, "id", None)


def _digest(value: object) -> str:
    return hashlib.sha256(_text(value, ()).encode()).hexdigest()[:16]


def _text(value: Any, within: tuple[int, ...]) -> str:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, _AS_TEXT):
        return ascii(str(value))
    if id(value) in within or len(within) > _MAX_DEPTH:
        return "..."
    within = (*within, id(value))
    if isinstance(value, BaseModel):
        # Only what was given, so that a deploy may add a member with a default.
        value = {name: getattr(value, name) for name in value.model_fields_set}
    elif getattr(value, "_is_context", False) is True:
        return "ctx"
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            f.name: getattr(value, f.name, None) for f in dataclasses.fields(value) if f.compare
        }
    if isinstance(value, Mapping):
        pairs = (f"{_text(name, within)}:{_text(item, within)}" for name, item in value.items())
        return f"{{{','.join(sorted(pairs))}}}"
    if isinstance(value, (list, tuple, Set)):
        items = [_text(item, within) for item in value]
        return f"[{','.join(sorted(items) if isinstance(value, Set) else items)}]"
    # Such as a client. A row of a database has a key, and its other members may change.
    key = _key_of(value)
    return type(value).__name__ + (ascii(str(key)) if isinstance(key, _AS_TEXT) else "")
