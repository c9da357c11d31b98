"""Counts and long lists, in words."""

from collections.abc import Sequence

LINES_SHOWN = 20


def count(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith(("ry", "ly")) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def some(lines: Sequence[str]) -> list[str]:
    hidden = len(lines) - LINES_SHOWN
    return [*lines[:LINES_SHOWN], *[f"  and {hidden:,} more"] * (hidden > 0)]
