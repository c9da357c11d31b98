"""What the commands for queues share: arguments, running, and the account of an outcome."""

import argparse
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from fedify_netlify.cli.terminal import ProgressBar, note
from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.core.text import printable, printable_json

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.operations import Outcome, WaitingKey

T = TypeVar("T")

LINES_SHOWN = 20


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run_on(site: "Site", work: Callable[[ProgressBar], Awaitable[T]]) -> T:
    import asyncio

    async def main() -> T:
        async with site:
            with ProgressBar("items") as progress:
                return await work(progress)

    return asyncio.run(main())


def say(line: object = "") -> None:
    print(printable(line))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def roughly(span: timedelta) -> str:
    """In its two largest units."""
    seconds = max(0, int(span.total_seconds()))
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(timedelta(seconds=seconds - seconds % step))


def timestamp(instant: datetime | None) -> str | None:
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z") if instant else None


def some(lines: Sequence[str]) -> list[str]:
    hidden = len(lines) - LINES_SHOWN
    return [*lines[:LINES_SHOWN], *[f"  and {hidden:,} more"] * (hidden > 0)]


def key_json(waiting: "WaitingKey") -> dict[str, Any]:
    return {**vars(waiting), "due_at": timestamp(waiting.due_at)}


def carry_out(
    site: "Site",
    work: "Callable[[Outcome[T], ProgressBar], Awaitable[object]]",
    *,
    verb: str,
    noun: str,
    label: Callable[[T], str],
    identify: Callable[[T], dict[str, Any]] | None,
) -> int:
    """Runs the work, and accounts for each item even after Ctrl-C. `identify` asks for JSON."""
    from fedify_netlify.operations import Outcome

    outcome: Outcome[T] = Outcome()
    interrupted = False
    try:
        run_on(site, lambda progress: work(outcome, progress))
    except KeyboardInterrupt:
        interrupted = True
    troubled = {"refused": outcome.refused, "unconfirmed": outcome.unconfirmed}
    if identify:
        report = {
            "done": [identify(item) for item in outcome.done],
            **{
                fate: [{**identify(item), "why": why} for item, why in items.items()]
                for fate, items in troubled.items()
            },
            "untouched": [identify(item) for item in outcome.untouched],
            "error": "interrupted" if interrupted else outcome.error,
        }
        print(printable_json(report))
    else:
        others = {**troubled, "untouched": outcome.untouched}
        rest = [f"{len(items):,} {fate}" for fate, items in others.items() if items]
        say(", ".join([f"{verb} {count(len(outcome.done), noun)}", *rest]))
        for fate, items in troubled.items():
            for line in some([f"  {fate}: {label(item)}: {why}" for item, why in items.items()]):
                say(line)
    if interrupted or outcome.error:
        note("interrupted" if interrupted else f"error: {outcome.error}")
    return 130 if interrupted else int(not outcome.complete)
