"""What a back end does for an operator: the `Admin` class of its part "admin"."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Protocol

from fedify_netlify.backend_api.accounting import BulkOutcome
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.queue_reports import DeadLetter, QueuedEvent
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvKey
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.generated.models.queue_reports import Status, WaitingKey

MAX_SKIPPED_AT_ONCE = 100_000

GONE = "it is no longer a dead letter"
SENT = "it was sent as a new event, but its dead letter may remain: delete that, do not retry it"
MAYBE_SENT = "it may have been sent, and its dead letter remains"

Action = Literal["retry", "delete"]


@dataclass(frozen=True)
class Candidate:
    """A dead letter as a listing gives it. Reading the rest takes a request."""

    id: str
    died_at: float
    read: Callable[[], Awaitable[DeadLetter | None]]


@dataclass(frozen=True)
class Disposal:
    """What to do with dead letters, and where to note the fate of each."""

    action: Action
    out_of_order: bool
    wait: timedelta
    outcome: BulkOutcome[DeadLetter]


class OrderingAdmin(Protocol):
    """For one queue whose keys have sequences. The checks raise, and make no request."""

    def check_context(self) -> None: ...

    def check_key(self, key: str) -> None: ...

    def state_prefix(self) -> KvKey: ...

    async def keys_in_events(self) -> set[str]:
        """The keys that a stored event or a dead letter names."""

    async def waiting(
        self, key: str | None, progress: OnProgress | None
    ) -> Sequence[WaitingKey]: ...

    async def skippable(self, key: str, sequences: range, *, force: bool) -> list[int]:
        """What `skip` would release now, or its refusal."""

    async def skip(self, key: str, sequences: range, *, force: bool) -> list[int]: ...

    async def repair(
        self, plan: Sequence[WaitingKey], outcome: BulkOutcome[WaitingKey]
    ) -> None: ...


@dataclass
class QueueAdmin(ABC):
    """For the queues `names`, all of one back end. It needs closing only after an async call."""

    site: SiteView
    names: Sequence[str]
    progress: OnProgress | None = None

    @abstractmethod
    async def status(self, *, all_keys: bool) -> Status:
        """`problems` are those of the back end as a whole, and `backlog_limit` is 0 without one."""

    @abstractmethod
    async def dead_letters(self, *, required: bool) -> list[Candidate]:
        """With `required`, a queue that keeps none is an error."""

    @abstractmethod
    def dispose(self, letters: Sequence[DeadLetter], disposal: Disposal) -> AsyncIterator[None]:
        """Yields after each step, so that progress can be shown."""

    @abstractmethod
    async def diagnose(self, seconds: float) -> list[DoctorCheck]:
        """The checks of `doctor`. `seconds` limits each wait for an answer."""

    async def events(
        self, state: str | None, name: str | None, part: slice
    ) -> tuple[list[QueuedEvent], int]:
        """`part` of those in a state, or "due", soonest first, and how many there are in all.

        `name` asks for the events of an undeclared name in place of the queues' own.
        """
        return [], 0

    def retry_refusal(self, letter: DeadLetter, *, out_of_order: bool) -> str | None:
        return None

    def check_context(self, queue: str) -> None:
        """Raises if the queue does not run in this deploy context."""
        return

    def ordering(self, queue: str) -> OrderingAdmin | None:
        return None

    async def aclose(self) -> None:
        return None
