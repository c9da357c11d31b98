"""Lets a plain task's thread make calls. It runs its own steps, where its connections are."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from fedify_netlify.concurrency import bridge
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.jobs.history.calls import Call, StepCall
from fedify_netlify.jobs.history.scheduler import Halt, Scheduler

T = TypeVar("T")


def call(scheduler: Scheduler, request: Call) -> Any:
    value, error = answer_to(scheduler, request)
    if error:
        raise error
    return value


def answer_to(scheduler: Scheduler, request: Call) -> tuple[Any, Any]:
    _refuse_in_a_transaction()
    waiting = _WaitingThread()
    if isinstance(request, StepCall):
        request.executor = waiting
    is_the_tasks = scheduler.thread == threading.get_ident()
    return waiting.wait(scheduler, partial(scheduler.call, request, from_thread=is_the_tasks))


def report(scheduler: Scheduler, progress: Any) -> None:
    _WaitingThread().wait(scheduler, partial(scheduler.report, progress))


def _refuse_in_a_transaction() -> None:
    django_db = sys.modules.get("django.db")
    if django_db is None or not sys.modules["django.conf"].settings.configured:
        return
    for connection in django_db.connections.all(initialized_only=True):
        if any(not block._from_testcase for block in connection.atomic_blocks):
            raise DoNotRetry(
                "ctx is used inside transaction.atomic(). A rollback would undo a step that never "
                "runs again. Open the transaction inside one step."
            )


class _WaitingThread(Executor):
    """Runs what it is given while it waits for the loop."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._work.put(partial(bridge.fulfil, future, partial(fn, *args, **kwargs)))
        return future

    def wait(self, scheduler: Scheduler, work: Callable[[], Awaitable[T]]) -> T:
        loop = scheduler.run.loop
        if asyncio._get_running_loop() is loop:
            raise bridge.WouldHangError("A plain task's ctx cannot be used in an async function.")

        async def on_the_loop() -> T:
            return await work()

        outcome = asyncio.run_coroutine_threadsafe(on_the_loop(), loop)
        outcome.add_done_callback(lambda _: self._work.put(None))
        while job := self._work.get():
            job()
        if scheduler.is_abandoned:
            # A thread cannot be ended, and this one would only catch whatever is raised.
            threading.Event().wait()
        if outcome.cancelled():
            raise Halt
        return outcome.result()
