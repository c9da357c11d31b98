"""The notes of what one queue owes: which events, and by when."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX, CasKvStore, KvKey
from fedify_netlify.core.messages import subject_of
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import or_missing, read_stored
from fedify_netlify.generated.models.owed import Note, OwedEvent

OWN_STORE = "fedify-netlify"
"""The Blobs store of every note, so that a sweep with nothing to do leaves a database asleep."""
NOTE_PREFIX = (*OWN_PREFIX, "owed")
BATCH = "batch"
"""The member of an envelope that names the note which it shares."""
NOTED = "noted"
"""The member of an envelope that says that its event has a note of its own."""
DIED = "died"
"""The member of an envelope that makes it a notice: Netlify gave an event up, with no verdict."""
REMADE = "remade"
"""The member of an envelope that counts how often it was sent in place of a lost dead letter."""
GRACE_MS = 5 * 60_000
"""How long after its time an event may still be on its way."""

BATCH_MARK = "batch-"
BOOKING_MARK = "sweep-"


@dataclass(frozen=True, repr=False)
class Notes:
    kv: CasKvStore
    queue: str
    runtime: Runtime
    covers: Callable[[Any], bool]
    """Whether a message gets a note."""

    def follows(self, envelope: Mapping[str, Any]) -> bool:
        """Whether an event that has arrived is noted from now on. Others wait on an ordered one."""
        marks = (NOTED, BATCH, "orderingKey")
        return any(mark in envelope for mark in marks) or self.covers(envelope.get("message"))

    async def owe(
        self,
        events: Sequence[OwedEvent],
        due_at: int,
        *,
        batch: str | None = None,
        troubled_since: int | None = None,
    ) -> None:
        note = Note.model_construct(
            version=1, due_at=due_at, events=list(events), troubled_since=or_missing(troubled_since)
        )
        await self.kv.set(self.key(batch or events[0].event_id), note)

    async def settle(
        self,
        event_id: str,
        envelope: Mapping[str, Any],
        dead_task: str | None,
        *,
        owes_a_letter: bool = False,
    ) -> None:
        """For an event that has ended. `dead_task` asks the next sweep to report its death, and
        `owes_a_letter` to see that Netlify has made it a dead letter."""
        batch = envelope.get(BATCH)
        if not (isinstance(batch, str) or dead_task or owes_a_letter):
            await self.remove(event_id)
            return
        receipt = Note.model_construct(
            version=1,
            due_at=self.runtime.now_ms(),
            events=[],
            batch=or_missing(batch if isinstance(batch, str) else None),
            dead_task=or_missing(dead_task),
            letter=or_missing(owed_event(event_id, envelope) if owes_a_letter else None),
        )
        await self.kv.set(self.key(event_id), receipt)

    async def names(self) -> AsyncIterator[str]:
        """Of the notes, and of the bookings that lie among them."""
        async for key in self.kv.list_keys((*NOTE_PREFIX, self.queue)):
            yield key[-1]

    async def read(self, name: str) -> Note | None:
        stored = await self.kv.get(self.key(name), ABSENT)
        return None if stored is ABSENT else read_stored(Note, stored, f"The note {name}")

    async def replace(self, name: str, before: Note | None, after: Note) -> bool:
        """False if a consumer or another sweep has changed it meanwhile."""
        return await self.kv.cas(self.key(name), before or ABSENT, after)

    async def remove(self, name: str) -> None:
        await self.kv.delete(self.key(name))

    def key(self, name: str) -> KvKey:
        return (*NOTE_PREFIX, self.queue, name)


def owed_event(event_id: str, envelope: object, priority: int | None = None) -> OwedEvent:
    return OwedEvent.model_construct(
        event_id=event_id, envelope=stringify(envelope), priority=or_missing(priority)
    )


def is_batch(name: str) -> bool:
    return name.startswith(BATCH_MARK)


def booked_time(name: str) -> int | None:
    """None for a name that is not a booking's."""
    return int(name.removeprefix(BOOKING_MARK)) if name.startswith(BOOKING_MARK) else None


def envelope_subject(envelope: object) -> str:
    """A task's name, or a message's type: all that an alert says of an event."""
    message = envelope.get("message") if isinstance(envelope, Mapping) else None
    return subject_of(message).removeprefix("task ") or "a malformed event"
