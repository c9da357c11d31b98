"""The one loop that repeats a request to a back end, with a pause that a client's calls share."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.calls import Answer
from fedify_netlify.http.client import MAX_CONNECTIONS
from fedify_netlify.http.errors import NoResponseError

T = TypeVar("T")

MAX_TRIES = 5
# Netlify's limits count by the minute, so a later reset time is a wrong clock or header.
_LONGEST_PAUSE = 65.0
# For a 429 with no reset time, or one that our clock has already passed.
_SHORTEST_PAUSE = 1.0
_FIRST_WAIT = 0.1


class TransientError(ServiceError):
    """A try failed in a way that may pass. `in_doubt` means that it may have done its work."""

    def __init__(
        self, message: str, status: int, *, in_doubt: bool, first_wait: float = _FIRST_WAIT
    ) -> None:
        super().__init__(message, status=status)
        self.in_doubt = in_doubt
        self.first_wait = first_wait


class GaveUpError(ServiceError):
    """No try succeeded. Its text and status are those of the last."""


@dataclass(eq=False, repr=False)
class Doubt:
    """What the failed tries of one call may have done."""

    failed_on_server: bool = False
    unanswered: bool = False

    def __bool__(self) -> bool:
        return self.failed_on_server or self.unanswered


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that `Retry-After` asks for, if it is there and readable."""
    value = headers.get("retry-after", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - now)
    except (ValueError, OverflowError):
        return None


class Retrier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._paused_until = 0.0
        # Calls queue here, and not for a connection, so that a pause reaches them.
        self._turns = PerLoop(lambda: asyncio.Semaphore(MAX_CONNECTIONS))

    async def run(
        self, once: Callable[[], Awaitable[T]], doubt: Doubt, *, repeatable: bool = True
    ) -> T:
        """Tries until `once` raises neither NoResponseError nor TransientError.

        Unless `repeatable`, it gives up as soon as a try may have taken effect.
        """
        failures = 0
        while True:
            failure: ServiceError
            try:
                async with self._turns.get():
                    await self._sit_out_pause()
                    return await once()
            except NoResponseError as error:
                doubt.unanswered |= error.maybe_received
                failure, first_wait = error, _FIRST_WAIT
            except TransientError as error:
                doubt.failed_on_server |= error.in_doubt
                failure, first_wait = error, error.first_wait
            failures += 1
            if failures == MAX_TRIES or (doubt and not repeatable):
                raise GaveUpError(str(failure), status=failure.status)
            await self._runtime.back_off(failures, first=first_wait, longest=max(first_wait, 2))

    def notice(self, response: Answer) -> None:
        """A 429 pauses every call until its reset time."""
        if response.status != 429:
            return
        now = self._runtime.clock.now()
        try:
            wait = float(response.headers.get("x-ratelimit-reset", "")) - now
        except ValueError:
            wait = retry_after(response.headers, now) or 0
        wait = max(wait, _SHORTEST_PAUSE) if math.isfinite(wait) else _SHORTEST_PAUSE
        self._paused_until = max(self._paused_until, now + min(wait, _LONGEST_PAUSE))

    async def _sit_out_pause(self) -> None:
        clock = self._runtime.clock
        waited_for = None
        while self._paused_until != waited_for and self._paused_until > clock.now():
            waited_for = self._paused_until
            await clock.sleep(min(waited_for - clock.now(), _LONGEST_PAUSE))
