"""What a job's code asks for and then waits on: a step, a sleep, an event or an asyncio timer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Literal

from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.jobs.history.branches import Branch
from fedify_netlify.payloads.codec import Codec


@dataclass(kw_only=True, eq=False, repr=False)
class Call:
    kind: Literal["step", "sleep", "event", "timer"]
    name: str = ""
    digest: str = ""
    subject: str = ""
    """A digest of whom or what a step's function is for, where no argument says so."""
    until: int | None = None
    """When a wait ends at the latest."""
    place: str = ""
    count: int = 0
    """Of the calls with its kind and name in this run, from 1."""
    started_at: int = 0
    entry: HistoryEntry | None = None
    """Its first entry in the history, once it has one."""
    is_open: bool = True
    """False once it is answered, or the code has stopped waiting for it."""
    is_live: bool = False
    """The history has no answer for it, so it really runs or waits."""
    branch: Branch = field(init=False)
    answer: "asyncio.Future[tuple[Any, BaseException | None]]" = field(init=False)
    """A value or an exception. A future would change or refuse some exceptions."""


@dataclass(kw_only=True, eq=False, repr=False)
class StepCall(Call):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reach: dict[str, Any]
    """The job's own data that the function can change."""
    executor: Executor | None = None
    """Where a plain function runs, if not on a thread of its own."""
    context: Context = field(default_factory=copy_context)
    task: "asyncio.Task[None] | None" = None


@dataclass(kw_only=True, eq=False, repr=False)
class EventCall(Call):
    codec: Codec


@dataclass(kw_only=True, eq=False, repr=False)
class TimerCall(Call):
    """It is also the handle that the code gets from `loop.call_at`."""

    loop_time: float
    fire: Callable[[], object]
    on_cancel: Callable[["TimerCall"], None]
    handle: asyncio.TimerHandle = field(init=False)
    is_cancelled: bool = False
    is_held: bool = False

    def hold(self) -> None:
        """Until the next run: a step's timeout must not count while the step may not start."""
        self.is_held = True
        self.handle.cancel()

    def fire_as_if_due(self, loop: asyncio.AbstractEventLoop) -> None:
        """In a replay it is early by the loop's clock, which anyio's callback looks at."""
        now, attributes = max(loop.time(), self.when() + 0.001), vars(loop)
        earlier = {"time": attributes["time"]} if "time" in attributes else {}
        attributes["time"] = lambda: now
        try:
            self.fire()
        finally:
            del attributes["time"]
            attributes.update(earlier)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.handle.cancel()
        self.on_cancel(self)

    def cancelled(self) -> bool:
        return self.is_cancelled

    def when(self) -> float:
        return self.loop_time
