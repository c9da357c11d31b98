"""Reads and writes everything that the store holds about one ordering key."""

import asyncio
import hashlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import (
    ABSENT,
    OWN_PREFIX,
    SHARED_ORDERING_PREFIX,
    CasKvStore,
    KvKey,
    KvStore,
)
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import OutcomeUnknownError, StoredFormatError
from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models.envelope import Envelope
from fedify_netlify.generated.models.ordering_record import (
    DueNote,
    GapRecord,
    OrderingRecord,
    ParkedMessage,
)
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.record import View
from fedify_netlify.ordering.sharing import Sharing

M = TypeVar("M", bound=Model)

RECORD_PREFIX = (*OWN_PREFIX, "ordering")
PARKED_PREFIX = (*OWN_PREFIX, "parked")
DUE_PREFIX = (*OWN_PREFIX, "due")
GAP_PREFIX = (*OWN_PREFIX, "gap")
GAP_RETENTION = timedelta(days=7)
_TRIES_IN_DOUBT = 8


def state_prefix(event_name: str) -> KvKey:
    return (*SHARED_ORDERING_PREFIX, event_name.lower())


def digest_of_key(*parts: str) -> str:
    """Hashed, so that our keys fit wherever the shared one does."""
    return hashlib.sha256(stringify(list(parts)).encode()).hexdigest()[:32]


async def recent_gaps(kv: KvStore, event_name: str, most: int) -> list[GapRecord]:
    """Newest first. Their keys tell their order, so no others are read."""
    kv, prefix = kv.strong(), (*GAP_PREFIX, digest_of_key(event_name.lower()))
    keys = sorted([key async for key in kv.list_keys(prefix)], reverse=True)[:most]
    values = filter(None, await read_each(kv.get, keys))
    gaps = [read_stored(GapRecord, value, "The record of a gap") for value in values]
    # A release that was cut short and repeated has two records.
    return list({(gap.ordering_key, gap.first): gap for gap in reversed(gaps)}.values())[::-1]


