"""Shows keys in a form that can be typed back into a filter."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from fedify_netlify.text.printing import printable, printable_json

_PART = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^/]*?)\s*(?:/|$)')


def key_text(key: str, *, special: str = "") -> str:
    """In quotes, if it would otherwise read as another."""
    is_plain = key and key == printable(key) == " ".join(key.split()) and key[0] != '"'
    return key if is_plain and not {*special} & {*key} else printable_json(key)


def key_in(text: str) -> str:
    text = text.strip()
    with suppress(ValueError):
        return str(json.loads(text)) if text.startswith('"') else text
    return text


def part_text(part: str) -> str:
    return key_text(part, special="/[")


def path_text(parts: Iterable[str]) -> str:
    return " / ".join(map(part_text, parts))


def path_in(text: str) -> list[str]:
    return [key_in(part) for part in _PART.findall(text) if part]
