"""Runs a queue's handler in a process of its own, as its function will.

The child's requests and timed waits go through `dev`, which so knows whose they are.
"""

import asyncio
import logging
import time
from functools import partial
from typing import Any

import httpx

from fedify_netlify.concurrency.loops import finish_detached
from fedify_netlify.config import Site, load
from fedify_netlify.config.stray_tasks import DefinedTasks, consumed_tasks, defined_tasks
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.hosts.local import lines
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.processes import Answer, Child, Emit, Parent
from fedify_netlify.http.through_httpx import whole_answer
from fedify_netlify.invocation.log_records import with_task_facts
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS

_OVERRUN_SECONDS = ANSWERING_SECONDS + 0.05


class QueueProcess:
    """It starts to import the handler at once, and `tasks` waits for that."""

    def __init__(self, site: Site, queue: str, clock: VirtualClock, runtime: Runtime) -> None:
        arguments = (str(site.path), queue, lines.logger.getEffectiveLevel(), clock.skipped)
        self._new_child = partial(Child, _start, arguments, respond=self._respond)
        self._clock = clock
        self._runtime = runtime
        self._child = self._new_child()
        self._retired: set[Child] = set()

    def tasks(self) -> tuple[DefinedTasks, DefinedTasks]:
        """Those that it defines, and consumes. Raises ConfigError if it cannot be imported."""
        found: tuple[DefinedTasks, DefinedTasks] = self._child.imported.result()
        return found

    async def handle(self, event: WorkloadEvent) -> Verdict:
        if self._child.has_ended or self._child in self._retired:
            self._child = self._new_child()
        child, loop, successors = self._child, asyncio.get_running_loop(), lines.successors.get()

        def emit(successor: lines.Successor) -> None:
            if successors:
                loop.call_soon_threadsafe(successors, successor)

        try:
            answer: tuple[Verdict, bool] = await child.request((event, self._skipped()), emit)
            verdict, overran = answer
            if overran:
                # As in a function, code that will not stop is ended with its process.
                self._retired.add(child)
            return verdict
        finally:
            if child in self._retired and child.is_idle:
                self._retired.remove(child)
                child.kill()

    def close(self) -> None:
        for child in (self._child, *self._retired):
            child.kill()

    def _skipped(self) -> float:
        pin = self._clock.pin
        return self._clock.skipped if pin is None or pin.skipped is None else pin.skipped

    async def _respond(self, question: Any) -> object:
        if isinstance(question, int):
            await self._runtime.sleep_until(question)
            return self._skipped()
        assert self._runtime.transport is not None
        response = await whole_answer(self._runtime.transport, httpx.Request(**question))
        # The content has been decoded.
        response.headers.pop("content-encoding", None)
        return response.status_code, response.headers.raw, response.content


class _ThroughDev(httpx.AsyncBaseTransport):
    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        question = {
            "method": request.method,
            "url": str(request.url),
            "headers": request.headers.raw,
            "content": await request.aread(),
            "extensions": {"timeout": request.extensions.get("timeout", {})},
        }
        status, headers, content = await self._parent.ask(question)
        return httpx.Response(status, headers=headers, content=content)


def _start(parent: Parent, arguments: tuple[str, str, int, float]) -> tuple[object, Answer]:
    clock = VirtualClock(flowing=True)
    config, queue, level, clock.skipped = arguments

    async def sleep_until(time_ms: int) -> None:
        skipped = await parent.ask(time_ms)
        if pin := clock.pin:
            pin.skipped = skipped

    lines.show_logs(level)
    runtime = Runtime(
        clock=clock,
        transport=_ThroughDev(parent),
        middleware=[lines.log_successors],
        timer=sleep_until,
    )
    parent.lifetime.enter_context(default_runtime(runtime))
    site = load(config)
    handler = site.handler(queue)
    # As in a function, after the user's own set-up.
    logging.basicConfig(
        handlers=[with_task_facts(logging.StreamHandler(), lines.LOG_FORMAT, lines.LOG_TIME)]
    )
    running = 0

    async def answer(call: tuple[WorkloadEvent, float], emit: Emit) -> tuple[Verdict, bool]:
        nonlocal running
        event, clock.skipped = call
        assert event.timeout is not None
        overdue = time.monotonic() + event.timeout.total_seconds() - _OVERRUN_SECONDS
        lines.successors.set(emit)
        with clock.pinned(clock.skipped):
            running += 1
            try:
                verdict = await handler(event)
            finally:
                running -= 1
            overran = time.monotonic() > overdue
            if not running:
                await finish_detached(max(overdue - time.monotonic(), ANSWERING_SECONDS))
        return verdict, overran

    return (defined_tasks(), consumed_tasks(site, [queue])), answer
