"""What `sys.exit()`, Ctrl-C and a fork in the user's code mean to a host.

asyncio lets SystemExit out of any task and ends `run_forever` with it. Each of our hosts then
starts its loop again, and the exit reaches whoever awaits that task, as any error does. A web
server does not, so on its loop a handler's tasks turn the exit into an error.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from fedify_netlify.concurrency.loops import restarting
from fedify_netlify.core.events import current_event
from fedify_netlify.invocation.coroutines import Surrounded

T = TypeVar("T")

ctrl_c_raises = ContextVar("ctrl_c_raises", default=True)
"""A host that takes signals in another way clears it. A KeyboardInterrupt is then the handler's."""


def is_interrupt(error: BaseException) -> bool:
    """Whether it is meant for the host, and is no failure of the handler."""
    if isinstance(error, KeyboardInterrupt):
        return ctrl_c_raises.get() and threading.current_thread() is threading.main_thread()
    return isinstance(error, (asyncio.CancelledError, GeneratorExit))


def end_if_forked(process_id: int, error: BaseException | None = None) -> None:
    """A copy that the user's code forked must not go on as a second host, and give verdicts."""
    if os.getpid() == process_id:
        return
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    status = error.code if isinstance(error, SystemExit) else error
    os._exit(status if isinstance(status, int) else status is not None)


def start_contained(work: Awaitable[T]) -> "asyncio.Future[T]":
    """Starts a handler's task. No exit in the tasks that it starts in turn stops the loop."""
    loop = asyncio.get_running_loop()
    if loop in restarting:
        return asyncio.ensure_future(work)
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(factory := _TaskFactory(factory))
    factory.stay_for(task := asyncio.ensure_future(work))
    return task


def contained(work: Any) -> Any:
    is_a_handlers = current_event.get() and asyncio.iscoroutine(work)
    return Surrounded(work, _without_exits) if is_a_handlers else work


class _TaskFactory:
    """It passes all on to the loop's own, which it puts back when no handler has a task left."""

    def __init__(self, own: Callable[..., Any] | None) -> None:
        self._own = own
        self._tasks_left = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        safe = contained(work)
        if self._own:
            task = self._own(loop, safe, **options)
        else:
            task = asyncio.Task(safe, loop=loop, **options)
        if safe is not work:
            self.stay_for(task)
        return task

    def stay_for(self, task: "asyncio.Future[Any]") -> None:
        self._tasks_left += 1
        task.add_done_callback(self._on_end)

    def _on_end(self, task: "asyncio.Future[Any]") -> None:
        self._tasks_left -= 1
        if not self._tasks_left and task.get_loop().get_task_factory() is self:
            task.get_loop().set_task_factory(self._own)


def _without_exits(resume: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return resume(*arguments)
    except (SystemExit, KeyboardInterrupt) as error:
        if is_interrupt(error):
            raise
        raise RuntimeError(f"the handler raised {error!r}") from error
