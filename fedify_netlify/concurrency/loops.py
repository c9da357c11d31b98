"""State that belongs to one event loop, and small concurrency tools."""

import asyncio
import os
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
)
from contextlib import aclosing, suppress
from typing import Any, Generic, TypeVar

from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.text.logs import get_logger

logger = get_logger()

T = TypeVar("T")
R = TypeVar("R")

_READS_AT_ONCE = 32

_background: set["asyncio.Task[Any]"] = set()


class PerLoop(Generic[T]):
    """One value for each event loop and process: connections survive neither boundary."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values: dict[tuple[int, asyncio.AbstractEventLoop], T] = {}

    def get(self) -> T:
        owner = (os.getpid(), asyncio.get_running_loop())
        if owner not in self._values:
            for other in list(self._values):
                if other[1].is_closed():
                    self._values.pop(other, None)
            self._values[owner] = self._create()
        return self._values[owner]

    def pop(self) -> T | None:
        return self._values.pop((os.getpid(), asyncio.get_running_loop()), None)


def run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    """A task that raises one of these ends `run_forever`, and its waiters would hang."""
    while True:
        with suppress(KeyboardInterrupt, SystemExit):
            return loop.run_forever()


def run_past_exits(main: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, but an exit in another task ends only that task. `main` takes Ctrl-C."""
    with asyncio.Runner() as runner:
        task = runner.get_loop().create_task(main)
        while not task.done():
            with suppress(KeyboardInterrupt, SystemExit):
                task.get_loop().run_until_complete(task)
        return task.result()


def detach(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    """Starts work that goes on even if whoever waits for it leaves."""
    task = asyncio.ensure_future(work)
    _background.add(task)
    task.add_done_callback(_forget)
    return task


class Commitments:
    """Work of several steps that must not stop halfway, even if its caller is cancelled."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._under_way: PerLoop[set[asyncio.Task[Any]]] = PerLoop(set)

    async def keep(self, work: Coroutine[Any, Any, T]) -> T:
        task, under_way = detach(work), self._under_way.get()
        under_way.add(task)
        task.add_done_callback(under_way.discard)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(self._log_failure)
            raise
        return task.result()

    async def finish(self) -> None:
        """Call it before closing what the work uses. A caller may yet be cancelled after that."""
        if under_way := self._under_way.get():
            await asyncio.wait(under_way)

    def _log_failure(self, task: "asyncio.Task[Any]") -> None:
        if not task.cancelled() and (error := task.exception()):
            logger.error("%s failed after its caller was cancelled: %s", self._name, error)


async def finish_detached(seconds: float | None = None) -> None:
    """Waits for the running loop's detached work, and for what that detaches in turn.

    Every host calls it before it lets the process end or freeze.
    """
    loop = asyncio.get_running_loop()
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while unfinished := [
                task for task in _background.copy() if task.get_loop() is loop and not task.done()
            ]:
                await asyncio.wait(unfinished)


def _forget(task: "asyncio.Task[Any]") -> None:
    _background.discard(task)
    if not task.cancelled():
        task.exception()


async def map_ahead(
    work: Callable[[T], Awaitable[R]], items: AsyncIterable[T], width: int
) -> AsyncGenerator[R]:
    """Yields `work(item)` in order, with at most `width` of them under way."""
    window: deque[asyncio.Future[R]] = deque()
    try:
        async for item in items:
            window.append(asyncio.ensure_future(work(item)))
            if len(window) >= width:
                yield await window.popleft()
        while window:
            yield await window.popleft()
    finally:
        for future in window:
            future.cancel()
        await asyncio.gather(*window, return_exceptions=True)


async def each(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item


async def read_each(
    read: Callable[[T], Awaitable[R]],
    items: Collection[T],
    stage: str = "",
    progress: OnProgress | None = None,
) -> list[R]:
    """In the order of `items`, several at a time."""
    results: list[R] = []
    async with aclosing(map_ahead(read, each(items), _READS_AT_ONCE)) as answers:
        async for answer in answers:
            results.append(answer)
            if progress:
                progress(stage, len(results), len(items))
    return results
