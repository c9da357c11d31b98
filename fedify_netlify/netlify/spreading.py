"""Keeps delays, retries and sleeps from falling due together, which stops the scheduler."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.events import Verdict, WorkloadEvent, current_event
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.runtime import Clock, Runtime
from fedify_netlify.netlify import crowds, limits
from fedify_netlify.netlify.workloads import Dispatch

logger = get_logger()

# A run of the scheduler can find three intervals' events due, and others' events need room too.
EVENTS_AN_INTERVAL = limits.MAX_PENDING_EVENTS // 4
_INTERVAL_MS = milliseconds(limits.SCHEDULER_INTERVAL)
_RECENT_EVENTS = 100


def spread(
    dispatch: Dispatch, texts: list[str], runtime: Runtime
) -> Iterator[tuple[Dispatch, list[str]]]:
    """Splits messages into runs, in order, each due as early as there is room for it."""
    due, now = dispatch.delay_until, runtime.now_ms()
    if due is None or due - now <= milliseconds(limits.IMMEDIATE_DELAY):
        yield dispatch, texts
        return
    calendar = _calendar_of(dispatch.base_url, runtime)
    if event := current_event.get():
        due += calendar.giving_way(event)
    while texts:
        booked, count = calendar.book(due, len(texts), now)
        yield replace(dispatch, delay_until=booked), texts[:count]
        texts = texts[count:]


def minutes_to_give_way(dispatch: Dispatch, ordering_key: str | None, runtime: Runtime) -> int:
    """Counts one more event as sent. What an event of a burst sends at once belongs to it too."""
    rank = _calendar_of(dispatch.base_url, runtime).rank(ordering_key, runtime.now_ms())
    parent = None if dispatch.delay_until else current_event.get()
    return crowds.minutes_for(rank) or (crowds.minutes_in(parent.event_id) if parent else 0)


def with_room(
    verdict: Verdict, wait: timedelta | None, event: WorkloadEvent, site: str, runtime: Runtime
) -> Verdict:
    """Lengthens the `wait` that follows a verdict, if its end would be crowded."""
    calendar = _calendar_of(site, runtime)
    if wait:
        now = runtime.now_ms()
        due = now + milliseconds(wait)
        booked, _ = calendar.book(due + calendar.giving_way(event), 1, now)
        if booked > due:
            verdict = replace(verdict, delay=timedelta(milliseconds=booked - now))
    calendar.note_handled()
    return verdict


class _Calendar:
    # Held so that no other clock takes its id. A clock need not be hashable.
    clock: Clock

    def __init__(self) -> None:
        self._booked: Counter[int] = Counter()
        self._tidied = 0
        self._lock = threading.Lock()
        self._sent = self._burst_ends = 0
        self._ranks: dict[str, int] = {}
        self._handled = self._waited = 0.0

    def rank(self, ordering_key: str | None, now: int) -> int:
        """How many were sent before it in this minute. A key counts once: it waits as one."""
        with self._lock:
            if now >= self._burst_ends:
                self._sent, self._ranks, self._burst_ends = 0, {}, now + _INTERVAL_MS
            rank = self._sent
            if ordering_key is not None:
                rank = self._ranks.setdefault(ordering_key, rank)
            self._sent += rank == self._sent
            return rank

    def giving_way(self, event: WorkloadEvent) -> int:
        """Milliseconds. If few of this process's events wait, few of the burst's others do."""
        with self._lock:
            self._waited += 1
            share = min(1, self._waited / (self._handled + 1))
        return round(crowds.minutes_in(event.event_id) * share) * _INTERVAL_MS

    def note_handled(self) -> None:
        with self._lock:
            self._handled += 1
            if self._handled > _RECENT_EVENTS:
                self._handled, self._waited = self._handled / 2, self._waited / 2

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
                    "will run %d min late. Each minute takes %d delays, retries and sleeps.",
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


def _calendar_of(site: str, runtime: Runtime) -> _Calendar:
    calendar = _calendar(site, id(runtime.clock))
    calendar.clock = runtime.clock
    return calendar


@lru_cache(maxsize=16)
def _calendar(site: str, clock_id: int) -> _Calendar:
    """The limit is the site's, so all its queues share one, however often it is loaded."""
    return _Calendar()
