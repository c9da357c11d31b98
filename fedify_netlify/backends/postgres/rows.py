"""Keys, values and expiries on their way to and from a row."""

import re
from datetime import UTC, datetime, timedelta

from fedify_netlify.core.jsontext import parse_long_floats
from fedify_netlify.core.kv import Expiry, KvEntry, KvKey, instant_of
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.text.printing import UNSTORABLE

# Each escape in turn, so that an escaped backslash before "u0000" is not taken for one.
_ESCAPE = re.compile(r"\\(?:(u0000)|ud[89ab]..\\ud[c-f]..|(ud[89a-f])|.)")
_MICROSECOND = timedelta(microseconds=1)
# A timestamp ends in the year 294276.
_LONGEST_TTL = timedelta(days=365 * 200_000)


def check_parts(key: KvKey) -> KvKey:
    if not is_storable_key(key):
        raise ValueError("PostgreSQL cannot hold a key with U+0000 or a lone surrogate in it.")
    return key


def is_storable_key(key: KvKey) -> bool:
    return not any(UNSTORABLE.search(part) for part in key)


def check_text(text: str) -> str:
    if not is_storable_text(text):
        raise ValueError(
            "PostgreSQL's jsonb cannot hold a value with U+0000 or a lone surrogate in it. "
            "Remove those, or store the value's JSON text as a string."
        )
    return text


def is_storable_text(text: str) -> bool:
    """Takes JSON as `stringify` writes it."""
    return "\\u" not in text or not any(found.lastindex for found in _ESCAPE.finditer(text))


def array_literal(key: KvKey) -> str:
    quoted = ['"' + part.replace("\\", "\\\\").replace('"', '\\"') + '"' for part in key]
    return "{" + ",".join(quoted) + "}"


def expiry_parameters(expiry: Expiry) -> tuple[int | None, int | None]:
    """Microseconds: a lifetime, or an instant since the epoch. The other one is None."""
    if isinstance(expiry, datetime):
        return None, (expiry - datetime.fromtimestamp(0, UTC)) // _MICROSECOND
    if expiry is not None and expiry > _LONGEST_TTL:
        raise ValueError("This ttl ends after PostgreSQL's last timestamp. Leave it out instead.")
    return None if expiry is None else max(expiry, timedelta(0)) // _MICROSECOND, None


def entry_of(key: KvKey, text: str, expires_ms: int | None) -> KvEntry:
    try:
        value = parse_long_floats(text)
    except (ValueError, RecursionError):
        raise StoredFormatError(
            f"The value of {list(key)!r} nests too deeply or holds too long a number. "
            "Set it again, or delete it."
        ) from None
    return KvEntry(key, value, None if expires_ms is None else instant_of(expires_ms))
