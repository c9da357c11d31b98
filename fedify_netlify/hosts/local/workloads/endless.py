"""Recognises the events that would keep a drain going for ever."""

from contextvars import ContextVar

from fedify_netlify.core.events import Verdict, WaitKind
from fedify_netlify.core.wire import given
from fedify_netlify.hosts.local.events import Row
from fedify_netlify.ordering.record import LATENESS_MS

MAX_GENERATIONS = 25
MAX_SLEEPS = 1000
# Longer than a key takes to give up on a lost event, so that whatever can heal has healed.
STUCK_AFTER_MS = LATENESS_MS + 30 * 60_000
# Such a wait ends at a known time, however often it is repeated.
_TIMED = ("snooze", "timer", "limit", "retry")

_generation: ContextVar[int] = ContextVar("generation", default=0)


class EndlessWork:
    """An event's generation counts the delayed sends that led to it."""

    def __init__(self) -> None:
        self.progressed = False
        self._generations: dict[int | None, int] = {}
        self._asleep: dict[int | None, tuple[WaitKind | None, int]] = {}
        self._latest = 0

    def enter(self, row: Row) -> None:
        """Marks the running task, and what it sends, as this event's."""
        self._latest = self._generations.get(row.id, 0)
        _generation.set(self._latest)

    def generation(self, *, guess: bool) -> int:
        """That of the sender. It takes a guess if that is a handler's child process."""
        return self._latest if guess else _generation.get()

    def note_sent(self, row_id: int, generation: int) -> None:
        self._generations[row_id] = generation

    def note_awake(self, row: Row, *, finished: bool) -> None:
        self.progressed = True
        self._asleep.pop(row.id, None)
        if finished:
            self._generations.pop(row.id, None)

    def sleeps_on(self, row: Row, verdict: Verdict) -> bool:
        """Whether it goes back to sleep for the same cause."""
        is_same = row.id in self._asleep and self._asleep[row.id][0] == verdict.waits_for
        return verdict.kind == "sleep" and is_same and verdict.waits_for not in _TIMED

    def is_stuck(self, row: Row, cause: WaitKind | None, now: int) -> bool:
        """For an event that goes to sleep: whether it has long been doing so for one cause."""
        if row.id not in self._asleep or self._asleep[row.id][0] != cause or cause in _TIMED:
            self._asleep[row.id] = (cause, now)
        is_old = len(given(row.event.step_results, ())) >= MAX_SLEEPS
        return is_old or now - self._asleep[row.id][1] >= STUCK_AFTER_MS
