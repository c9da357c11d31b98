"""What an operator is told about queues, whatever their back end."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from fedify_netlify.core.messages import subject_of
from fedify_netlify.text.redaction import REDACTED, redacted

DEAD = "dead-lettered"

Cause = Literal[
    "running",
    "retrying",
    "queued",
    "parked",
    "dead-letter",
    "throttled",
    "never-arrived",
    "unreadable",
]


@dataclass(frozen=True)
class DeadLetter:
    """An event that was given up. `data` may hold private keys: show `redacted_data()`."""

    id: str
    queue: str
    died_at: datetime
    attempts: int
    reason: str | None = None
    """Python consumers record one, unless they are killed."""
    ordering_key: str | None = None
    sequence: int | None = None
    released: bool | None = None
    """Whether its key has gone on without it. None if it has no sequence, or that is unknown."""
    function: str | None = None
    data: Any = field(default=None, repr=False, compare=False)
    _copies: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    _message: Any = field(default=None, repr=False, compare=False)

    @property
    def subject(self) -> str:
        """The message's type, with its task's name or its activity's type."""
        return subject_of(self._message) or "malformed"

    def redacted_data(self) -> Any:
        # Text in place of an envelope may hold a key in any encoding.
        if isinstance(self.data, str):
            return REDACTED
        return redacted(self.data, self._message)


@dataclass(frozen=True)
class QueuedEvent:
    """One that waits or runs. `queue` is the event's name if the YAML does not declare it."""

    id: str
    queue: str
    state: str
    due_at: datetime
    attempts: int
    """Those that have failed."""
    ordering_key: str | None = None
    is_sweep: bool = False
    _message: Any = field(default=None, repr=False, compare=False)

    @property
    def subject(self) -> str:
        return "sweep" if self.is_sweep else subject_of(self._message) or "event"
