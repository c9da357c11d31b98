"""What an operator is told about queues, whatever their back end."""

from collections.abc import Mapping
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
class WaitingKey:
    """An ordering key with unfinished messages. `cause` is the state of the first, `sequence`."""

    queue: str
    key: str
    sequence: int
    cause: Cause
    behind: int = 0
    """Unfinished sequences after it."""
    event_id: str | None = None
    due_at: datetime | None = None
    error: str | None = None
    dead_sequences: tuple[int, ...] = ()
    """Those that are provably dead, and not yet released."""
    stuck: bool = False
    """Whether the key needs an operator."""
    remedy: str | None = field(default=None, compare=False)
    times_out: bool = False
    """Whether `gap_timeout` releases what it waits for, so that it needs no operator."""

    @property
    def repairable(self) -> bool:
        return bool(self.dead_sequences) or self.cause == "parked"


@dataclass(frozen=True)
class ReleasedGap:
    """The sequences from `first` to `last`, which had not arrived when `gap_timeout` ran out."""

    key: str
    first: int
    last: int
    due_at: datetime
    released_at: datetime


@dataclass(frozen=True)
class QueueStatus:
    """One queue's events, and its ordering keys that have messages waiting."""

    name: str
    counts: Mapping[str, int]
    """By state. Of a Cloudflare queue, only the dead letters that it keeps are known."""
    oldest_at: datetime | None = None
    """When the oldest event that is not a dead letter was sent."""
    keys: tuple[WaitingKey, ...] = ()
    unread_keys: int = 0
    """Ordering keys with no stored event or parked message, whose state was not read."""
    ordered_without_store: bool = False
    """Its events have ordering keys, but the YAML names no ordering store that knows them."""
    note: str | None = None
    """Where to find what `counts` cannot tell."""
    released_gaps: tuple[ReleasedGap, ...] = ()
    """Those of the last 7 days, newest first, and 200 at most."""
    throttled: Mapping[str, int] = field(default_factory=dict)
    """How many runs of each task are parked for its rate or concurrency. They have no event."""


@dataclass(frozen=True)
class Status:
    """`problems` has a sentence for each thing that needs an operator."""

    read_at: datetime
    queues: tuple[QueueStatus, ...]
    other_events: Mapping[str, int]
    """How many events there are of each name that the YAML does not declare."""
    backlog: int
    """The most events, of the whole site, that fall due within one minute."""
    backlog_limit: int
    problems: tuple[str, ...]
