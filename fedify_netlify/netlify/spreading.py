"""Keeps this process's delayed events from falling due together, which stops the scheduler."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.runtime import Clock, Runtime
from fedify_netlify.netlify import limits
from fedify_netlify.netlify.workloads import Dispatch

logger = get_logger()

# A run of the scheduler can find three intervals' events due, and others' events need room too.
EVENTS_AN_INTERVAL = limits.MAX_PENDING_EVENTS // 4
_INTERVAL_MS = milliseconds(limits.SCHEDULER_INTERVAL)


def spread(
    dispatch: Dispatch, texts: list[str], runtime: Runtime
) -> Iterator[tuple[Dispatch, list[str]]]:
    """Splits messages into runs, in order, each due as early as there is room for it."""
    due, now = dispatch.delay_until, runtime.now_ms()
    if due is None or due - now <= milliseconds(limits.IMMEDIATE_DELAY):
        yield dispatch, texts
        return
    calendar = _calendar(dispatch.base_url, id(runtime.clock))
    calendar.clock = runtime.clock
    while texts:
        booked, count = calendar.book(due, len(texts), now)
        yield replace(dispatch, delay_until=booked), texts[:count]
        texts = texts[count:]


class _Calendar:
    # Held so that no other clock takes its id. A clock need not be hashable.
    clock: Clock

    def __init__(self) -> None:
        self._booked: Counter[int] = Counter()
        self._tidied = 0
        self._lock = threading.Lock()

    def book(self, due: int, wanted: int, now: int) -> tuple[int, int]:
        """The first time from `due` that has room, and how many of the events it takes."""
        with self._lock:
            self._forget_before(now // _INTERVAL_MS)
            asked = interval = due // _INTERVAL_MS
            while self._booked[interval] >= EVENTS_AN_INTERVAL:
                interval += 1
            if interval > asked and not self._booked[interval]:
                logger.warning(
                    "Netlify's scheduler stops when too many events are due at once, so these "
                    "will run %d min late. Each minute takes %d delayed messages.",
                    interval - asked,
                    EVENTS_AN_INTERVAL,
                )
            count = min(wanted, EVENTS_AN_INTERVAL - self._booked[interval])
            self._booked[interval] += count
        return due + (interval - asked) * _INTERVAL_MS, count

    def _forget_before(self, interval: int) -> None:
        if interval != self._tidied:
            self._tidied = interval
            self._booked = Counter({at: n for at, n in self._booked.items() if at >= interval})


@lru_cache(maxsize=16)
def _calendar(site: str, clock_id: int) -> _Calendar:
    """The limit is the site's, so all its queues share one, however often it is loaded."""
    return _Calendar()