class Ledger:
    """Raises ValueError at once if the store cannot hold the key."""

    def __init__(
        self, kv: CasKvStore, event_name: str, ordering_key: str, sharing: Sharing | None = None
    ) -> None:
        self.ordering_key = ordering_key
        self._sharing = sharing or Sharing()
        self._kv = kv.strong()
        self._event_name = event_name.lower()
        self.state_key = kv.check_key((*state_prefix(event_name), ordering_key))
        self._digest = digest_of_key(self._event_name, ordering_key)
        self.record_key = (*RECORD_PREFIX, self._digest)
        self._parked_prefix = (*PARKED_PREFIX, self._digest)

    async def read(self) -> View:
        """Two reads at once, so either may be the older."""
        state, record = await asyncio.gather(
            self._sharing.read(self._kv, self.state_key),
            self._sharing.read(self._kv, self.record_key),
        )
        return View(self._state(state), self._record(record))

    async def read_state(self) -> OrderingState:
        return self._state(await self._sharing.read(self._kv, self.state_key))

    async def read_state_at_once(self) -> OrderingState:
        """For the message that all others wait for, which should not wait to share a read."""
        return self._state(await self._kv.get(self.state_key, ABSENT))

    async def read_record(self) -> OrderingRecord:
        return self._record(await self._sharing.read(self._kv, self.record_key))

    async def update_state(
        self, change: Callable[[OrderingState], OrderingState], *, repeatable: bool = True
    ) -> OrderingState:
        return await self._update(self.state_key, self._state, change, repeatable)

    async def update_record(
        self, change: Callable[[OrderingRecord], OrderingRecord]
    ) -> OrderingRecord:
        async with self._sharing.turn_to_write(self.record_key):
            return await self._update(self.record_key, self._record, change, True)

    async def park(self, sequence: int, message: ParkedMessage) -> bool:
        """False if a different message is parked under this sequence, which then stays."""
        digest, is_taken = records.digest_of(message.event_data), False

        def replace(value: Any) -> Any:
            nonlocal is_taken
            before = self._readable_copy(sequence, value)
            if is_taken := before is not None and records.digest_of(before.event_data) != digest:
                return value
            # As text: PostgreSQL refuses some characters in JSON, and rewrites numbers and order.
            data, since = stringify(message.event_data), (before or message).parked_at
            return message.model_copy(update={"event_data": data, "parked_at": since}).to_wire()

        self._kv._expect_absent(self._parked_key(sequence))
        await self._write(self._parked_key(sequence), replace, _TRIES_IN_DOUBT)
        return not is_taken

    async def park_if_new(self, sequence: int, message: ParkedMessage) -> bool:
        """In one request. False if anything is there, or the outcome is not known."""
        stored = message.model_copy(update={"event_data": stringify(message.event_data)})
        key = self._parked_key(sequence)
        self._kv._expect_absent(key)
        try:
            return await self._kv.cas(key, ABSENT, stored.to_wire())
        except OutcomeUnknownError:
            return False

    async def unpark(self, sequence: int) -> None:
        await self._kv.delete(self._parked_key(sequence))

    async def parked(self, sequence: int, *, strict: bool = True) -> ParkedMessage | None:
        """Unless `strict`, a damaged copy counts as none."""
        value = await self._kv.get(self._parked_key(sequence), ABSENT)
        return (self._copy if strict else self._readable_copy)(sequence, value)

    async def parked_sequences(self) -> list[int]:
        return sorted([int(key[-1]) async for key in self._kv.list_keys(self._parked_prefix)])

    async def note_due(self, note: DueNote, ttl: timedelta) -> None:
        key = (*DUE_PREFIX, self._digest, str(note.first), str(note.last))
        await self._kv.set(key, note, ttl=ttl)

    async def due_notes(self, sequences: range) -> list[DueNote]:
        """Those that name any of `sequences`."""
        keys = [
            key
            async for key in self._kv.list_keys((*DUE_PREFIX, self._digest))
            if int(key[-2]) < sequences.stop and int(key[-1]) >= sequences.start
        ]
        values = filter(None, await read_each(self._kv.get, keys))
        what = f"A due time of {self.ordering_key!r}"
        return [read_stored(DueNote, value, what) for value in values]

    async def record_gap(self, sequences: range, due_at: int, now: int) -> None:
        gap = GapRecord.model_construct(
            version=1,
            event_name=self._event_name,
            ordering_key=self.ordering_key,
            first=sequences[0],
            last=sequences[-1],
            due_at=due_at,
            released_at=now,
        )
        queue = digest_of_key(self._event_name)
        key = (*GAP_PREFIX, queue, f"{now:016}", self._digest, str(gap.first))
        await self._kv.set(key, gap, ttl=GAP_RETENTION)

    async def disconnect(self) -> None:
        """Closes the running loop's connections."""
        await self._kv.aclose()

    def _readable_copy(self, sequence: int, value: Any) -> ParkedMessage | None:
        try:
            return self._copy(sequence, value)
        except StoredFormatError:
            return None

    def _copy(self, sequence: int, value: Any) -> ParkedMessage | None:
        if value is ABSENT:
            return None
        what = f"Parked message {sequence} of {self.ordering_key!r}"
        stored = read_stored(ParkedMessage, value, what)
        try:
            envelope = parse(str(stored.event_data))
            Envelope.from_wire(envelope)
        except ValueError:
            raise StoredFormatError(
                f"{what} is not an envelope. Delete {list(self._parked_key(sequence))!r} from the "
                "store, and skip the sequence."
            ) from None
        return stored.model_copy(update={"event_data": envelope})

    def _parked_key(self, sequence: int) -> KvKey:
        return (*self._parked_prefix, str(sequence))

    def _state(self, value: Any) -> OrderingState:
        if value is ABSENT:
            return shared.initial()
        return read_stored(OrderingState, value, f"The ordering state of {self.ordering_key!r}")

    def _record(self, value: Any) -> OrderingRecord:
        if value is ABSENT:
            return records.initial(self._event_name, self.ordering_key)
        return read_stored(OrderingRecord, value, f"The ordering record of {self.ordering_key!r}")

    async def _update(
        self, key: KvKey, read: Callable[[Any], M], change: Callable[[M], M], repeatable: bool
    ) -> M:
        after: M

        def apply(value: Any) -> Any:
            nonlocal after
            before = read(value)
            after = change(before)
            return value if after is before or after == before else after.to_wire()

        await self._write(key, apply, _TRIES_IN_DOUBT if repeatable else 1)
        return after

    async def _write(self, key: KvKey, change: Callable[[Any], Any], tries_left: int) -> Any:
        while True:
            try:
                return await self._kv.update(key, change, default=ABSENT)
            except OutcomeUnknownError:
                tries_left -= 1
                if not tries_left:
                    raise
