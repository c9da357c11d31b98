"""Does the work of a Netlify queue: it numbers, notes and sends its events."""

from __future__ import annotations

from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.backends.netlify.envelopes import position_of
from fedify_netlify.backends.netlify.sending import Shipment
from fedify_netlify.backends.netlify.workloads import (
    AsyncWorkloadsClient,
    Dispatch,
    check_event_size,
)
from fedify_netlify.concurrency.loops import Commitments
from fedify_netlify.core.batches import in_batches
from fedify_netlify.core.durations import Duration, milliseconds
from fedify_netlify.core.events import Position, WorkloadEvent
from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER, RawJson, parse, stringify
from fedify_netlify.core.kv import CasKvStore, KvStore
from fedify_netlify.core.messages import envelope_text
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.queue import check_ordering_key
from fedify_netlify.core.queue_driver import Message, OwedMessage, QueueDriver
from fedify_netlify.core.wire import given
from fedify_netlify.durable.job_ids import event_id_of, group_of, job_id_of
from fedify_netlify.durable.notes import BATCH_MARK, Notes, is_batch
from fedify_netlify.durable.waiting import INTERVAL_MINUTES, Booked, Waiting
from fedify_netlify.errors import (
    DeployContextError,
    NetlifyMessageQueueSendError,
    ServiceError,
)
from fedify_netlify.generated.models.owed import Note, OwedEvent

if TYPE_CHECKING:
    from fedify_netlify.backends.netlify.appending import NetlifyAppender, Send
    from fedify_netlify.backends.netlify.numbering import Numbering
    from fedify_netlify.ordering.ledger import Ledger

# An iterator is taken in parts of this size, so that memory stays bounded.
_PART_MESSAGES = 1000
_PART_CHARACTERS = 12_000_000


class QueueSettings(Protocol):
    """The public members of a NetlifyMessageQueue."""

    client: AsyncWorkloadsClient
    event_name: str
    ordering_kv: KvStore | None
    ordering_gap_timeout: timedelta | None
    max_message_bytes: int

    @property
    def contexts(self) -> Collection[str] | None: ...


