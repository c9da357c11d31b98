"""Shares each reading of the site among all tabs, so that more tabs make no more requests."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_KEPT = 64
PATIENCE_SECONDS = 3
# A slow reading is refreshed less often, so that watching takes a fifth of the time at most.
_REST_FOR_EACH_SECOND = 4


class NotReadYetError(Exception):
    """The first reading, or the first since a change, is still under way."""


@dataclass
class _SharedReading:
    running: "asyncio.Task[Any] | None" = None
    last: "asyncio.Task[Any] | None" = None
    ended_at: float = 0
    took: float = 0
    is_outdated: bool = False
    """The one that is running began before a change."""


class Readings:
    """A refresh reads again after `refresh_seconds`, and a visit after `visit_seconds`."""

    def __init__(
        self,
        refresh_seconds: float,
        visit_seconds: float,
        has_requests_to_spare: Callable[[], bool] = lambda: True,
    ) -> None:
        self.refresh_seconds = refresh_seconds
        self._visit_seconds = visit_seconds
        self.has_requests_to_spare = has_requests_to_spare
        self._readings: OrderedDict[str, _SharedReading] = OrderedDict()

    async def get(self, key: str, read: Callable[[], Awaitable[T]], is_refresh: bool) -> T:
        """A reading that is slow goes on, and the one before it is given meanwhile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    running, reading = self.start(key, read, is_refresh), self._readings[key]
                    if running:
                        await asyncio.wait([running])
                    if reading.last:
                        break
        if reading.last is None:
            raise NotReadYetError
        result: T = reading.last.result()
        return result

    def start(
        self, key: str, read: Callable[[], Awaitable[Any]], is_refresh: bool
    ) -> "asyncio.Task[Any] | None":
        """Gives the reading that is under way, if one is due."""
        reading = self._readings.setdefault(key, _SharedReading())
        self._readings.move_to_end(key)
        idle = [old for old, kept in self._readings.items() if not kept.running and old != key]
        for old in idle[:-_KEPT]:
            del self._readings[old]
        if not reading.running and self._is_due(reading, is_refresh):
            reading.is_outdated, began = False, time.monotonic()
            reading.running = asyncio.ensure_future(read())
            reading.running.add_done_callback(lambda task: _finish(reading, task, began))
        return reading.running

    def note_change(self) -> None:
        """Nothing that was read, or is being read, is given after it."""
        for reading in self._readings.values():
            reading.last, reading.is_outdated = None, True

    def _is_due(self, reading: _SharedReading, is_refresh: bool) -> bool:
        age = time.monotonic() - reading.ended_at
        if reading.last is None:
            return True
        if not is_refresh:
            return age >= self._visit_seconds
        rest = max(self.refresh_seconds, _REST_FOR_EACH_SECOND * reading.took)
        return age >= rest and self.has_requests_to_spare()


def _finish(reading: _SharedReading, task: "asyncio.Task[Any]", began: float) -> None:
    reading.running = None
    if not task.cancelled():
        # Nobody may ask for it, and asyncio would then log its failure.
        task.exception()
        reading.last, reading.ended_at = None if reading.is_outdated else task, time.monotonic()
        reading.took = reading.ended_at - began
