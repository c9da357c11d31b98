"""Tells whether a branch waits for the world outside, or only for the job's other branches."""

import asyncio
import gc
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from fedify_netlify.jobs.history.origins import Project

# Code that arranges other code. What it starts or waits for belongs to whoever called it.
_TOOLKITS = frozenset({"asyncio", "anyio", "async_timeout", "contextlib"})
# Waiting in these is waiting for another branch or a timer. Anything else may be I/O.
_COORDINATION = frozenset(
    f"asyncio.{name}" for name in ("tasks", "taskgroups", "timeouts", "locks", "queues")
)


def waits_for_the_world(coroutine: Any, future: Any, project: Project) -> bool:
    frames = list(_awaiting_frames(coroutine))
    inner = []
    while frames and is_toolkit(frames[-1]):
        inner.append(frames.pop())
    if frames and not project.owns(frames[-1].f_globals):
        return True
    if inner:
        is_a_group = inner[0].f_code.co_qualname == "TaskGroup.__aexit__"
        return not (is_a_group or inner[0].f_globals["__name__"] in _COORDINATION)
    # That module ties a future to one of another thread.
    callbacks = getattr(future, "_callbacks", None) or ()
    return any(getattr(c, "__module__", "") == asyncio.futures.__name__ for c, _ in callbacks)


def is_toolkit(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _TOOLKITS


def _awaiting_frames(awaited: Any) -> Iterator[FrameType]:
    """From the outermost to the one that waits."""
    while awaited is not None:
        if type(awaited).__name__.startswith("async_generator_a"):
            # One step of an async generator has no attribute that leads to the generator.
            awaited = next(filter(inspect.isasyncgen, gc.get_referents(awaited)), None)
        if not (frame := _first_of(awaited, "cr_frame", "gi_frame", "ag_frame")):
            return
        yield frame
        awaited = _first_of(awaited, "cr_await", "gi_yieldfrom", "ag_await")


def _first_of(holder: Any, *names: str) -> Any:
    return next(filter(None, (getattr(holder, name, None) for name in names)), None)
