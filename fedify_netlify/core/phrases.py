"""Counts, spans and long lists, in words."""

from collections.abc import Sequence
from datetime import timedelta

from fedify_netlify.core.durations import format_duration

LINES_SHOWN = 20


def count(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def roughly(span: timedelta) -> str:
    """In its two largest units."""
    seconds = max(0, int(span.total_seconds()))
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(timedelta(seconds=seconds - seconds % step))


def some(lines: Sequence[str]) -> list[str]:
    hidden = len(lines) - LINES_SHOWN
    return [*lines[:LINES_SHOWN], *[f"  and {hidden:,} more"] * (hidden > 0)]
