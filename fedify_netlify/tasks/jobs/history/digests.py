"""A short digest of what a step is called with, to check it against the history."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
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


def digest_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Of the function's name, and the data among its arguments. It is the same in any process.

    Without arguments, only what a function holds tells its calls apart. That follows a dot.
    """
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    digest = _digest((name, args, kwargs))
    held = [] if args or kwargs else _held_by(function)
    return f"{digest}.{_digest(held)}" if held else digest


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
    key = getattr(value, "pk", None) or getattr(value, "id", None)
    return type(value).__name__ + (ascii(str(key)) if isinstance(key, _AS_TEXT) else "")
