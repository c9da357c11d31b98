"""Sends a run of checked messages, and accounts for each one."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.workloads import (
    AsyncWorkloadsClient,
    Dispatch,
    SendStatus,
)
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.batches import in_batches
from fedify_netlify.core.jsontext import RawJson, parse, stringify
from fedify_netlify.core.messages import envelope_text
from fedify_netlify.durable.job_ids import event_id_of, group_of
from fedify_netlify.durable.notes import BATCH, BATCH_MARK, NOTED, Notes, is_batch, owed_event
from fedify_netlify.errors import (
    FedifyNetlifyError,
    NetlifyMessageQueueSendError,
)
from fedify_netlify.http.client import MAX_CONNECTIONS

# What a router event takes beside its data, at most: ids, names, its chain and the address.
_EVENT_OVERHEAD_BYTES = 512


@dataclass(eq=False, repr=False)
class Shipment:
    """Consecutive messages of one `enqueue_many` call. `offset` were acknowledged before them."""

    texts: Sequence[str]
    offset: int
    ordering_key: str | None
    sequences: Sequence[int] = ()
    statuses: dict[int, SendStatus] = field(default_factory=dict)
    reason: str | None = None
    event_id: str | None = None
    cause: Exception | None = None

    as_new_jobs: bool = False
    """Their events and notes are then named after them, so that a job is found by its id."""

    _events: list[tuple[str, str]] = field(default_factory=list)
    """The id and the envelope of each message."""

    async def send(
        self, client: AsyncWorkloadsClient, dispatch: Dispatch, batch_size: int, notes: Notes | None
    ) -> None:
        """With `notes`, what it acknowledges is sent again if Netlify loses it."""
        groups = self._wrap(notes)
        if notes and not self.reason and (failure := await self._note(notes, dispatch, groups)):
            self.reason, self.cause = f"the store did not note it ({failure})", failure
        await self._send(client, dispatch, batch_size)
        if notes and (refused := set(self.positions("refused"))):
            shrunk = {
                name: [position for position in positions if position not in refused]
                for name, positions in groups.items()
                if not refused.isdisjoint(positions)
            }
            await self._note(notes, dispatch, shrunk)

    def _wrap(self, notes: Notes | None) -> dict[str, list[int]]:
        """Makes the events. Gives the positions of the messages that each note holds."""
        ids, shared = [str(uuid.uuid4()) for _ in self.texts], uuid.uuid4().hex
        groups: dict[str, list[int]] = {}
        for position, message in enumerate(map(parse, self.texts) if notes else ()):
            if notes and notes.covers(message):
                if self.as_new_jobs:
                    ids[position], shared = event_id_of(message["id"]), group_of(message["id"])
                groups.setdefault(BATCH_MARK + shared, []).append(position)
        groups = {n if len(held) > 1 else ids[held[0]]: held for n, held in groups.items()}
        marks = {
            position: f',"{BATCH}":"{name}"' if is_batch(name) else f',"{NOTED}":true'
            for name, positions in groups.items()
            for position in positions
        }
        for position, text in enumerate(self.texts):
            sequence = self.sequences[position] if self.sequences else None
            envelope = envelope_text(text, self.ordering_key, sequence)
            self._events.append((ids[position], f"{envelope[:-1]}{marks.get(position, '')}}}"))
        return groups

    async def _note(
        self, notes: Notes, dispatch: Dispatch, groups: dict[str, list[int]]
    ) -> FedifyNetlifyError | None:
        """Makes each note hold just these messages."""
        due_at = dispatch.delay_until or notes.runtime.now_ms()

        async def write(name: str) -> None:
            chosen = (self._events[position] for position in groups[name])
            events = [owed_event(id, RawJson(text), dispatch.priority) for id, text in chosen]
            await (notes.owe(events, due_at, batch=name) if events else notes.remove(name))

        try:
            await read_each(write, groups)
        except FedifyNetlifyError as error:
            return error
        return None

    async def _send(
        self, client: AsyncWorkloadsClient, dispatch: Dispatch, batch_size: int
    ) -> None:
        batches = self._batches(dispatch, batch_size)

        async def send_batches() -> None:
            for batch in batches:
                status: SendStatus = "refused"
                # After a failure the rest is not tried: each would take every retry to fail too.
                if self.reason is None:
                    chosen = (self._events[position] for position in batch)
                    events = [dispatch.event(RawJson(text), id) for id, text in chosen]
                    try:
                        status, reason, cause = await client.deliver(events)
                    except Exception as error:
                        # Whatever failed, the caller must learn what was sent and reserved.
                        status, cause = "unknown", error
                        reason = f"sending raised {type(error).__name__}"
                    if reason and self.reason is None:
                        self.reason, self.cause, self.event_id = reason, cause, events[0].event_id
                self.statuses.update(dict.fromkeys(batch, status))

        senders = min(MAX_CONNECTIONS, len(self.texts))
        await (
            send_batches()
            if senders == 1
            else asyncio.gather(*[send_batches() for _ in range(senders)])
        )

    def positions(self, status: SendStatus) -> list[int]:
        return [i for i in range(len(self.texts)) if self.statuses.get(i, "refused") == status]

    def sequences_of(self, status: SendStatus) -> list[int]:
        return [self.sequences[i] for i in self.positions(status)] if self.sequences else []

    def account(
        self, error: NetlifyMessageQueueSendError, unsent: int
    ) -> NetlifyMessageQueueSendError:
        """Fills in each message's fate. `unsent` more come after this shipment."""
        start, end = self.offset, self.offset + len(self.texts)
        error.acknowledged = (*range(start), *(start + i for i in self.positions("succeeded")))
        error.refused = (*(start + i for i in self.positions("refused")), *range(end, end + unsent))
        error.unknown = tuple(start + i for i in self.positions("unknown"))
        return error

    def failure(self, event_name: str, *, released: bool) -> NetlifyMessageQueueSendError:
        refused = self.sequences_of("refused")
        reserved = sorted(self.sequences_of("unknown") + ([] if released else refused))
        missed = len(self.texts) - len(self.positions("succeeded"))
        what = "A message was" if missed == 1 else f"{missed} messages were"
        text = f"{what} not acknowledged: {self.reason}."
        if self.positions("unknown"):
            text += " What went unanswered may still run."
        if reserved:
            text += (
                f" Sequence {', '.join(map(str, reserved[:10]))}{', ...' * (len(reserved) > 10)}"
                f" of {self.ordering_key!r} stays reserved, and later messages wait for it. Once"
                " it surely cannot arrive, call skip_ordering_sequence, or leave it to gap_timeout"
                " if the queue has one."
            )
        return NetlifyMessageQueueSendError(
            text,
            event_name=event_name,
            event_id=self.event_id,
            ordering_key=self.ordering_key,
            ordering_sequence=next(iter(reserved or refused), None),
            reserved_sequences=reserved,
        )

    def _batches(self, dispatch: Dispatch, batch_size: int) -> Iterator[list[int]]:
        """The positions of the messages that each request takes."""
        names = stringify([dispatch.event_name, dispatch.base_url, dispatch.event_chain])
        overhead = _EVENT_OVERHEAD_BYTES + len(names.encode())
        return in_batches(
            range(len(self._events)),
            lambda position: len(self._events[position][1].encode()) + overhead,
            most_items=batch_size,
            most_size=limits.MAX_REQUEST_BYTES,
        )
