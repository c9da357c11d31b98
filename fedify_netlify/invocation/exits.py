"""What `sys.exit()`, Ctrl-C and a fork in the user's code mean to a host.

asyncio lets SystemExit out of any task and ends `run_forever` with it, and so would end a web
server that a worker is mounted in. So a handler's tasks turn the exit into an error.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from fedify_netlify.invocation.coroutines import LoopHooks, Surrounded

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


def contained(work: Awaitable[T]) -> Awaitable[T]:
    """A handler's coroutine, such that no exit in it or in the tasks it starts stops the loop."""
    return Surrounded(work, _without_exits) if asyncio.iscoroutine(work) else work


def _without_exits(resume: Callable[..., Any], *arguments: Any) -> Any:
    loop = asyncio.get_running_loop()
    create: Any = loop.create_task
    try:
        with LoopHooks(loop, create_task=lambda coro, **more: create(contained(coro), **more)):
            return resume(*arguments)
    except (SystemExit, KeyboardInterrupt) as error:
        if is_interrupt(error):
            raise
        raise RuntimeError(f"the handler raised {error!r}") from error
