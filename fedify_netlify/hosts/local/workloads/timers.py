"""Lets a handler wait for a set time, as under a rate, with no real time passing."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from fedify_netlify.errors import ServiceError
from fedify_netlify.hosts.local.clock import Pin, VirtualClock

# If the clock skipped on at once, a child that has just woken would be late for its start.
_TURNS_TO_START = 200


class Timers:
    """A handler that waits here does not count as running, so the clock may skip ahead."""

    def __init__(self, clock: VirtualClock, on_change: Callable[[], None], patience: float) -> None:
        self._clock, self._on_change = clock, on_change
        self._patience = None if clock.flowing else patience
        """A handler's deadline goes by real time, so after this many seconds it goes on anyway."""
        self._waiting: dict[asyncio.Future[None], tuple[int, Pin]] = {}
        self._stirring: dict[Pin, int] = {}
        """Handlers of which only a part has woken, with the loop's turns left for that part."""

    def __len__(self) -> int:
        """Counts handlers. In a chunk's, several children may wait."""
        return len({pin for _, pin in self._waiting.values()} - self._stirring.keys())

    async def sleep_until(self, time_ms: int) -> None:
        if (pin := self._clock.pin) is None:
            return await self._clock.sleep((time_ms - self._clock.now_ms()) / 1000)
        woken = asyncio.get_running_loop().create_future()
        self._waiting[woken] = time_ms, pin
        self._on_change()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken, self._patience)
        finally:
            self._waiting.pop(woken, None)
        # It wakes at its own time, however far the clock has jumped.
        if pin.skipped is not None:
            pin.skipped += max(0, time_ms - self._clock.now_ms()) / 1000
        return None

    def next_due(self) -> int | None:
        return min((time for time, _ in self._waiting.values()), default=None)

    def wake_due(self) -> bool:
        """Whether any that it woke is behind the clock."""
        now = self._clock.now_ms()
        due = sorted((each for each in self._waiting.items() if each[1][0] <= now), key=_time_of)
        for woken, _ in due:
            del self._waiting[woken]
            if not woken.done():
                woken.set_result(None)
        for pin in {pin for _, (_, pin) in due} & {pin for _, pin in self._waiting.values()}:
            if pin not in self._stirring:
                asyncio.get_running_loop().call_soon(self._count_down, pin)
            self._stirring[pin] = _TURNS_TO_START
        return any(time < now - 1000 for _, (time, _) in due)

    def _count_down(self, pin: Pin) -> None:
        self._stirring[pin] -= 1
        if self._stirring[pin]:
            asyncio.get_running_loop().call_soon(self._count_down, pin)
        else:
            del self._stirring[pin]
            self._on_change()

    def interrupt(self) -> None:
        for woken in self._waiting:
            if not woken.done():
                woken.set_exception(ServiceError("the local platform has stopped"))


def _time_of(each: tuple[object, tuple[int, object]]) -> int:
    return each[1][0]
