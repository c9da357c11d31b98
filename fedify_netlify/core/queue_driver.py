"""What tasks, jobs and deliveries need of a queue, beyond what its users do."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from fedify_netlify.core.durations import Duration
from fedify_netlify.core.events import Position, WorkloadEvent

Message = Mapping[str, Any] | BaseModel


class Appender(Protocol):
    """For a consumer that runs some of a key's messages itself, and enqueues the rest."""

    async def backlogs(self, keys: Collection[str]) -> dict[str, int]:
        """How many messages are unfinished, whoever enqueued them, for each key that has any."""

    async def append(
        self,
        key: str,
        messages: Sequence[Mapping[str, Any]],
        *,
        owner: str,
        delay: timedelta | None = None,
    ) -> None:
        """Enqueues so that a failure or a kill leaves no gap once anyone appends to the key again.

        Appends of one `owner` to one key never run at once.
        """


class OwedMessage(NamedTuple):
    """As the note of its event has it."""

    message: Mapping[str, Any]
    due_at: int
    position: Position | None


class QueueDriver:
    """As it stands, for a queue with no sequences and no sweep. A back end extends it."""

    long_tasks: frozenset[str] = frozenset()
    """The tasks that outlast an ordinary invocation, and run in a background function."""
    charges_for_events = False
    """Each event is an invocation, so a consumer had better do small work than enqueue it."""
    longest_delay = timedelta(days=360)

    def __init__(
        self, enqueue_many: Callable[..., Awaitable[None]], text_of: Callable[[Message], str]
    ) -> None:
        self._enqueue_many = enqueue_many
        self._text_of = text_of

    @property
    def name(self) -> str:
        """The same in every process that uses this queue."""
        return "queue"

    @property
    def has_appender(self) -> bool:
        """Tells without loading it."""
        return False

    @property
    def appender(self) -> Appender | None:
        """None if the queue cannot tell what waits under an ordering key."""
        return None

    @property
    def is_swept(self) -> bool:
        """Whether what is sent from here is sent again if it is lost."""
        return False

    def is_noted(self, message: Mapping[str, Any]) -> bool:
        """Whether this message would get a note."""
        return False

    def check(self, message: Message, delay: Duration | None, ordering_key: str | None) -> None:
        """Raises what `enqueue` would before its first request."""
        self._text_of(message)

    def takes_ordering_key(self, ordering_key: str) -> bool:
        return True

    async def enqueue(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        delay: Duration | None,
        ordering_key: str | None,
        priority: int | None,
        as_new_jobs: bool = False,
    ) -> Sequence[int]:
        """Returns the messages' sequences, if they have any. `owed_job` finds new jobs."""
        if priority is not None:
            raise TypeError("This queue has no priorities. Leave priority out.")
        await self._enqueue_many(messages, delay=delay, ordering_key=ordering_key)
        return ()

    async def owe(
        self, message: Mapping[str, Any], position: Position | None, delay: timedelta | None = None
    ) -> Callable[[], Awaitable[None]]:
        """Notes one more event for a message that has begun, and gives the call that sends it."""
        return partial(self._enqueue_many, [message], delay=delay)

    async def adopt(self, event: WorkloadEvent) -> None:
        """Notes an event that has arrived, so that it is sent again if it is lost."""

    async def release(self, position: Position) -> None:
        """Lets an ordering key go on without this sequence."""

    async def owed_job(self, job_id: str) -> OwedMessage | None:
        """For a job that has no record yet."""
        return None

    async def owed_jobs(self) -> tuple[list[str], list[str]]:
        """The ids that have a note of their own, and the groups that share one. Reads no note."""
        return [], []

    async def owed_group(self, group: str) -> list[OwedMessage]:
        return []
