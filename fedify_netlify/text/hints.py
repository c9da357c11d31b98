"""Wording for mistakes: where a value is, and which name was probably meant."""

import re
from collections.abc import Collection
from unicodedata import normalize

KeyPath = tuple[str | int, ...]
# Something wrong inside a document: the path to it, and the cause.
Flaw = tuple[KeyPath, str]

_MAY_HOLD_SECRET = re.compile(r"@|://[^/:]*:[^0-9]|password\s*=|PRIVATE KEY")
_LONGEST_QUOTE = 60


def quoted(text: str) -> str:
    """The user's text, unless it could be an address with a password."""
    if _MAY_HOLD_SECRET.search(text):
        return "(text that may hold a secret)"
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def nearest(name: str, valid: Collection[str]) -> str | None:
    """Case and separators do not count, and a part of a name finds the whole."""
    from difflib import get_close_matches

    by_spelling = {letters(candidate): candidate for candidate in valid}
    typed = letters(name[:_LONGEST_QUOTE])
    close = get_close_matches(typed, by_spelling, n=1, cutoff=0.7) or [
        other
        for other in by_spelling
        if min(len(other), len(typed)) > 1 and (typed in other or other in typed)
    ]
    return by_spelling[close[0]] if close else None


def suggestion(name: str, valid: Collection[str]) -> str:
    if found := nearest(name, valid):
        return f"did you mean {found!r}?"
    return f"expected one of: {', '.join(valid)}" if valid else "none is declared"


def dotted(path: KeyPath) -> str:
    return "".join(map(_step, path)).removeprefix(".")


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(r"[\w@$-]{1,60}", step) else f"[{quoted(step)}]"


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize("NFKC", name)).casefold()
