"""Lets calls that reach a process together share their requests."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from fedify_netlify.concurrency.loops import PerLoop, detach

Q = TypeVar("Q")
A = TypeVar("A")

_Waiting = dict[Hashable, list[tuple[Any, "asyncio.Future[Any]"]]]


class Rounds:
    """Calls for a key that come during a round share the next. None is answered from before it."""

    def __init__(self) -> None:
        self._waiting: PerLoop[_Waiting] = PerLoop(dict)

    def is_under_way(self, key: Hashable) -> bool:
        return key in self._waiting.get()

    def join(
        self, key: Hashable, part: Q, serve: Callable[[list[Q]], Awaitable[A]]
    ) -> "asyncio.Future[A]":
        """`serve` gets the parts of one round in order, and each of its callers gets the outcome.

        A round that has begun goes on, even if its callers are cancelled.
        """
        waiting = self._waiting.get()
        if key not in waiting:
            waiting[key] = []
            _serve_detached(key, waiting, serve)
        future: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        waiting[key].append((part, future))
        return future

    async def share(self, key: Hashable, part: Q, serve: Callable[[list[Q]], Awaitable[A]]) -> A:
        """As `join`, but a caller that finds no round under way does the work itself, at once."""
        waiting = self._waiting.get()
        if key in waiting:
            return await self.join(key, part, serve)
        waiting[key] = []
        try:
            return await serve([part])
        finally:
            if waiting[key]:
                _serve_detached(key, waiting, serve)
            else:
                del waiting[key]


def _serve_detached(
    key: Hashable, waiting: _Waiting, serve: Callable[[list[Any]], Awaitable[Any]]
) -> None:
    calls: list[tuple[Any, asyncio.Future[Any]]] = []

    async def serve_rounds() -> None:
        while True:
            calls[:] = [(part, future) for part, future in waiting[key] if not future.done()]
            if not calls:
                del waiting[key]
                return
            waiting[key] = []
            answer, failure = None, None
            try:
                answer = await serve([part for part, _ in calls])
            except Exception as error:
                failure = error
            for _, future in calls:
                if failure and not future.done():
                    future.set_exception(failure)
                elif not future.done():
                    future.set_result(answer)

    def give_up(task: "asyncio.Task[None]") -> None:
        """Not in a `finally`, which a task that is cancelled before it starts never reaches."""
        if task.cancelled() or task.exception():
            for _, future in calls + waiting.pop(key):
                future.cancel()

    detach(serve_rounds()).add_done_callback(give_up)
