"""Finds the job's own data that a step's function can reach."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

from fedify_netlify.jobs.history.changes import is_data

# Of the stack above a call of `ctx`, where the code that made the step's function would be.
_MOST_FRAMES = 8


def unwrapped(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), function.keywords | kwargs
        function = function.func
    return function, args, kwargs


def held_by(function: Callable[..., Any]) -> dict[str, Any]:
    """A method's object, or a function's defaults and the cells of its caller's variables.

    What outlives the run, such as a client that all jobs share, is left out.
    """
    if inspect.ismethod(function) or inspect.isbuiltin(function):
        owner = function.__self__
        local = (value for frame in _callers() for value in list(frame.f_locals.values()))
        return {"<self>": owner} if is_data(owner) or any(v is owner for v in local) else {}
    if not inspect.isfunction(function) or "<locals>" not in function.__qualname__:
        return {}
    code = function.__code__
    for frame in _callers():
        if any(constant is code for constant in frame.f_code.co_consts):
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            held = {f"<{name}>": cell for name, cell in cells if name in frame.f_code.co_cellvars}
            return held | {"<defaults>": function.__defaults__}
    return {"<defaults>": function.__defaults__} if code.co_name == "<lambda>" else {}


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and _package(frame) == "fedify_netlify":
        frame = frame.f_back
    for _ in range(_MOST_FRAMES):
        if frame is None or _package(frame) == "fedify_netlify":
            return
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
