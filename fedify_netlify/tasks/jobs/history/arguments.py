"""Keeps what a step changed in its arguments, so that a replay can make the same change."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from inspect import isclass, ismodule, isroutine
from typing import Any

from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.tasks.jobs.history import values
from fedify_netlify.tasks.jobs.history.calls import StepCall

_CONTAINERS = (list, dict, set, bytearray)
_WHOLE = ""

Snapshot = dict[tuple[str, str], Any]
"""By the argument's name or position, and then the attribute's name."""


def snapshot(call: StepCall) -> Snapshot:
    """Only data counts. A client's connection, say, is not the job's state."""
    taken: Snapshot = {}
    for part, value in _parts(call):
        with suppress(TaskDataError):
            taken[part] = values.pack(value)
    return taken


def changes_since(before: Snapshot, call: StepCall, near: Any) -> str | None:
    """Raises TaskDataError if the step has put into an argument what cannot be stored."""
    changed = []
    for part, value in _parts(call):
        try:
            if part not in before or not values.is_same(before[part], values.pack(value)):
                values.dump(value, near)
                changed.append([*part, value])
        except TaskDataError:
            if part in before and part[1] == _WHOLE:
                raise TaskDataError("It put into an argument what cannot be stored.") from None
    return values.dump(changed, near) if changed else None


def apply_changes(data: str, call: StepCall, near: Any) -> None:
    arguments = dict(_arguments(call))
    for name, attribute, value in values.load(data, near):
        argument: Any = arguments.get(name)
        if attribute != _WHOLE and hasattr(argument, "__dict__"):
            vars(argument)[attribute] = value
        elif attribute == _WHOLE and isinstance(argument, (dict, set)):
            argument.clear()
            argument.update(value)
        elif attribute == _WHOLE and isinstance(argument, (list, bytearray)):
            argument[:] = value


def _arguments(call: StepCall) -> Iterator[tuple[str, Any]]:
    yield from ((str(position), value) for position, value in enumerate(call.args))
    yield from call.kwargs.items()


def _parts(call: StepCall) -> Iterator[tuple[tuple[str, str], Any]]:
    for name, argument in _arguments(call):
        if isinstance(argument, _CONTAINERS):
            yield (name, _WHOLE), argument
        elif _is_instance(argument):
            for attribute, value in list(vars(argument).items()):
                if not attribute.startswith("_"):
                    yield (name, attribute), value


def _is_instance(value: object) -> bool:
    if isclass(value) or ismodule(value) or isroutine(value) or isinstance(value, Enum):
        return False
    return hasattr(value, "__dict__") and getattr(value, "_is_context", False) is not True
