"""The queue contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NoReturn, Protocol, Self, runtime_checkable

from pydantic import BaseModel, ValidationError

from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.queue_driver import Message as Message
from fedify_netlify.core.queue_driver import QueueDriver
from fedify_netlify.core.wire import explain
from fedify_netlify.generated.models.envelope import OpaqueMessage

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

    def __init__(self, *, check_message: MessageCheck | None = None) -> None:
        self._check_message = check_message
        self.driver: QueueDriver = QueueDriver(self.enqueue_many, self._message_text)

    async def enqueue(
        self, message: Message, *, delay: Duration | None = None, ordering_key: str | None = None
    ) -> None:
        """Returns once the back end has accepted the message."""
        await self.enqueue_many([message], delay=delay, ordering_key=ordering_key)

    @abstractmethod
    @takes_batches("messages", in_parts=True)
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
