"""Keeps what a step changed in the job's own data, so that a replay can make the same change.

Other branches may write to that data while the step runs. So each change notes what it replaced,
and a replay makes it only where it finds the same.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from inspect import isclass, ismodule, isroutine
from types import CellType
from typing import Any, NamedTuple

from pydantic import BaseModel

from fedify_netlify.jobs.history import values
from fedify_netlify.jobs.history.digests import fingerprint
from fedify_netlify.jobs.store import MAX_RESULT_BYTES
from fedify_netlify.payloads.errors import TaskDataError

_SEQUENCES = (list, deque, bytearray)
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_MAX_DEPTH = 20
_ABSENT = object()

Path = tuple[Any, ...]


class Seen(NamedTuple):
    path: Path
    holder: Any
    parts: dict[Any, Any]
    """As they were before the step."""


def is_data(value: object) -> bool:
    """A row of a database has a `pk`."""
    kind = type(value)
    return dataclasses.is_dataclass(kind) or isinstance(value, BaseModel) or hasattr(kind, "pk")


def snapshot(reach: dict[str, Any]) -> list[Seen]:
    seen: dict[int, Seen] = {}

    def visit(path: Path, value: Any, *, is_in_a_client: bool) -> None:
        if type(value) in _SCALARS or id(value) in seen or len(path) > _MAX_DEPTH:
            return
        # Of an object that is not data, only its own attributes may be the job's state.
        is_client = _is_instance(value) and not is_data(value)
        if (is_client and is_in_a_client) or (parts := _parts(value)) is None:
            return
        seen[id(value)] = Seen(path, value, parts)
        for key, part in parts.items():
            visit((*path, key), part, is_in_a_client=is_in_a_client or is_client)

    for name, value in reach.items():
        visit((name,), value, is_in_a_client=False)
    return list(seen.values())


def since(before: list[Seen], near: Any) -> str | None:
    changes = [change for seen in before for change in _changes_of(seen, near)]
    if not changes:
        return None
    data = values.dump(changes, near)
    is_small = len(data.encode(errors="replace")) <= MAX_RESULT_BYTES
    return data if is_small else values.dump([[*changes[0][:2], "lost", None]], near)


def apply(data: str, reach: dict[str, Any], near: Any) -> None:
    """Raises TaskDataError if the code now lacks something that could not be stored."""
    changes = values.load(data, near)
    holders: dict[Path, tuple[Any, dict[Any, Any]]] = {(): (reach, reach)}

    def find(path: Path) -> tuple[Any, dict[Any, Any]]:
        if path not in holders:
            holder = find(path[:-1])[1].get(path[-1], _ABSENT)
            holders[path] = holder, _parts(holder) or {}
        return holders[path]

    # All are looked up first, since one change may move what another is in.
    for (holder, parts), (path, replaced, action, value) in [
        (find(tuple(change[0][:-1])), change) for change in changes
    ]:
        if holder is _ABSENT or _mark(parts.get(path[-1], _ABSENT)) != replaced:
            continue
        if action == "lost":
            raise TaskDataError(
                "It changed the job's data in a way that cannot be stored. Let the step return "
                "what the job needs."
            )
        _write(holder, path[-1], _ABSENT if action == "remove" else value)


def _changes_of(seen: Seen, near: Any) -> Iterator[list[Any]]:
    now = _parts(seen.holder) or {}
    # From the end, so that a list's other positions hold.
    for key in [*reversed([key for key in seen.parts if key not in now]), *now]:
        old, new = seen.parts.get(key, _ABSENT), now.get(key, _ABSENT)
        if old is new or (type(old) in _SCALARS and type(old) is type(new) and old == new):
            continue
        change = [[*seen.path, key], _mark(old), "remove", None]
        if new is not _ABSENT:
            change[2:] = "set", new
        if _can_store(change, near):
            yield change
        elif not _is_instance(seen.holder):
            # An attribute such as a connection is no loss, where an item is.
            path = change[0] if _can_store(change[0], near) else [seen.path[0], None]
            yield [path, change[1], "lost", None]


def _can_store(value: Any, near: Any) -> bool:
    with suppress(TaskDataError):
        return bool(values.dump(value, near))
    return False


def _mark(value: object) -> str:
    return "" if value is _ABSENT else fingerprint(value)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, (*_SEQUENCES, tuple)):
        return dict(enumerate(list(value)))
    if isinstance(value, set):
        return dict.fromkeys(value.copy(), True)
    if isinstance(value, CellType):
        with suppress(ValueError):
            return {"": value.cell_contents}
        return {}
    if _is_instance(value):
        return {name: part for name, part in dict(vars(value)).items() if name[:1] != "_"}
    return None


def _write(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, CellType):
        holder.cell_contents = None if value is _ABSENT else value
    elif isinstance(holder, set):
        (holder.discard if value is _ABSENT else holder.add)(key)
    elif isinstance(holder, _SEQUENCES) and key >= len(holder):
        holder.append(value)
    else:
        parts = holder if isinstance(holder, (dict, *_SEQUENCES)) else vars(holder)
        if value is _ABSENT:
            del parts[key]
        else:
            parts[key] = value


def _is_instance(value: object) -> bool:
    if isclass(value) or ismodule(value) or isroutine(value):
        return False
    if isinstance(value, (Enum, dict, set, tuple, *_SEQUENCES)):
        return False
    return hasattr(value, "__dict__") and getattr(value, "_is_context", False) is not True
