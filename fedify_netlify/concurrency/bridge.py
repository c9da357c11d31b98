"""Runs coroutines for blocking code, on one background event loop for each process."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar
from weakref import WeakValueDictionary

from fedify_netlify.concurrency import loops
from fedify_netlify.core.events import current_event

P = ParamSpec("P")
T = TypeVar("T")

CALL_THREAD_NAME = "fedify-netlify-call"

# Long enough to send what an interrupted ordered enqueue has reserved, retries included.
_FINISHING_SECONDS = 10.0
_CLOSING_SECONDS = 2.0
_END = object()


class _Closable(Protocol):
    def aclose(self) -> Awaitable[None]: ...


_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_used: "WeakValueDictionary[int, _Closable]" = WeakValueDictionary()


class ThreadPerCall(ThreadPoolExecutor):
    """A pool would deadlock once full of plain tasks that each wait for a DNS look-up in it.

    It would also refuse work as soon as the main thread ends, while other threads still run.
    """

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        call = partial(fulfil, future, partial(fn, *args, **kwargs))
        try:
            threading.Thread(target=call, name=CALL_THREAD_NAME, daemon=True).start()
        except RuntimeError:
            # Python 3.12 and later start no thread for an atexit function.
            if threading.main_thread().is_alive():
                raise
            call()
        return future


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


class WouldHangError(TypeError):
    """A blocking call was made on a loop that must keep running. It has done nothing."""


class _Exit(Exception):
    """Carries SystemExit or KeyboardInterrupt, which would stop the loop, to the caller."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


def start(begin: Callable[[], Awaitable[T]], owner: object = None) -> Future[T]:
    """Starts `begin()` on the background loop. `owner` is closed at exit, if it can be."""
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_default_executor(ThreadPerCall())
            run = partial(loops.run_until_stopped, _loop)
            threading.Thread(target=run, name="fedify-netlify", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(_hosted(begin, owner), _loop)


def wait(begin: Callable[[], Awaitable[T]], owner: object = None) -> T:
    """Runs `begin()` on the background loop, with the caller's context variables."""
    _refuse_if_it_would_hang()
    # After Ctrl-C the work must not go on unseen, even if `start` had not yet returned its future.
    caller: Future[None] = Future()
    try:
        return start(lambda: _while_wanted(begin, caller), owner).result()
    except _Exit as leaving:
        raise leaving.cause from None
    except BaseException:
        caller.cancel()
        raise


def iterate(items: AsyncIterator[T], owner: object = None) -> Iterator[Any]:
    # If this generator is dropped half way, asyncio closes `items` on their loop.
    process = os.getpid()
    while (item := wait(lambda: anext(items, _END), owner)) is not _END:
        yield item
        if os.getpid() != process:
            raise TypeError("A listing cannot go on in a forked process. Start a new one there.")


async def _while_wanted(begin: Callable[[], Awaitable[T]], caller: Future[None]) -> T:
    task = asyncio.current_task()
    if task is None or caller.cancelled():
        raise asyncio.CancelledError
    caller.add_done_callback(lambda _: task.get_loop().call_soon_threadsafe(task.cancel))
    return await begin()


async def _hosted(begin: Callable[[], Awaitable[T]], owner: Any) -> T:
    if hasattr(owner, "aclose"):
        _used[id(owner)] = owner
    try:
        return await begin()
    except (SystemExit, KeyboardInterrupt) as error:
        raise _Exit(error) from None


def _refuse_if_it_would_hang() -> None:
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return
    if running is _loop or current_event.get():
        raise WouldHangError(
            "A blocking call here would stop the event loop that has to serve it. In an async "
            "task or a factory, await the async object (`.asynchronous`). In a function passed to "
            "`update`, read what you need beforehand."
        )


async def _wind_down() -> None:
    await loops.finish_detached(_FINISHING_SECONDS)
    if closing := [asyncio.ensure_future(_close(owner)) for owner in list(_used.values())]:
        await asyncio.wait(closing, timeout=_CLOSING_SECONDS)


async def _close(owner: _Closable) -> None:
    with suppress(Exception):
        await owner.aclose()


@atexit.register
def _at_exit() -> None:
    if _loop:
        with suppress(TimeoutError, KeyboardInterrupt):
            start(_wind_down).result(_FINISHING_SECONDS + _CLOSING_SECONDS + 1)


def _forget_parents_loop() -> None:
    # Its thread did not survive the fork. Connections belong to a loop, so they go with it.
    global _lock, _loop, _used
    _lock, _loop, _used = threading.Lock(), None, WeakValueDictionary()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_loop)
