"""The message queue on Cloudflare Queues."""

import math
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
    Sized,
)
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import MISSING

from fedify_netlify.backends.cloudflare.client import CloudflareClient, check_id, resolve_id
from fedify_netlify.backends.cloudflare.dead_letters import DeadLetters
from fedify_netlify.backends.cloudflare.keys import utf8_size
from fedify_netlify.backends.cloudflare.kv import WorkersKvStore
from fedify_netlify.backends.cloudflare.locks import OrderingLocks
from fedify_netlify.backends.cloudflare.wrapper import Unwrapped, decode_pulled, read_wrapper
from fedify_netlify.concurrency.blocking import AnyStore, Facade, unwrap
from fedify_netlify.core.batches import in_batches, takes_batches
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.jsontext import RawJson
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.queue import (
    Message,
    MessageCheck,
    MessageQueue,
    check_ordering_key,
    checked_delay,
)
from fedify_netlify.core.queue_driver import QueueDriver
from fedify_netlify.core.runtime import Setting
from fedify_netlify.errors import (
    ConfigError,
    OutcomeUnknownError,
    PayloadTooLargeError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.generated.clients.cloudflare_queues import QueuesApi
from fedify_netlify.generated.models.cloudflare import QueueBatch, QueuePush
from fedify_netlify.generated.models.cloudflare_formats import CloudflareDeadLetter
from fedify_netlify.text.secrets import guarded

MAX_BATCH_MESSAGES = 100
MAX_BATCH_BYTES = 240_000
MESSAGE_OVERHEAD_BYTES = 128
LONGEST_DELAY = timedelta(hours=24)


async def _nothing_to_release() -> None:
    pass


@dataclass(frozen=True)
class ProcessMessageResult:
    """If `should_process`, run `message` and then await `release()`. Otherwise retry it later."""

    should_process: bool
    message: Any = field(default=None, repr=False)
    release: Callable[[], Awaitable[None]] = field(default=_nothing_to_release, repr=False)


class WorkersQueueSendError(ServiceError):
    """`enqueue_many` failed after some of its batches were accepted.

    `acknowledged` and `unknown` hold positions in the input: the messages that were enqueued, and
    those that may have been. The rest were not.
    """

    def __init__(
        self, message: str, *, acknowledged: Sequence[int] = (), unknown: Sequence[int] = ()
    ) -> None:
        super().__init__(message)
        self.acknowledged = acknowledged
        self.unknown = unknown


class BatchOutcomeUnknownError(OutcomeUnknownError):
    """The first batch went unanswered. `unknown` holds its positions in the input."""

    def __init__(self, message: str, unknown: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.acknowledged = ()
        self.unknown = unknown


class WorkersMessageQueue(MessageQueue):
    """Sends messages in the wrapper that @fedify/cfworkers uses.

    `ordering_kv` holds the best-effort locks of ordering keys. `dead_letter_kv` holds the
    messages that the pull consumer gives up.
    """

    # Cloudflare's 128,000 bytes include about 100 of its own.
    max_message_bytes = 128_000 - MESSAGE_OVERHEAD_BYTES

    def __init__(
        self,
        queue_id: Setting,
        *,
        client: CloudflareClient | None = None,
        ordering_kv: WorkersKvStore | Facade[KvStore] | None = None,
        ordering_key_prefix: str = "__fedify_ordering_",
        ordering_lock_ttl: Duration = timedelta(seconds=60),
        dead_letter_kv: AnyStore | None = None,
        check_message: MessageCheck | None = None,
    ) -> None:
        super().__init__(check_message=check_message)
        check_id(queue_id, "queue_id")
        ordering_kv, dead_letter_kv = unwrap(ordering_kv), unwrap(dead_letter_kv)
        if ordering_kv is not None and not isinstance(ordering_kv, WorkersKvStore):
            raise TypeError("ordering_kv must be a WorkersKvStore: Workers share its locks.")
        if dead_letter_kv is not None and not isinstance(dead_letter_kv, KvStore):
            raise TypeError("dead_letter_kv must be a store.")
        if not isinstance(ordering_key_prefix, str):
            raise TypeError("ordering_key_prefix must be a string.")
        ttl = as_timedelta(ordering_lock_ttl, "ordering_lock_ttl")
        self.client = client or CloudflareClient()
        self.ordering_kv = ordering_kv
        self.locks = OrderingLocks(ordering_kv, ordering_key_prefix, ttl) if ordering_kv else None
        self.dead_letter_kv = dead_letter_kv
        self._queue_id = queue_id
        self.driver = _Driver(self)

    def __repr__(self) -> str:
        return "<WorkersMessageQueue>"

    @property
    def queue_id(self) -> str:
        return resolve_id(self._queue_id, "queue_id")

    @takes_batches("messages", in_parts=True)
    async def enqueue_many(
        self,
        messages: Iterable[Message],
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
    ) -> None:
        """Sends batches one after another, not atomically. `delay` is rounded up to seconds.

        A list is checked whole before anything is sent. An iterator is checked and sent a batch at
        a time, and is not read past a failure.
        """
        if isinstance(messages, (Mapping, BaseModel, str, bytes)):
            raise TypeError("enqueue_many takes a list or iterator of messages. Use enqueue.")
        wait = self._checked_wait(delay, ordering_key)
        batches: Iterable[list[str]] = in_batches(
            (
                self._body_text(Unwrapped(RawJson(self._message_text(message)), ordering_key))
                for message in messages
            ),
            lambda text: utf8_size(text) + MESSAGE_OVERHEAD_BYTES,
            most_items=MAX_BATCH_MESSAGES,
            most_size=MAX_BATCH_BYTES,
        )
        if isinstance(messages, Sized):
            batches = list(batches)
        sent = 0
        try:
            for batch in batches:
                await self._push_after(sent, batch, wait)
                sent += len(batch)
        except Exception as error:
            if sent and not isinstance(error, WorkersQueueSendError):
                error.add_note(f"The first {sent} messages were enqueued, and no others.")
            raise

    def _checked_wait(self, delay: Duration | None, ordering_key: str | None) -> timedelta:
        if (wait := checked_delay(delay)) > LONGEST_DELAY:
            raise ValueError("Cloudflare Queues can delay a message by 24 hours at most.")
        if ordering_key is not None:
            check_ordering_key(ordering_key)
            self._check_key_fits(ordering_key)
        return wait

    def _check_key_fits(self, ordering_key: str) -> None:
        if self.locks:
            self.locks.name(ordering_key)

    async def process_message(self, body: Any) -> ProcessMessageResult:
        """Unwraps a received body, and takes the lock of its ordering key if there is one."""
        if isinstance(body, (str, bytes)):
            raise TypeError("process_message takes a parsed body. Pass it through json.loads.")
        unwrapped = read_wrapper(body)
        message, key, locks = unwrapped.message, unwrapped.ordering_key, self.locks
        if isinstance(message, Mapping):
            message = guarded(message)
        if key is None or locks is None:
            return ProcessMessageResult(True, message)
        if not await locks.acquire(key):
            return ProcessMessageResult(False)
        held = True

        async def release() -> None:
            # A lock has no owner, so a second release would remove the next holder's.
            nonlocal held
            if held:
                held = False
                await locks.release(key)

        return ProcessMessageResult(True, message, release)

    def listen(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "WorkersMessageQueue cannot listen. Give the queue a `consumer` in the YAML and run "
            "`fedify-netlify worker`, which pulls over HTTP; or consume it in a Worker's queue() "
            "handler, passing each body through processMessage()."
        )

    async def list_dead_letters(self) -> AsyncIterator[CloudflareDeadLetter]:
        async for letter in self.dead_letters():
            yield letter

    async def get_dead_letter(self, message_id: str) -> CloudflareDeadLetter | None:
        return await self.dead_letters().get(message_id)

    async def resend_dead_letter(self, message_id: str) -> bool:
        """Enqueues it with all its attempts, then deletes it. False if there is no such letter."""
        if (letter := await self.get_dead_letter(message_id)) is None:
            return False
        try:
            body = read_wrapper(
                decode_pulled(letter.raw_body) if letter.body is MISSING else letter.body
            )
        except ValueError as error:
            raise StoredFormatError(
                f"The dead letter {message_id} cannot be sent again ({error}). Delete it."
            ) from None
        await self.send_body(Unwrapped(body.message, body.ordering_key), timedelta(0))
        await self.dead_letters().delete(message_id)
        return True

    async def delete_dead_letter(self, message_id: str) -> bool:
        """False if there is no such letter."""
        if await self.get_dead_letter(message_id) is None:
            return False
        await self.dead_letters().delete(message_id)
        return True

    async def aclose(self) -> None:
        await self.client.aclose()

    def dead_letters(self) -> DeadLetters:
        if self.dead_letter_kv is None:
            raise ConfigError(
                "This Cloudflare queue keeps no dead letters of its own: they go to its "
                "dead-letter queue at Cloudflare. Set `dead_letters: {store: NAME}` to keep them."
            )
        return DeadLetters(self.dead_letter_kv, self.queue_id)

    async def send_body(self, body: Unwrapped, delay: timedelta) -> None:
        """Sends a message that was received, so it is not checked again."""
        await self._push([self._body_text(body)], delay)

    def _body_text(self, body: Unwrapped) -> str:
        text = body.text()
        if (size := utf8_size(text)) > self.max_message_bytes:
            raise PayloadTooLargeError(
                f"The message takes {size:,} bytes with its wrapper, and Cloudflare Queues allows "
                f"{self.max_message_bytes:,}. Keep the data in a store, and send its key."
            )
        return text

    async def _push_after(self, sent: int, batch: list[str], delay: timedelta) -> None:
        try:
            await self._push(batch, delay)
        except (ServiceError, OutcomeUnknownError) as error:
            unknown = len(batch) if isinstance(error, OutcomeUnknownError) else 0
            if not sent:
                if unknown:
                    raise BatchOutcomeUnknownError(str(error), range(unknown)) from None
                raise
            rest = f"the next {unknown} may have been" if unknown else "no others"
            raise WorkersQueueSendError(
                f"The first {sent} messages were enqueued, and {rest}. {error}",
                acknowledged=range(sent),
                unknown=range(sent, sent + unknown),
            ) from error

    async def _push(self, texts: list[str], delay: timedelta) -> None:
        seconds = delay_seconds(delay)
        messages = [
            QueuePush.model_construct(
                body=RawJson(text), content_type="json", delay_seconds=seconds
            )
            for text in texts
        ]
        await QueuesApi(self.client.send_once).push_messages(
            account_id=self.client.account_id,
            queue_id=self.queue_id,
            body=QueueBatch.model_construct(messages=messages),
        )


def delay_seconds(delay: timedelta) -> int:
    """Never early, except past the longest delay that Cloudflare has."""
    return math.ceil(min(delay, LONGEST_DELAY).total_seconds())


class _Driver(QueueDriver):
    longest_delay = LONGEST_DELAY

    def __init__(self, queue: WorkersMessageQueue) -> None:
        super().__init__(queue.enqueue_many, queue._message_text)
        self._queue = queue

    @property
    def name(self) -> str:
        return self._queue.queue_id

    def check(self, message: Message, delay: Duration | None, ordering_key: str | None) -> None:
        self._queue._checked_wait(delay, ordering_key)
        self._queue._body_text(Unwrapped(RawJson(self._text_of(message)), ordering_key))

    def takes_ordering_key(self, ordering_key: str) -> bool:
        try:
            self._queue._check_key_fits(ordering_key)
        except ValueError:
            return False
        return True
