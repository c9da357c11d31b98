"""A clock that can jump ahead, though never under a running handler."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fedify_netlify.core.durations import Duration, as_timedelta

# Dates end with the year 9999, and delays and expiries are added to this clock's.
_END = datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(eq=False)
class Pin:
    """How much skipped time a running handler sees."""

    skipped: float | None


class VirtualClock:
    """Stands still between jumps, unless it is `flowing` with real time.

    A running handler keeps the time that it started in, since its claim on an ordering key would
    otherwise expire beneath it. No other handler starts until it has finished.
    """

    def __init__(self, *, flowing: bool = False) -> None:
        self.skipped = 0.0
        self.on_jump: Callable[[], None] = lambda: None
        # A whole second, so that sums of milliseconds stay exact.
        self._still_at = None if flowing else float(int(time.time()))
        self._pin: ContextVar[Pin | None] = ContextVar("pin", default=None)

    @property
    def flowing(self) -> bool:
        return self._still_at is None

    def now(self) -> float:
        """Seconds since the epoch."""
        pin = self._pin.get()
        skipped = self.skipped if pin is None or pin.skipped is None else pin.skipped
        return (time.time() if self._still_at is None else self._still_at) + skipped

    def now_ms(self) -> int:
        return round(self.now() * 1000)

    async def sleep(self, seconds: float) -> None:
        """Really waits, as the pauses between tries are there to let rivals finish."""
        started = self._still_at
        await asyncio.sleep(seconds)
        if started is not None and self._still_at is not None:
            self._still_at = max(self._still_at, started + seconds)

    def advance(self, duration: Duration) -> None:
        """Jumps ahead at once. Entries expire, and the events that fall due start."""
        self.skipped += self.checked_step(duration).total_seconds()
        self.on_jump()

    def checked_step(self, duration: Duration) -> timedelta:
        step = as_timedelta(duration, "duration")
        if step < timedelta(0):
            raise ValueError("The clock only goes forward.")
        if self.now() + step.total_seconds() >= _END.timestamp():
            raise ValueError(f"The clock stops before the year {_END.year}. Take a shorter step.")
        return step

    @property
    def pin(self) -> Pin | None:
        """That of the handler which calls it."""
        pin = self._pin.get()
        return pin if pin and pin.skipped is not None else None

    @contextmanager
    def pinned(self, skipped: float) -> Iterator[Pin]:
        """Hides later jumps from this task, and from what it starts."""
        pin = Pin(skipped)
        self._pin.set(pin)
        try:
            yield pin
        finally:
            pin.skipped = None
