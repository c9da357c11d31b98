"""Lets time pass under `dev`, with each event and slot running at its own time."""

import asyncio
from concurrent.futures import Future
from datetime import datetime, timedelta

from fedify_netlify.backend_api.accounting import RefusedError
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.kv import instant_of
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.hosts.local.workloads import draining
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher


class Skipping:
    """It goes on in the background, as a year of a schedule takes a while. Any thread may call."""

    def __init__(self, clock: VirtualClock, until_ms: int | None) -> None:
        self.until_ms = until_ms
        self._clock = clock
        self._handlers: tuple[Dispatcher, asyncio.AbstractEventLoop] | None = None
        self._running: Future[None] | None = None

    def attach(self, dispatcher: Dispatcher) -> None:
        """Call it on the handlers' loop. It takes up what a reload has interrupted."""
        self._handlers = dispatcher, asyncio.get_running_loop()
        if self.until_ms is not None:
            self._run_until(self.until_ms)

    @property
    def ahead(self) -> timedelta:
        return timedelta(seconds=self._clock.skipped)

    @property
    def until(self) -> datetime | None:
        return None if (end := self.until_ms) is None else instant_of(end)

    def check(self, step: timedelta) -> None:
        if not self._clock.checked_step(step):
            raise ValueError("Give a time to skip, such as 10m or 7d.")
        if self.until_ms is not None:
            raise RefusedError("The clock is still skipping. Wait for it, or press Stop.")

    def start(self, step: timedelta) -> "Future[None]":
        self.check(step)
        return self._run_until(self._clock.now_ms() + milliseconds(step))

    def stop(self) -> None:
        """Events that have started go on."""
        self.until_ms = None
        if self._running:
            self._running.cancel()

    def _run_until(self, end: int) -> "Future[None]":
        if self._handlers is None:
            raise RefusedError("The project is still loading. Try again.")
        dispatcher, loop = self._handlers
        self.until_ms = end
        self._running = asyncio.run_coroutine_threadsafe(self._run(dispatcher, end), loop)
        return self._running

    async def _run(self, dispatcher: Dispatcher, end: int) -> None:
        try:
            while await draining.step(dispatcher, end):
                await asyncio.sleep(0)
            if not dispatcher.paused:
                draining.skip_to(dispatcher, end)
                await draining.settle(dispatcher)
        except draining.DrainError as error:
            logger.error("The clock has stopped skipping: %s", error.problems[0])
            raise
        finally:
            # A reload pauses the dispatcher, and the next run skips the rest.
            if self.until_ms == end and not dispatcher.paused:
                self.until_ms = None
