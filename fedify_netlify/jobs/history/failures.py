"""Stores a step's exception, and rebuilds it as a class that the same `except` catches."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from fedify_netlify.errors import DoNotRetry
from fedify_netlify.jobs.history import values
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.text.redaction import scrub

_MOST_CHARACTERS = 16_000
_MOST_IN_A_GROUP = 10
# Built-in exceptions keep these outside of their `__dict__`.
_BUILT_IN_ATTRIBUTES = ("errno", "strerror", "filename", "name", "encoding", "reason")
_MOST_CAUSES = 3
# The stored body is decoded, and may be cut.
_DROPPED_HEADER = re.compile(
    r"set-cookie|content-(encoding|length)|.*(key|token|secret)", re.IGNORECASE
)


def hide_credentials(error: BaseException | None, causes: int = _MOST_CAUSES) -> None:
    """HTTP clients quote the URL. It is hidden from the first run too, so that all runs agree."""
    if error:
        error.args = tuple(scrub(a) if type(a) is str else a for a in error.args)
        hide_credentials(error.__cause__ if causes else None, causes - 1)


def store_failure(error: BaseException) -> str:
    return encode_task_data(_described(error))


def read_failure(data: str) -> BaseException:
    return _rebuilt(decode_task_data(data))


class _Remains:
    """Stands for an object that an exception held, such as an SDK's response."""

    def __init__(self, kind: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DoNotRetry(
            f"A replay has only the plain data of a step's exception, and not its {self._kind}'s "
            f"{name!r}. Read that inside the step, and raise an exception of your own with it."
        )


def _described(error: BaseException, causes: int = _MOST_CAUSES) -> dict[str, Any]:
    attributes = {name: getattr(error, name, None) for name in _BUILT_IN_ATTRIBUTES}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    described: dict[str, Any] = {
        "classes": [values.path_of(c) for c in type(error).__mro__ if issubclass(c, Exception)],
        "text": str(error)[:_MOST_CHARACTERS],
        "args": [_kept(argument) for argument in error.args],
        "attributes": {name: _kept(value) for name, value in (attributes | vars(error)).items()},
    }
    if error.__cause__ and causes:
        described["cause"] = _described(error.__cause__, causes - 1)
    if isinstance(error, BaseExceptionGroup):
        described["args"] = [_kept(error.message)]
        described["members"] = [_described(e) for e in error.exceptions[:_MOST_IN_A_GROUP]]
    elif isinstance(error, ValidationError):
        problems = [[e["type"], e["msg"], list(e["loc"])] for e in error.errors()]
        described["problems"] = [error.title, problems[:100]]
    return described


def _kept(value: Any, *, is_inner: bool = False) -> dict[str, Any]:
    with suppress(TaskDataError):
        if len(data := values.dump(value)) <= _MOST_CHARACTERS:
            return {"data": data}
    # If nothing has imported it, no value is of its classes.
    httpx = sys.modules.get("httpx")
    if httpx and isinstance(value, httpx.Request):
        # Its headers, query and body may hold credentials.
        return {"request": [value.method, str(value.url.copy_with(query=None, userinfo=b""))]}
    if httpx and isinstance(value, httpx.Response):
        headers = {n: text for n, text in value.headers.items() if not _DROPPED_HEADER.fullmatch(n)}
        body = getattr(value, "_content", b"")[:_MOST_CHARACTERS]
        return {"response": [value.status_code, headers, body]}
    scalars = {
        name: _kept(part, is_inner=True)
        for name, part in ({} if is_inner else getattr(value, "__dict__", {})).items()
        if not name.startswith("_") and isinstance(part, str | int | float | None)
    }
    return {"remains": [type(value).__name__, scalars]}


def _restored(kept: dict[str, Any]) -> Any:
    import httpx

    match kept:
        case {"request": [method, url]}:
            return httpx.Request(method, url)
        case {"response": [status, headers, body]}:
            return httpx.Response(status, headers=headers, content=body)
        case {"remains": [kind, scalars]}:
            return _Remains(kind, {name: _restored(part) for name, part in scalars.items()})
    try:
        return values.load(kept["data"])
    except TaskDataError:
        return _Remains("object", {})


def _rebuilt(described: dict[str, Any]) -> BaseException:
    error = _rebuilt_alone(described)
    if "cause" in described:
        error.__cause__ = _rebuilt(described["cause"])
    return error


def _rebuilt_alone(described: dict[str, Any]) -> BaseException:
    args = tuple(map(_restored, described["args"]))
    if "problems" in described:
        title, problems = described["problems"]
        lines: Any = [
            {"type": PydanticCustomError(kind, text), "loc": tuple(where), "input": None}
            for kind, text, where in problems
        ]
        return ValidationError.from_exception_data(title, lines)
    if "members" in described:
        args = (*args, [_rebuilt(member) for member in described["members"]])
    attributes = {name: _restored(kept) for name, kept in described["attributes"].items()}
    for kind in _classes(described["classes"]):
        with suppress(Exception):
            error = _instance(kind, args, attributes)
            with suppress(Exception):
                if str(error) == described["text"]:
                    return error
            # Its text came from something that was not kept.
            names = {"__module__": kind.__module__, "__str__": lambda _: described["text"]}
            return _instance(type(kind.__name__, (kind,), names), args, attributes)
    return Exception(described["text"])


def _instance(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """Without the class's own `__init__`, which seldom takes its `args`."""
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *args)
    error.args = args
    for name, value in attributes.items():
        with suppress(AttributeError, TypeError):
            setattr(error, name, value)
    return error


def _classes(paths: list[str]) -> Iterator[type]:
    """The nearest that still exists comes first."""
    for path in paths:
        if (kind := values.class_at(path)) and issubclass(kind, Exception):
            yield kind
        elif alike := [c for c in dict.fromkeys(_subclasses(Exception)) if _may_be(c, path)]:
            # One that is defined in a function, or that a deploy has moved to another module.
            with suppress(TypeError):
                yield alike[0] if len(alike) == 1 else type(alike[0].__name__, tuple(alike), {})


def _may_be(kind: type, path: str) -> bool:
    name = path.partition(":")[2]
    return kind.__qualname__ == name and all(b.__qualname__ != name for b in kind.__bases__)


def _subclasses(kind: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield subclass
        yield from _subclasses(subclass)
