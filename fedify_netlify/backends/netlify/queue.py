"""The message queue on Async Workloads."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import NoReturn

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.driver import NetlifyDriver
from fedify_netlify.backends.netlify.stand_in import Sender, as_client
from fedify_netlify.backends.netlify.workloads import (
    AsyncWorkloadsClient,
    check_event_name,
    check_priority,
)
from fedify_netlify.concurrency.blocking import AnyStore, Facade, unwrap
from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.queue import Message, MessageCheck, MessageQueue


class NetlifyMessageQueue(MessageQueue):
    """Sends each message as an event, in the envelope that @fedify/netlify uses.

    `contexts` names the deploy contexts in which the queue works; by default, all. In a test,
    `client` may be a stand-in that has only `send`. With `ordering_gap_timeout`, a sequence that
    has not arrived that long after it was due is released: give it to producers and consumers.
    """

    driver: NetlifyDriver

    def __init__(
        self,
        client: AsyncWorkloadsClient | Facade[AsyncWorkloadsClient] | Sender,
        *,
        event_name: str = "fedify:queue",
        ordering_kv: AnyStore | None = None,
        ordering_retry_delay: Duration = timedelta(seconds=5),
        ordering_gap_timeout: Duration | None = None,
        priority: int | None = None,
        batch_size: int = 1,
        background: bool = False,
        contexts: Collection[str] | None = None,
        check_message: MessageCheck | None = None,
    ) -> None:
        super().__init__(check_message=check_message)
        check_event_name(event_name)
        check_priority(priority)
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError("batch_size is an integer from 1.")
        if isinstance(contexts, str):
            raise TypeError("contexts is a list of names, such as ['production'].")
        self.ordering_retry_delay = as_timedelta(ordering_retry_delay, "ordering_retry_delay")
        if self.ordering_retry_delay < timedelta(milliseconds=1):
            raise ValueError("ordering_retry_delay must be positive.")
        self.ordering_gap_timeout = None
        if ordering_gap_timeout is not None:
            self.ordering_gap_timeout = as_timedelta(ordering_gap_timeout, "ordering_gap_timeout")
            if self.ordering_gap_timeout < timedelta(milliseconds=1):
                raise ValueError("ordering_gap_timeout must be positive, or None for no timeout.")
        self.client = as_client(unwrap(client))
        self.event_name = event_name
        self.ordering_kv: KvStore | None = unwrap(ordering_kv)
        self.background = background
        self.contexts = None if contexts is None else tuple(contexts)
        self.max_message_bytes = (
            limits.MAX_BACKGROUND_EVENT_BYTES if background else limits.MAX_EVENT_BYTES
        )
        batch_size = batch_size if self.client is unwrap(client) else 1
        self.driver = NetlifyDriver(self, self._message_text, priority, batch_size)

    def __repr__(self) -> str:
        return f"<NetlifyMessageQueue {self.event_name!r}>"

    async def enqueue(
        self,
        message: Message,
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
        priority: int | None = None,
    ) -> None:
        """Returns once the router has acknowledged the message."""
        await self.enqueue_many(
            [message], delay=delay, ordering_key=ordering_key, priority=priority
        )

    @takes_batches("messages", in_parts=True)
    async def enqueue_many(
        self,
        messages: Iterable[Message],
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
        priority: int | None = None,
    ) -> None:
        """Sends concurrently, not atomically. An ordering key keeps the order of `messages`.

        A list is checked whole before anything is sent. An iterator is checked and sent a part at
        a time, and is not read past a failure.
        """
        await self.driver.enqueue(
            messages, delay=delay, ordering_key=ordering_key, priority=priority
        )

    async def skip_ordering_sequence(self, ordering_key: str, sequence: int) -> None:
        """Lets a key go on without one message, and wakes its successor.

        If that message arrives after all, a Python consumer makes it a dead letter.
        """
        if not isinstance(sequence, int) or isinstance(sequence, bool):
            raise TypeError("sequence is an integer.")
        if not 1 <= sequence <= MAX_SAFE_INTEGER:
            raise ValueError(f"Sequences start at 1 and are safe integers: {sequence} is not one.")
        await self.driver.skip(ordering_key, sequence)

    def listen(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "NetlifyMessageQueue cannot listen: Netlify calls a function with each event. Give "
            "the queue a `consumer` in the YAML and run `fedify-netlify export`, or use "
            "create_netlify_queue_handler()."
        )

    async def aclose(self) -> None:
        """Waits for what cancelled calls have reserved to be sent, then closes connections."""
        await self.driver.aclose()
