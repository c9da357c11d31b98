"""Decides which failures stand, and which a retry may try again.

A step's failure, or a timeout, is provisional until some code has caught it and the job then makes
another call, in any branch. The job may have acted on it, so every replay must see it.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.outcomes import leaves_of
from fedify_netlify.jobs.history.branches import Branch


@dataclass(eq=False, repr=False)
class _Handed:
    entry: HistoryEntry
    stands: bool = False
    held_in: Any = None
    """The task that it has ended, if any."""

    @property
    def is_received(self) -> bool:
        # asyncio clears this private flag when someone takes the task's exception.
        return not getattr(self.held_in, "_log_traceback", False)


class Standing:
    def __init__(self) -> None:
        self._handed: list[_Handed] = []
        self._by_error: dict[int, tuple[BaseException, _Handed]] = {}
        self._on_the_way: dict[Branch, list[_Handed]] = defaultdict(list)
        """To that branch: from one of its calls, or from a task that it started."""
        self._caught: dict[Branch, dict[_Handed, None]] = defaultdict(dict)

    @property
    def provisional(self) -> list[HistoryEntry]:
        return [handed.entry for handed in self._handed if not handed.stands]

    def note_handed(self, branch: Branch, entry: HistoryEntry, error: BaseException | None) -> None:
        handed = _Handed(entry)
        self._handed.append(handed)
        self._on_the_way[branch].append(handed)
        if error:
            self._by_error[id(error)] = error, handed

    def note_wake(self, branch: Branch, *, by_a_signal: bool) -> None:
        """A signal, as from `asyncio.wait`, tells of a failure without raising it."""
        waiting = self._on_the_way.pop(branch, ())
        for handed in waiting:
            if by_a_signal or handed.is_received:
                self._caught[branch][handed] = None
            else:
                self._on_the_way[branch].append(handed)

    def note_call(self, branch: Branch) -> None:
        self._note_running(branch)
        for caught in self._caught.values():
            for handed in caught:
                handed.stands = True
        self._caught.clear()

    def note_start(self, branch: Branch) -> None:
        """Its parent may be about to raise what it has caught."""
        if branch.parent:
            self._note_running(branch.parent)
            self._on_the_way[branch] += self._caught.get(branch.parent, ())

    def note_end(self, branch: Branch, *, has_failed: bool) -> None:
        passed_on = self._on_the_way.pop(branch, [])
        if has_failed:
            passed_on += self._caught.pop(branch, ())
        for handed in passed_on if branch.parent else ():
            if not handed.stands:
                handed.held_in = branch.task
                self._on_the_way[branch.parent].append(handed)  # type: ignore[index]

    def raised_again(self, error: BaseException) -> HistoryEntry | None:
        """The standing failure behind `error`, if a retry could only end the same way."""
        behind = [
            self._of(cause) or self._of(cause.__cause__) for cause in (error, *leaves_of(error))
        ]
        failures = [handed for handed in behind if handed]
        return failures[0].entry if failures and all(f.stands for f in failures) else None

    def _note_running(self, branch: Branch) -> None:
        """It may have taken a failure from any task, and not only from its own."""
        self.note_wake(branch, by_a_signal=False)
        if handed := self._of(sys.exception()):
            self._caught[branch][handed] = None

    def _of(self, error: BaseException | None) -> _Handed | None:
        return self._by_error.get(id(error), (None, None))[1]
