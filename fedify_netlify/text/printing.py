"""Text as terminals and logs can safely show it."""

import json
import re
from typing import Any

SURROGATE = re.compile("[\ud800-\udfff]")
# PostgreSQL refuses these.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")

# C0, DEL and C1; line separators and what reorders text; surrogates, which cannot be encoded.
_BEYOND_C0 = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE = re.compile(rf"[\x00-\x1f{_BEYOND_C0}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_C0}]")
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def printable(text: object) -> str:
    """One line, with each control character written as its JSON escape."""
    return _UNSAFE.sub(_escape, str(text))


def printable_json(value: Any, **options: Any) -> str:
    """JSON that reads back unchanged, and holds no raw control character."""
    return _UNSAFE_IN_JSON.sub(_escape, json.dumps(value, ensure_ascii=False, **options))


class Lines(str):
    """Text whose line feeds are our own, as in a traceback."""


def span(sequences: range) -> str:
    return str(sequences[0]) + (f"-{sequences[-1]}" if len(sequences) > 1 else "")


def _escape(match: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04x}"
