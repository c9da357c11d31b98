"""The queue contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, NoReturn, Protocol, Self, runtime_checkable

from pydantic import BaseModel, ValidationError

from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.lanes import Lanes
from fedify_netlify.core.wire import explain
from fedify_netlify.generated.models.envelope import OpaqueMessage

Message = Mapping[str, Any] | BaseModel
# Raises ValueError for a message that must not be enqueued.
MessageCheck = Callable[[Mapping[str, Any]], None]


@runtime_checkable
class PartlySent(Protocol):
    """An error of `enqueue_many` with positions in its input. The others were not sent."""

    acknowledged: Sequence[int]
    unknown: Sequence[int]


class MessageQueue(ABC):
    """Takes messages, for a consumer to run at least once."""

    native_retrial = True
    """The back end retries failures, so a federation must not."""

    native_deduplication = False
    """The back end runs equal messages twice, so a deduplication key needs a store."""

    atomic_enqueue_many = False
    """Part of a batch can be sent while the rest fails."""

    max_message_bytes: int
    """The largest event, as JSON, with its envelope."""

    # Each event is an invocation, so a consumer had better do small work than enqueue it.
    _charges_for_events = False
    _longest_delay = timedelta(days=360)

    def __init__(self, *, check_message: MessageCheck | None = None) -> None:
        self._check_message = check_message

    async def enqueue(
        self, message: Message, *, delay: Duration | None = None, ordering_key: str | None = None
    ) -> None:
        """Returns once the back end has accepted the message."""
        await self.enqueue_many([message], delay=delay, ordering_key=ordering_key)

    @abstractmethod
    async def enqueue_many(
        self,
        messages: Iterable[Message],
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
    ) -> None: ...

    @abstractmethod
    def listen(self, *args: object, **kwargs: object) -> NoReturn:
        """Always raises TypeError, saying how this queue is consumed."""

    @abstractmethod
    async def aclose(self) -> None:
        """Closes connections. The queue opens new ones if it is used again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @property
    def _lanes(self) -> Lanes | None:
        """None if the queue cannot tell what waits under an ordering key."""
        return None

    def _takes_ordering_key(self, ordering_key: str) -> bool:
        try:
            self._check_key_fits(ordering_key)
        except ValueError:
            return False
        return True

    def _check_enqueue(
        self, message: Message, delay: Duration | None, ordering_key: str | None
    ) -> None:
        """Raises what `enqueue` would before its first request."""
        self._message_text(message)

    def _check_key_fits(self, ordering_key: str) -> None:  # noqa: B027 - most keys have no limit
        """Raises ValueError if the queue's store cannot hold the key."""

    # What jobs need. Only a queue that numbers the messages of a key has turns.

    @property
    def _identity(self) -> str:
        """The same in every process that uses this queue."""
        return "queue"

    async def _enqueue_numbered(
        self,
        messages: Sequence[Message],
        *,
        delay: Duration | None,
        ordering_key: str | None,
        priority: int | None,
    ) -> Sequence[int]:
        """Returns the messages' sequences, if they have any."""
        if priority is not None:
            raise TypeError("This queue has no priorities. Leave priority out.")
        await self.enqueue_many(messages, delay=delay, ordering_key=ordering_key)
        return ()

    def _position_of(self, event_data: object) -> tuple[str, int] | None:
        return None

    async def _turn_of(self, ordering_key: str, sequence: int) -> Literal["due", "busy", "over"]:
        return "due"

    async def _give_up_turn(self, ordering_key: str, sequence: int) -> None:
        return None

    def _message_text(self, message: Message) -> str:
        """Checks a message as its consumer will, and writes it as JSON."""
        if not isinstance(message, (Mapping, BaseModel)):
            raise TypeError(f"A message is a mapping or a model, not {type(message).__name__}.")
        text = stringify(message)
        members = message if isinstance(message, Mapping) else parse(text)
        try:
            OpaqueMessage.from_wire({"type": members.get("type")})
        except ValidationError as error:
            raise ValueError(f"This is not a Fedify message: {explain(error)}.") from None
        if self._check_message:
            self._check_message(members)
        return text


def checked_delay(delay: Duration | None) -> timedelta:
    duration = timedelta(0) if delay is None else as_timedelta(delay, "delay")
    if duration < timedelta(0):
        raise ValueError("delay must not be negative.")
    return duration


def check_ordering_key(ordering_key: object) -> None:
    if not isinstance(ordering_key, str):
        raise TypeError(f"ordering_key must be a string, not {type(ordering_key).__name__}.")
    if not ordering_key:
        raise ValueError("ordering_key must not be empty.")


def check_options(delay: Duration | None, ordering_key: str | None) -> None:
    checked_delay(delay)
    if ordering_key is not None:
        check_ordering_key(ordering_key)
