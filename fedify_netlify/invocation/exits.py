"""Keeps `sys.exit()` in the user's code from stopping the loop that other messages run on.

asyncio lets SystemExit out of any task, and so out of `gather` and `wait_for`, where no `except`
around the handler can reach it. The loop may be a web server's, which we cannot start again.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fedify_netlify.core.events import current_event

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


def contain_exits(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


def contained(work: Any) -> Any:
    return _Contained(work) if current_event.get() and asyncio.iscoroutine(work) else work


class _TaskFactory:
    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        work = contained(work)
        if self._earlier:
            return self._earlier(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


class _Contained(Coroutine[Any, Any, Any]):
    """No `async def`, whose inner coroutine would be left unstarted if it were cancelled early."""

    def __init__(self, work: Any) -> None:
        self._work = work

    def send(self, value: Any) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._work.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)

    def _step(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except (SystemExit, KeyboardInterrupt) as error:
            if is_interrupt(error):
                raise
            raise RuntimeError(f"the handler raised {error!r}") from error
