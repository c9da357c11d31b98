"""Keeps a process under the REST API's limit, which counts every call made with one token."""

import hashlib
from _thread import RLock

from fedify_netlify.core.runtime import Clock

WINDOW_SECONDS = 300
# Cloudflare allows 1,200. The rest is left for wrangler and the dashboard.
DEFAULT_LIMIT = 1000
# Cloudflare also allows only 200 calls a second from one address.
_LARGEST_BURST = 150

# Event loops on several threads share the allowances.
_lock = RLock()
_allowances: dict[tuple[int, str, bytes], "Allowance"] = {}


class Allowance:
    """Lets a burst through, then spaces the calls evenly.

    Spending the whole limit at once would stall the process for minutes, past any lease or claim.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._paid_until = 0.0
        self._paused_until = 0.0

    async def take(self, limit: int) -> None:
        """Waits for one call's turn among `limit` a window. 0 waits only for a pause."""
        while True:
            pause = self._paused_until
            if (wait := self._reserve(limit)) > 0:
                await self._clock.sleep(wait)
            if pause == self._paused_until:
                return

    def pause(self, seconds: float) -> None:
        with _lock:
            until = self._clock.now() + min(seconds, WINDOW_SECONDS)
            self._paused_until = max(self._paused_until, until)

    def _reserve(self, limit: int) -> float:
        with _lock:
            now = self._clock.now()
            start = max(now, self._paused_until)
            if limit:
                burst = max(1, min(limit // 5, _LARGEST_BURST))
                interval = WINDOW_SECONDS / (limit - burst + 1)
                due = max(self._paid_until, start)
                self._paid_until = due + interval
                start = max(start, due - (burst - 1) * interval)
            return start - now


def allowance(clock: Clock, origin: str, token: str) -> Allowance:
    """The one allowance of a token at a host."""
    # The allowance holds its clock, so the clock's id is never reused.
    key = (id(clock), origin, hashlib.sha256(token.encode(errors="replace")).digest())
    with _lock:
        if key not in _allowances:
            _allowances[key] = Allowance(clock)
        return _allowances[key]
