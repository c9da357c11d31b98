"""The message queue on Async Workloads."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import timedelta
from typing import Literal, NoReturn

from pydantic import BaseModel

from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER
from fedify_netlify.core.kv import CasKvStore, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import Commitments
from fedify_netlify.core.messages import envelope_text
from fedify_netlify.core.queue import Message, MessageCheck, MessageQueue, check_ordering_key
from fedify_netlify.durable.waiting import Notes, owed_event
from fedify_netlify.errors import (
    DeployContextError,
    FedifyNetlifyError,
    NetlifyMessageQueueSendError,
    ServiceError,
)
from fedify_netlify.generated.models.ordering_record import ParkedMessage
from fedify_netlify.netlify import limits
from fedify_netlify.netlify.envelopes import position_of
from fedify_netlify.netlify.lanes import NetlifyLanes, Send
from fedify_netlify.netlify.sending import Shipment
from fedify_netlify.netlify.stand_in import Sender, as_client
from fedify_netlify.netlify.workloads import (
    AsyncWorkloadsClient,
    Dispatch,
    check_event_name,
    check_event_size,
    check_priority,
)
from fedify_netlify.ordering.gaps import note_due
from fedify_netlify.ordering.handover import wake
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.producer import Reservations, release
from fedify_netlify.ordering.record import Turn
from fedify_netlify.ordering.sharing import Sharing

logger = get_logger()

# An iterator is taken in parts of this size, so that memory stays bounded.
_PART_MESSAGES = 1000
_PART_CHARACTERS = 12_000_000


class NetlifyMessageQueue(MessageQueue):
    """Sends each message as an event, in the envelope that @fedify/netlify uses.

    `contexts` names the deploy contexts in which the queue works; by default, all. In a test,
    `client` may be a stand-in that has only `send`. With `ordering_gap_timeout`, a sequence that
    has not arrived that long after it was due is released: give it to producers and consumers.
    """

    _charges_for_events = True

    def __init__(
        self,
        client: AsyncWorkloadsClient | Sender,
        *,
        event_name: str = "fedify:queue",
        ordering_kv: KvStore | None = None,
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
        self.client = as_client(client)
        self.event_name = event_name
        self.ordering_kv = ordering_kv
        self.background = background
        self.contexts = None if contexts is None else tuple(contexts)
        self.max_message_bytes = (
            limits.MAX_BACKGROUND_EVENT_BYTES if background else limits.MAX_EVENT_BYTES
        )
        self._notes: Notes | None = None
        self._priority = priority
        self._batch_size = batch_size if self.client is client else 1
        self._reservations = Reservations()
        self._sharing = Sharing()
        # Reserved sequences that a cancelled caller left unsent would be a gap.
        self._shipping = Commitments("An ordered enqueue")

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
        await self._enqueue_numbered(
            messages, delay=delay, ordering_key=ordering_key, priority=priority
        )

    async def _enqueue_numbered(
        self,
        messages: Iterable[Message],
        *,
        delay: Duration | None,
        ordering_key: str | None,
        priority: int | None,
    ) -> list[int]:
        if isinstance(messages, (Mapping, BaseModel, str, bytes)):
            raise TypeError("enqueue_many takes a list or iterator of messages. Use enqueue.")
        ledger = None if ordering_key is None else self.ledger(ordering_key)
        self._check_context()
        parts: Iterable[list[str]] = self._checked_parts(messages, ordering_key)
        total = len(messages) if isinstance(messages, Sized) else None
        if total is not None:
            parts = list(parts)
        sent = 0
        sequences: list[int] = []
        try:
            for dispatch, texts in self._dispatched(parts, delay, priority):
                unsent = 0 if total is None else total - sent - len(texts)
                shipment = Shipment(texts, sent, ordering_key)
                shipping = self._ship(shipment, dispatch, ledger, unsent)
                await (self._shipping.keep(shipping) if ledger else shipping)
                sent += len(texts)
                sequences += shipment.sequences if total else ()
        except Exception as error:
            if sent and not isinstance(error, NetlifyMessageQueueSendError):
                error.add_note(f"The first {sent} messages were enqueued, and no others.")
            raise
        return sequences

    async def skip_ordering_sequence(self, ordering_key: str, sequence: int) -> None:
        """Lets a key go on without one message, and wakes its successor.

        If that message arrives after all, a Python consumer makes it a dead letter.
        """
        if not isinstance(sequence, int) or isinstance(sequence, bool):
            raise TypeError("sequence is an integer.")
        if not 1 <= sequence <= MAX_SAFE_INTEGER:
            raise ValueError(f"Sequences start at 1 and are safe integers: {sequence} is not one.")
        ledger = self.ledger(ordering_key)
        await release(ledger, [sequence])
        await wake(ledger, self.resend, self.client.runtime.now_ms())

    def listen(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "NetlifyMessageQueue cannot listen: Netlify calls a function with each event. Give "
            "the queue a `consumer` in the YAML and run `fedify-netlify export`, or use "
            "create_netlify_queue_handler()."
        )

    async def aclose(self) -> None:
        """Waits for what cancelled calls have reserved to be sent, then closes connections."""
        await self._shipping.finish()
        await self.client.aclose()
        if self._notes:
            await self._notes.kv.aclose()

    def ledger(self, ordering_key: str) -> Ledger:
        check_ordering_key(ordering_key)
        if not isinstance(self.ordering_kv, CasKvStore):
            raise TypeError(
                "An ordering key needs a store with compare-and-set (cas). Pass one as "
                "ordering_kv, or set `ordering: {store: NAME}` for the queue in the YAML."
            )
        return Ledger(self.ordering_kv, self.event_name, ordering_key, self._sharing)

    def context_refusal(self, context: str | None) -> str | None:
        """Why the queue does not work in a deploy context. Outside Netlify there is none."""
        if not context or self.contexts is None or context in self.contexts:
            return None
        return (
            f"the queue {self.event_name!r} runs only in {', '.join(self.contexts)}, and this is "
            f"{context} (see `contexts` in the YAML)"
        )

    async def resend(self, message: ParkedMessage, *, is_owed: bool = False) -> None:
        """Sends a parked message as a new event, no deeper in its chain than it was.

        `is_owed` is for an event that nothing else would make up for.
        """
        dispatch = self.client.prepare(
            self.event_name,
            priority=self._priority,
            event_chain=message.event_chain or [self.event_name],
        )
        event = dispatch.event(message.event_data)
        if is_owed and (notes := self._notes_here):
            await notes.owe([owed_event(event.event_id, event.data)], notes.runtime.now_ms())
        _, reason = await self.client.deliver([event])
        if reason:
            raise ServiceError(reason)

    @property
    def _notes_here(self) -> Notes | None:
        return self._notes_during(current_event.get())

    def _notes_during(self, event: WorkloadEvent | None) -> Notes | None:
        """A preview shares production's stores, whose sweep must not run a preview's work."""
        context = (event and event.deploy_context) or self.client.runtime.environ.get("CONTEXT")
        return self._notes if context in (None, "", "production", "dev") else None

    @property
    def _lanes(self) -> NetlifyLanes | None:
        if not isinstance(self.ordering_kv, CasKvStore):
            return None
        kv, skip = self.ordering_kv.strong(), self.skip_ordering_sequence
        return NetlifyLanes(kv, self.client.runtime, self.ledger, self._prepare_append, skip)

    def _check_context(self) -> None:
        if refusal := self.context_refusal(self.client.runtime.environ.get("CONTEXT")):
            raise DeployContextError(f"Nothing was sent: {refusal}.")

    def _check_enqueue(
        self, message: Message, delay: Duration | None, ordering_key: str | None
    ) -> None:
        if ordering_key is not None:
            self.ledger(ordering_key)
        self._check_context()
        list(self._checked_parts([message], ordering_key))
        self.client.prepare(self.event_name, delay=delay)

    def _check_key_fits(self, ordering_key: str) -> None:
        if isinstance(self.ordering_kv, CasKvStore):
            self.ledger(ordering_key)

    def _prepare_append(
        self, messages: Iterable[Message], ordering_key: str, delay: timedelta | None
    ) -> Send:
        texts = [text for part in self._checked_parts(messages, ordering_key) for text in part]
        dispatch = self.client.prepare(self.event_name, delay=delay, priority=self._priority)

        async def send_reserved(sequences: Sequence[int]) -> None:
            ledger, due_at = self.ledger(ordering_key), dispatch.delay_until
            if due_at and (failure := await self._note_due(ledger, sequences, due_at)):
                raise failure
            shipment = Shipment(texts, 0, ordering_key, sequences)
            await shipment.send(self.client, dispatch, self._batch_size, self._notes_here)
            if shipment.reason:
                raise ServiceError(f"A message was not acknowledged: {shipment.reason}.")

        return send_reserved

    @property
    def _identity(self) -> str:
        return self.event_name.lower()

    def _position_of(self, event_data: object) -> tuple[str, int] | None:
        return position_of(event_data)

    async def _turn_of(self, ordering_key: str, sequence: int) -> Literal["due", "busy", "over"]:
        turn = (await self.ledger(ordering_key).read()).turn(sequence)
        return "due" if turn is Turn.DUE else "busy" if turn is Turn.RUNNING else "over"

    async def _give_up_turn(self, ordering_key: str, sequence: int) -> None:
        # A key whose state was removed has no such sequence, and so nothing to free.
        with suppress(ValueError):
            await self.skip_ordering_sequence(ordering_key, sequence)

    def _dispatched(
        self, parts: Iterable[list[str]], delay: Duration | None, priority: int | None
    ) -> Iterator[tuple[Dispatch, list[str]]]:
        priority = self._priority if priority is None else priority
        for texts in parts:
            yield self.client.prepare(self.event_name, delay=delay, priority=priority), texts

    def _checked_parts(
        self, messages: Iterable[Message], ordering_key: str | None
    ) -> Iterator[list[str]]:
        widest_sequence = None if ordering_key is None else MAX_SAFE_INTEGER
        wrapping = len(envelope_text("", ordering_key, widest_sequence).encode())
        part: list[str] = []
        characters = 0
        for message in messages:
            text = self._message_text(message)
            check_event_size(len(text.encode()) + wrapping, self.max_message_bytes)
            part.append(text)
            characters += len(text)
            if len(part) == _PART_MESSAGES or characters >= _PART_CHARACTERS:
                yield part
                part, characters = [], 0
        if part:
            yield part

    async def _ship(
        self, shipment: Shipment, dispatch: Dispatch, ledger: Ledger | None, unsent: int
    ) -> None:
        if ledger:
            try:
                shipment.sequences = await self._reservations.reserve(ledger, len(shipment.texts))
            except NetlifyMessageQueueSendError as error:
                error.event_name = self.event_name
                raise shipment.account(error, unsent) from error.__cause__
        due_at = dispatch.delay_until
        if (
            ledger
            and due_at
            and (failure := await self._note_due(ledger, shipment.sequences, due_at))
        ):
            # Without its note, a delayed message could be taken for a gap.
            shipment.reason = f"the ordering store did not note when it is due ({failure})"
            shipment.cause = failure
        await shipment.send(self.client, dispatch, self._batch_size, self._notes_here)
        if shipment.reason is None:
            return
        if ledger and not due_at and (unknown := shipment.sequences_of("unknown")):
            # The timeout then runs from now, and not from when a later message begins to wait.
            await self._note_due(ledger, unknown, self.client.runtime.now_ms())
        released = True
        if ledger and (refused := shipment.sequences_of("refused")):
            try:
                await release(ledger, refused)
            except FedifyNetlifyError as error:
                logger.error("Could not release sequences of %r: %s", ledger.ordering_key, error)
                released = False
        raise shipment.account(
            shipment.failure(self.event_name, released=released), unsent
        ) from shipment.cause

    async def _note_due(
        self, ledger: Ledger, sequences: Sequence[int], due_at: int
    ) -> FedifyNetlifyError | None:
        if timeout := self.ordering_gap_timeout:
            try:
                await note_due(ledger, sequences, due_at, timeout, self.client.runtime.now_ms())
            except FedifyNetlifyError as error:
                return error
        return None
