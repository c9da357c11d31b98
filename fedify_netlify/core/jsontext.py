"""JSON exactly as JavaScript writes and compares it."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, NoReturn

from pydantic import BaseModel

from fedify_netlify.generated.base import Model
from fedify_netlify.text.printing import SURROGATE

MAX_SAFE_INTEGER = 2**53 - 1

# JavaScript writes larger numbers with an exponent.
_MOST_PLAIN_DIGITS = 21
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


class RawJson:
    """Text that `stringify` has already written, to embed without writing it again."""

    # Not a dataclass, which pydantic would take apart when it dumps a model.
    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def stringify(value: object) -> str:
    """`JSON.stringify`, except that what JSON cannot hold is an error, not a silent change."""
    try:
        text = _write(value)
    except RecursionError:
        raise ValueError("The value is not JSON: it holds itself, or nests too deeply.") from None
    if text.isascii():
        return text
    return SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def parse(text: str | bytes) -> Any:
    """`JSON.parse`. Raises ValueError."""
    try:
        return DECODER.decode(text if isinstance(text, str) else text.decode())
    except RecursionError:
        raise ValueError("The JSON nests too deeply.") from None


def parse_long_floats(text: str) -> Any:
    """Like `parse`, but 1e+30 that was spelled out in 31 digits comes back as a float."""
    return _LONG_FLOATS_DECODER.decode(text)


def _integer_or_float(digits: str) -> int | float:
    if len(digits.lstrip("-")) > _MOST_PLAIN_DIGITS:
        number = float(digits)
        if Decimal(repr(number)) == Decimal(digits):
            return number
    return int(digits)


def json_equal(left: Any, right: Any) -> bool:
    """Compares parsed JSON: `1` equals `1.0` but not `true`, and member order does not count."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(left[k], right[k]) for k in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def number_text(number: float) -> str:
    """A finite float as JavaScript spells it."""
    if number == 0:
        return "0"
    text = float.__repr__(number)
    if "e" not in text:
        return text.removesuffix(".0")
    digits, _, exponent = text.partition("e")
    if -7 < int(exponent) < 21:
        return format(Decimal(text), "f")
    return f"{digits}e{int(exponent):+d}"


def member_order(names: list[str]) -> list[str]:
    """JavaScript's order of an object's members: array indexes first, ascending."""
    indexes = {n for n in names if n.isdigit() and _ARRAY_INDEX.fullmatch(n) and int(n) < 2**32 - 1}
    if not indexes:
        return names
    return sorted(indexes, key=int) + [name for name in names if name not in indexes]


def _write(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        return _write_object(value)
    if isinstance(value, (list, tuple)):
        return f"[{','.join([_write(item) for item in value])}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"The value is not JSON: it holds {value}.")
        return number_text(value)
    if isinstance(value, RawJson):
        return value.text
    if isinstance(value, Mapping):
        return _write_object(value)
    if isinstance(value, Model):
        return _write(value.to_wire())
    if isinstance(value, BaseModel):
        return _write(value.model_dump(mode="json", by_alias=True))
    raise TypeError(
        f"The value is not JSON: it holds a {type(value).__name__}. Convert that first."
    )


def _write_object(value: Mapping[Any, object]) -> str:
    try:
        # Not `any`, which would leave the later names unchecked.
        numeric_names = sum(map(str.isdigit, value))
    except TypeError:
        kind = next(type(name).__name__ for name in value if not isinstance(name, str))
        raise TypeError(f"The value is not JSON: a member's name is a {kind}.") from None
    if numeric_names:
        value = {name: value[name] for name in member_order(list(value))}
    # Most members are strings, and a call for each would double the time.
    members = [
        f"{encode_basestring(name)}:{encode_basestring(v) if type(v) is str else _write(v)}"
        for name, v in value.items()
    ]
    return f"{{{','.join(members)}}}"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON.")


DECODER = json.JSONDecoder(parse_constant=_refuse_constant)
_LONG_FLOATS_DECODER = json.JSONDecoder(parse_int=_integer_or_float)