class NetlifyDriver(QueueDriver):
    charges_for_events = True

    def __init__(
        self,
        queue: QueueSettings,
        text_of: Callable[[Message], str],
        priority: int | None,
        batch_size: int,
    ) -> None:
        self.notes: Notes | None = None
        """Set for a queue that the site's scheduled function sweeps."""
        self._queue, self._text_of = queue, text_of
        self._priority, self._batch_size = priority, batch_size
        self._booked = Booked()
        # Reserved sequences that a cancelled caller left unsent would be a gap.
        self._shipping = Commitments("An ordered enqueue")

    @property
    def name(self) -> str:
        return self._queue.event_name.lower()

    @property
    def has_appender(self) -> bool:
        return isinstance(self._queue.ordering_kv, CasKvStore)

    @property
    def appender(self) -> NetlifyAppender | None:
        from fedify_netlify.backends.netlify.appending import NetlifyAppender

        if not isinstance(kv := self._queue.ordering_kv, CasKvStore):
            return None
        runtime = self._queue.client.runtime
        return NetlifyAppender(kv.strong(), runtime, self.ledger, self._prepare_append, self.skip)

    @property
    def is_swept(self) -> bool:
        return self.waiting().notes is not None

    def is_noted(self, message: Mapping[str, Any]) -> bool:
        notes = self.waiting().notes
        return notes is not None and notes.covers(message)

    def waiting(self, event: WorkloadEvent | None = None) -> Waiting:
        """A preview has no scheduled sweep, and production's must not run its work."""
        queue = self._queue
        preview = current_preview(queue.client.runtime, event)
        context = preview.context if preview else None
        kv = self.notes.kv if self.notes else queue.ordering_kv
        interval = timedelta(minutes=INTERVAL_MINUTES)
        interval = max(min(interval, queue.ordering_gap_timeout or interval), timedelta(seconds=1))
        return Waiting(
            self.name,
            queue.client.runtime,
            self._deliver,
            None if context else self.notes,
            kv if isinstance(kv, CasKvStore) else None,
            context,
            milliseconds(interval),
            self._booked,
        )

    def ledger(self, ordering_key: str) -> Ledger:
        queue = self._queue
        check_ordering_key(ordering_key)
        if not isinstance(queue.ordering_kv, CasKvStore):
            raise TypeError(
                "An ordering key needs a store with compare-and-set (cas). Pass one as "
                "ordering_kv, or set `ordering: {store: NAME}` for the queue in the YAML."
            )
        return self._numbering.ledger(queue.ordering_kv, ordering_key)

    def context_refusal(self, context: str | None) -> str | None:
        """Why the queue does not work in a deploy context. Outside Netlify there is none."""
        contexts = self._queue.contexts
        if not context or contexts is None or context in contexts:
            return None
        return (
            f"the queue {self._queue.event_name!r} runs only in {', '.join(contexts)}, and this is "
            f"{context} (see `contexts` in the YAML)"
        )

    def check(self, message: Message, delay: Duration | None, ordering_key: str | None) -> None:
        if ordering_key is not None:
            self.ledger(ordering_key)
        self._check_context()
        list(self._checked_parts([message], ordering_key))
        self._dispatch(delay, None)

    def takes_ordering_key(self, ordering_key: str) -> bool:
        try:
            if isinstance(self._queue.ordering_kv, CasKvStore):
                self.ledger(ordering_key)
        except ValueError:
            return False
        return True

    async def enqueue(
        self,
        messages: Iterable[Message],
        *,
        delay: Duration | None,
        ordering_key: str | None,
        priority: int | None,
        as_new_jobs: bool = False,
    ) -> list[int]:
        if isinstance(messages, (Mapping, BaseModel, str, bytes)):
            raise TypeError("enqueue_many takes a list or iterator of messages. Use enqueue.")
        ledger = None if ordering_key is None else self.ledger(ordering_key)
        self._check_context()
        parts: Iterable[list[str]] = self._checked_parts(messages, ordering_key)
        total = len(messages) if isinstance(messages, Sized) else None
        if total is not None:
            parts = list(parts)
        if as_new_jobs:
            # Jobs that share a note must be in one part.
            parts = [[text for part in parts for text in part]]
        sent = 0
        sequences: list[int] = []
        try:
            for texts in parts:
                unsent = 0 if total is None else total - sent - len(texts)
                shipment = Shipment(texts, sent, ordering_key, as_new_jobs=as_new_jobs)
                await self._ship(shipment, self._dispatch(delay, priority), ledger, unsent)
                sent += len(texts)
                sequences += shipment.sequences if total else ()
        except Exception as error:
            if sent and not isinstance(error, NetlifyMessageQueueSendError):
                error.add_note(f"The first {sent} messages were enqueued, and no others.")
            raise
        return sequences

    async def owe(
        self, message: Mapping[str, Any], position: Position | None, delay: timedelta | None = None
    ) -> Callable[[], Awaitable[None]]:
        self._check_context()
        self._dispatch(delay, None, [self._queue.event_name])
        waiting, (key, sequence) = self.waiting(), position or (None, None)
        at = waiting.runtime.now_ms() + milliseconds(delay) if delay else None
        return await waiting.owe(parse(envelope_text(stringify(message), key, sequence)), at)

    async def adopt(self, event: WorkloadEvent) -> None:
        await self.waiting(event).adopt(event)

    def is_long(self, message: object) -> bool:
        if not (isinstance(message, Mapping) and message.get("type") == "task"):
            return False
        return str(message.get("taskName")) in self.long_tasks

    async def hand_on(self, event: WorkloadEvent) -> None:
        """Sends it to the background function, no deeper in its chain, and under its own id."""
        client, name = self._queue.client, self._queue.event_name
        dispatch = client.prepare(
            name + long_tasks.EVENT_ENDING,
            priority=self._priority,
            event_chain=event.event_chain or [name],
        )
        _, reason, _ = await client.deliver([dispatch.event(event.event_data, event.event_id)])
        if reason:
            raise ServiceError(reason)

    async def skip(self, ordering_key: str, sequence: int) -> None:
        await self._numbering.skip(self.ledger(ordering_key), sequence, self.waiting())

    async def release(self, position: Position) -> None:
        # A key whose state was removed has no such sequence, and so nothing to free.
        with suppress(ValueError):
            await self.skip(*position)

    async def owed_job(self, job_id: str) -> OwedMessage | None:
        """In this order, as the sweep gives a job its own note before it removes its group's."""
        if self.notes is None:
            return None
        shared = await self.notes.read(BATCH_MARK + group_of(job_id))
        owed = _messages_in(await self.notes.read(event_id_of(job_id)) or shared)
        return next((each for each in owed if each.message.get("id") == job_id), None)

    async def owed_jobs(self) -> tuple[list[str], list[str]]:
        names = [name async for name in self.notes.names()] if self.notes else []
        now = self._queue.client.runtime.now_ms()
        ids = [job_id for name in names if (job_id := job_id_of(name, now))]
        groups = [name.removeprefix(BATCH_MARK) for name in names if is_batch(name)]
        return ids, [group for group in groups if "-" in group]

    async def owed_group(self, group: str) -> list[OwedMessage]:
        return _messages_in(await self.notes.read(BATCH_MARK + group) if self.notes else None)

    async def aclose(self) -> None:
        await self._shipping.finish()
        await self._queue.client.aclose()
        if self.notes:
            await self.notes.kv.aclose()

    async def _deliver(self, event: OwedEvent, chain: Sequence[str], at: int | None) -> None:
        client = self._queue.client
        delay = at and timedelta(milliseconds=max(0, at - client.runtime.now_ms()))
        chain = chain or [self._queue.event_name]
        dispatch = self._dispatch(delay or None, given(event.priority, None), chain)
        _, reason, _ = await client.deliver(
            [dispatch.event(RawJson(event.envelope), event.event_id)]
        )
        if reason:
            raise ServiceError(reason)

    def _dispatch(
        self, delay: Duration | None, priority: int | None, chain: Sequence[str] | None = None
    ) -> Dispatch:
        priority = self._priority if priority is None else priority
        name = self._queue.event_name
        return self._queue.client.prepare(name, delay=delay, priority=priority, event_chain=chain)

    def _check_context(self) -> None:
        if refusal := self.context_refusal(self._queue.client.runtime.environ.get("CONTEXT")):
            raise DeployContextError(f"Nothing was sent: {refusal}.")

    def _prepare_append(
        self, messages: Iterable[Message], ordering_key: str, delay: timedelta | None
    ) -> Send:
        texts = [text for part in self._checked_parts(messages, ordering_key) for text in part]
        dispatch = self._dispatch(delay, None)

        async def send_reserved(sequences: Sequence[int]) -> None:
            ledger, due_at = self.ledger(ordering_key), dispatch.delay_until
            if due_at and (failure := await self._numbering.note_due(ledger, sequences, due_at)):
                raise failure
            shipment = Shipment(texts, 0, ordering_key, sequences)
            await self._send(shipment, dispatch)
            if shipment.reason:
                raise ServiceError(f"A message was not acknowledged: {shipment.reason}.")

        return send_reserved

    def _checked_parts(
        self, messages: Iterable[Message], ordering_key: str | None
    ) -> Iterator[list[str]]:
        widest_sequence = None if ordering_key is None else MAX_SAFE_INTEGER
        wrapping = len(envelope_text("", ordering_key, widest_sequence).encode())

        def checked(message: Message) -> str:
            text = self._text_of(message)
            size = len(text.encode()) + wrapping
            if size > long_tasks.MAX_ENVELOPE_BYTES and self.is_long(parse(text)):
                check_event_size(size, long_tasks.MAX_ENVELOPE_BYTES)
            check_event_size(size, self._queue.max_message_bytes)
            return text

        texts = map(checked, messages)
        return in_batches(texts, len, most_items=_PART_MESSAGES, most_size=_PART_CHARACTERS)

    async def _ship(
        self, shipment: Shipment, dispatch: Dispatch, ledger: Ledger | None, unsent: int
    ) -> None:
        send = partial(self._send, shipment, dispatch)
        if ledger:
            numbered = self._numbering.ship(shipment, ledger, send, dispatch.delay_until, unsent)
            await self._shipping.keep(numbered)
            return
        await send()
        if shipment.reason is not None:
            failure = shipment.failure(self._queue.event_name, released=True)
            raise shipment.account(failure, unsent) from shipment.cause

    async def _send(self, shipment: Shipment, dispatch: Dispatch) -> None:
        await shipment.send(self._queue.client, dispatch, self._batch_size, self.waiting().notes)

    @cached_property
    def _numbering(self) -> Numbering:
        # Not at the top: a function starts without ordering, until a message has a key.
        from fedify_netlify.backends.netlify.numbering import Numbering

        queue = self._queue
        return Numbering(queue.event_name, queue.client.runtime, queue.ordering_gap_timeout)


def _messages_in(note: Note | None) -> list[OwedMessage]:
    notice = given(note.notice, None) if note else None
    envelopes = [parse(e.envelope) for e in ([notice] if notice else note.events)] if note else []
    return [OwedMessage(e["message"], note.due_at, position_of(e)) for e in envelopes if note]
