"""Reads a job's stored entries in the order in which its code saw them. Nothing here does I/O."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pydantic_core import MISSING

from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.job_record import HistoryEntry

Identity = tuple[str, str, int, str]


class Indexed(NamedTuple):
    index: int  # type: ignore[assignment]
    """Among all stored entries, which are only ever added to."""
    entry: HistoryEntry


def identity(entry: HistoryEntry) -> Identity:
    """The same for all entries of one call."""
    return entry.kind, entry.name, entry.number, entry.digest


def label(entry: HistoryEntry) -> str:
    """Names a call in the places of those that follow it."""
    return f"{entry.name}#{entry.number}" if entry.place is MISSING else str(entry.number)


def is_timeout(entry: HistoryEntry) -> bool:
    has_ended = entry.ended_at is not MISSING and entry.outcome is MISSING
    return entry.kind == "event" and has_ended and entry.value is MISSING


def struck_out(entry: HistoryEntry, outcome: str) -> HistoryEntry:
    """The entry that makes the history forget this call."""
    dropped = dict.fromkeys(("value", "changes", "reason", "before"), MISSING)
    return entry.model_copy(update={**dropped, "outcome": outcome})


def to_rerun(stored: Sequence[HistoryEntry], names: Collection[str]) -> list[HistoryEntry]:
    """Of a name that repeats, only the calls that went wrong are meant, if there are any."""
    steps = [entry for entry in latest_of_each(stored) if entry.kind == "step"]
    chosen = []
    for name in dict.fromkeys(names):
        named = [step for step in steps if step.name == name]
        if not named:
            known = ", ".join(map(repr, list(dict.fromkeys(step.name for step in steps))[:20]))
            raise ValueError(f"The job has no step {name!r}. It has recorded {known or 'none'}.")
        chosen += [step for step in named if step.outcome in ("failed", "unkept")] or named
    return [struck_out(step, "rerun") for step in chosen]


def latest_of_each(stored: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    return list({identity(entry): entry for _, entry in _standing(stored)}.values())


def in_order(stored: Sequence[HistoryEntry]) -> list[Indexed]:
    # An entry's key is its index. One that was put ahead of another starts with that one's key,
    # and sorts before it because every key ends in infinity.
    keys: list[tuple[float, ...]] = []
    for index, entry in enumerate(stored):
        ahead_of = () if entry.before is MISSING else keys[entry.before][:-1]
        keys.append((*ahead_of, index, math.inf))
    standing = [item for item in _standing(stored) if item.entry.outcome != "refused"]
    return _with_ends_of_sleeps(sorted(standing, key=lambda item: keys[item.index]))


def _standing(stored: Sequence[HistoryEntry]) -> list[Indexed]:
    """Without the calls that were struck out."""
    struck: set[Identity] = set()
    standing, precedes_a_rerun = [], False
    for index in reversed(range(len(stored))):
        entry = stored[index]
        if entry.outcome in ("forgotten", "rerun"):
            struck.add(identity(entry))
            precedes_a_rerun |= entry.outcome == "rerun"
        elif identity(entry) not in struck:
            if precedes_a_rerun:
                # The new result may change the arguments of later steps, as a deploy may.
                entry = entry.model_copy(update={"code": ""})
            standing.append(Indexed(index, entry))
    return standing[::-1]


def _with_ends_of_sleeps(ordered: list[Indexed]) -> list[Indexed]:
    """0.2.0 stored no end of a sleep. One has ended before any call that began after its time."""
    ended = {identity(entry) for _, entry in ordered if entry.ended_at is not MISSING}
    asleep: list[Indexed] = []
    whole = []
    for item in ordered:
        entry = item.entry
        for sleep in [s for s in asleep if given(s.entry.until, 0) <= entry.started_at]:
            asleep.remove(sleep)
            end = sleep.entry.model_copy(update={"ended_at": sleep.entry.until})
            whole.append(Indexed(item.index, end))
        whole.append(item)
        if entry.kind == "sleep" and entry.place is MISSING and identity(entry) not in ended:
            asleep.append(item)
    return whole
