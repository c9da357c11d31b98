"""JavaScript's values in Python, where a built-in type alone would forget what they were."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

# References that stand for a value, and take no slot.
UNDEFINED, HOLE, NAN, INFINITY, NEGATIVE_INFINITY, NEGATIVE_ZERO, SPARSE = range(-1, -8, -1)

MAX_DEPTH = 100
SECRET = "$secret"
"""The one member of the object that stands for a SecretStr."""

# The type codes of `array.array`.
TYPED_ARRAYS = {
    "Int8Array": "b",
    "Int16Array": "h",
    "Uint16Array": "H",
    "Int32Array": "i",
    "Uint32Array": "I",
    "BigInt64Array": "q",
    "BigUint64Array": "Q",
    "Float32Array": "f",
    "Float64Array": "d",
}


class Url(str):
    """A string that JavaScript sees as a `URL`."""

    __slots__ = ()


class BigInt(int):
    """An integer that JavaScript sees as a `BigInt`, however small it is."""

    __slots__ = ()


class Instant(datetime):
    """A datetime that JavaScript sees as a `Temporal.Instant`, not as a `Date`."""

    nanosecond = 0


class JsMap(dict[Any, Any]):
    """A dict that JavaScript sees as a `Map`, even if its keys are all strings."""


class SetItems(list[Any]):
    """A `Set` whose members a Python set cannot hold, or could not tell apart."""


class MapEntries(list[tuple[Any, Any]]):
    """A `Map` whose keys a dict cannot hold, or could not tell apart."""


@dataclass(frozen=True)
class JsValue:
    """A value with no Python counterpart, such as a `RegExp` or a duration in months."""

    kind: str
    text: str
    flags: str = ""


@dataclass
class Vocab:
    """An object of Fedify's Activity Vocabulary, as compact or expanded JSON-LD."""

    json_ld: Any
    kind: Literal["object", "link"] = "object"
