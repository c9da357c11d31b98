"""Finds, for each call that a task makes, what an earlier run recorded of it."""

import dataclasses
import hashlib
import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import StoredStep
from fedify_netlify.tasks.jobs.records import identity
from fedify_netlify.tasks.jobs.store import MAX_STEPS

_AS_TEXT = (
    str,
    bytes,
    bytearray,
    int,
    float,
    date,
    time,
    timedelta,
    Decimal,
    UUID,
    PurePath,
    AnyUrl,
)
_MAX_DEPTH = 20


class Journal:
    def __init__(self, steps: list[StoredStep]) -> None:
        self._known = set(map(identity, steps))
        self._calls: Counter[tuple[str, str]] = Counter()
        self._unclaimed = Counter[tuple[str, str, int]](
            (step.kind, step.name, step.number) for step in steps
        )
        self._left = len(steps)
        self._recorded: dict[tuple[str, str, str], deque[StoredStep]] = defaultdict(deque)
        for step in sorted(steps, key=lambda step: step.number):
            self._recorded[step.kind, step.name, _of_call(step.digest)].append(step)

    @property
    def is_replaying(self) -> bool:
        return self._left > 0

    def claim(self, kind: str, name: str, digest: str, now: int) -> tuple[StoredStep, bool]:
        """The step of this call, and whether it is new. No recorded step is given out twice."""
        self._calls[kind, name] += 1
        number = self._calls[kind, name]
        recorded = self._recorded[kind, name, _of_call(digest)]
        # What a closure holds may change as steps run, so its place in the order counts too.
        same = (step for step in recorded if step.digest == digest)
        in_place = (step for step in recorded if step.number == number)
        if step := next(same, None) or next(in_place, None):
            recorded.remove(step)
            self._unclaimed[kind, name, step.number] -= 1
            self._left -= 1
            return step, False
        if self._unclaimed[kind, name, number]:
            raise DoNotRetry(
                f"Call {number} of the step {name!r} has another function or other arguments than "
                "when it was recorded. Get what can change, such as the time, from an earlier "
                "step, or give this step a name of its own."
            )
        if len(self._known) >= MAX_STEPS:
            raise DoNotRetry(
                f"A job has at most {MAX_STEPS:,} steps and waits. Enqueue a new job for the rest."
            )
        while (kind, name, number, digest) in self._known:
            number += 1
        self._known.add((kind, name, number, digest))
        members: dict[str, Any] = {"kind": kind, "name": name, "number": number, "digest": digest}
        return StoredStep.model_construct(**members, started_at=now), True


def digest_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Of the function's name, and the data among its arguments. It is the same in any process.

    Without arguments, only what a function holds tells its calls apart. That follows a dot.
    """
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    digest = _digest((name, args, kwargs))
    held = [] if args or kwargs else _held_by(function)
    return f"{digest}.{_digest(held)}" if held else digest


def _of_call(digest: str) -> str:
    return digest.partition(".")[0]


def _held_by(function: Callable[..., Any]) -> list[Any]:
    if inspect.ismethod(function):
        return [function.__self__]
    if not inspect.isfunction(function):
        return []
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        # A variable that has no value yet.
        with suppress(ValueError):
            held.append(cell.cell_contents)
    return held


def _digest(value: object) -> str:
    return hashlib.sha256(_text(value, ()).encode()).hexdigest()[:16]


def _text(value: Any, within: tuple[int, ...]) -> str:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, _AS_TEXT):
        return ascii(str(value))
    if id(value) in within or len(within) > _MAX_DEPTH:
        return "..."
    within = (*within, id(value))
    if isinstance(value, BaseModel):
        # Only what was given, so that a deploy may add a member with a default.
        value = {name: getattr(value, name) for name in value.model_fields_set}
    elif getattr(value, "_is_context", False) is True:
        return "ctx"
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            f.name: getattr(value, f.name, None) for f in dataclasses.fields(value) if f.compare
        }
    if isinstance(value, Mapping):
        pairs = (f"{_text(name, within)}:{_text(item, within)}" for name, item in value.items())
        return f"{{{','.join(sorted(pairs))}}}"
    if isinstance(value, (list, tuple, Set)):
        items = [_text(item, within) for item in value]
        return f"[{','.join(sorted(items) if isinstance(value, Set) else items)}]"
    # Such as a client. A row of a database has a key, and its other members may change.
    key = getattr(value, "pk", None)
    return type(value).__name__ + (ascii(str(key)) if isinstance(key, _AS_TEXT) else "")
