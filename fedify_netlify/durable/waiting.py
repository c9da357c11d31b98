"""The notes of what one queue owes: which events, and by when."""

import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX, CasKvStore, KvKey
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
GRACE_MS = 5 * 60_000
"""How long after its time an event may still be on its way."""

_BATCH_MARK = "batch-"


@dataclass(frozen=True)
class Notes:
    kv: CasKvStore
    queue: str
    runtime: Runtime
    covers: Callable[[Any], bool]
    """Whether a message gets a note."""

    async def owe(
        self, events: Sequence[OwedEvent], due_at: int, *, batch: str | None = None
    ) -> None:
        note = Note.model_construct(version=1, due_at=due_at, events=list(events))
        await self.kv.set(self.key(batch or events[0].event_id), note)

    async def settle(
        self, event_id: str, envelope: Mapping[str, Any], dead_task: str | None
    ) -> None:
        """For an event that has ended. `dead_task` asks the next sweep to report its death."""
        batch = envelope.get(BATCH)
        if not (isinstance(batch, str) or dead_task):
            await self.remove(event_id)
            return
        receipt = Note.model_construct(
            version=1,
            due_at=self.runtime.now_ms(),
            events=[],
            batch=or_missing(batch if isinstance(batch, str) else None),
            dead_task=or_missing(dead_task),
        )
        await self.kv.set(self.key(event_id), receipt)

    async def names(self) -> AsyncIterator[str]:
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


def new_batch_name() -> str:
    return _BATCH_MARK + uuid.uuid4().hex


def is_batch(name: str) -> bool:
    return name.startswith(_BATCH_MARK)


def subject_of(envelope: object) -> str:
    """A task's name, or a message's type: all that an alert says of an event."""
    message = envelope.get("message") if isinstance(envelope, Mapping) else None
    if not isinstance(message, Mapping):
        return "a malformed event"
    return str(message.get("taskName") or message.get("type"))[:100]
