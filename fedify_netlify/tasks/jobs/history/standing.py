"""Decides which failures stand, and which a retry may try again.

A step's failure, or a timeout, is provisional until the code that received it goes on to another
step or wait. From then on the job has acted on it, so every replay must see it.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from fedify_netlify.generated.models.job_record import HistoryEntry
from fedify_netlify.invocation.outcomes import leaves_of
from fedify_netlify.tasks.jobs.history.branches import Branch


@dataclass(eq=False)
class _Handed:
    entry: HistoryEntry
    error: BaseException | None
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
        self._by_error: dict[int, _Handed] = {}
        self._held: dict[Branch, list[_Handed]] = defaultdict(list)

    @property
    def provisional(self) -> list[HistoryEntry]:
        return [handed.entry for handed in self._handed if not handed.stands]

    def note_handed(self, branch: Branch, entry: HistoryEntry, error: BaseException | None) -> None:
        handed = _Handed(entry, error)
        self._handed.append(handed)
        self._held[branch].append(handed)
        if error:
            self._by_error[id(error)] = handed

    def note_call(self, branch: Branch) -> None:
        for handed in self._received_by(branch):
            handed.stands = True
        if branch in self._held:
            self._held[branch] = [handed for handed in self._held[branch] if not handed.stands]

    def note_start(self, branch: Branch) -> None:
        if branch.parent and (received := self._received_by(branch.parent)):
            self._held[branch] = received

    def note_end(self, branch: Branch) -> None:
        held = self._held.pop(branch, [])
        if branch.parent and held:
            known = set(self._held[branch.parent])
            for handed in held:
                if not handed.stands and handed not in known:
                    handed.held_in = getattr(branch, "task", None)
                    self._held[branch.parent].append(handed)

    def raised_again(self, error: BaseException) -> HistoryEntry | None:
        """The standing failure behind `error`, if a retry could only end the same way."""
        behind = [
            self._by_error.get(id(cause)) or self._by_error.get(id(cause.__cause__))
            for cause in (error, *leaves_of(error))
        ]
        failures = [handed for handed in behind if handed]
        return failures[0].entry if failures and all(f.stands for f in failures) else None

    def _received_by(self, branch: Branch) -> list[_Handed]:
        """Only while that branch runs. It may have got a failure by awaiting any other."""
        received = [handed for handed in self._held.get(branch, ()) if handed.is_received]
        caught = self._by_error.get(id(sys.exception()))
        return [*received, caught] if caught else received
