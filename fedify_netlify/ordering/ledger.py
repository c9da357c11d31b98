"""Reads and writes everything that the store holds about one ordering key."""

import asyncio
import hashlib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import (
    ABSENT,
    OWN_PREFIX,
    SHARED_ORDERING_PREFIX,
    CasKvStore,
    KvKey,
    KvStore,
)
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.record import Record, persist
from fedify_netlify.errors import OutcomeUnknownError, StoredFormatError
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

RECORD_PREFIX = (*OWN_PREFIX, "ordering")
PARKED_PREFIX = (*OWN_PREFIX, "parked")
DUE_PREFIX = key_prefixes.DUE
GAP_PREFIX = key_prefixes.GAPS
_COPIES_TRIED = 3
GAP_RETENTION = timedelta(days=7)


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


async def parked_by_key(kv: KvStore) -> dict[str, list[int]]:
    """The parked sequences of every queue that uses the store, by the digest of their key."""
    found: dict[str, list[int]] = {}
    async for *_, digest, sequence in kv.strong().list_keys(PARKED_PREFIX):
        if sequence.isdecimal():
            found.setdefault(digest, []).append(int(sequence))
    return found


async def first_copy(
    kv: KvStore, digest: str, parked: list[int]
) -> tuple[str, ParkedMessage] | None:
    """With its ordering key, which a listing does not show. None if the key has moved on."""
    damage = None
    for sequence in dict.fromkeys([*sorted(parked)[:_COPIES_TRIED], max(parked)]):
        name = (*PARKED_PREFIX, digest, str(sequence))
        if (stored := await kv.strong().get(name)) is not None:
            try:
                copy = read_stored(ParkedMessage, stored, f"The parked message {list(name)!r}")
                return parse(str(copy.event_data))["orderingKey"], copy
            except (StoredFormatError, ValueError, KeyError, TypeError):
                damage = StoredFormatError(f"The parked message {list(name)!r} is damaged.")
    if damage:
        raise damage
    return None


class Ledger:
    """Raises ValueError at once if the store cannot hold the key."""

    def __init__(
        self,
        kv: CasKvStore,
        event_name: str,
        ordering_key: str,
        runtime: Runtime,
        sharing: Sharing | None = None,
    ) -> None:
        self.ordering_key = ordering_key
        self._sharing = sharing or Sharing()
        self.kv = kv.strong()
        self._runtime = runtime
        self._event_name = event_name.lower()
        self.state_key = kv.check_key((*state_prefix(event_name), ordering_key))
        self._digest = digest_of_key(self._event_name, ordering_key)
        self.record_key = (*RECORD_PREFIX, self._digest)
        self._parked_prefix = (*PARKED_PREFIX, self._digest)
        what = f"The ordering state of {ordering_key!r}"
        self._state = Record(kv, self.state_key, runtime, shared.initial(), what)
        empty = records.initial(self._event_name, ordering_key)
        what = f"The ordering record of {ordering_key!r}"
        self._record = Record(kv, self.record_key, runtime, empty, what)

    async def read(self) -> View:
        """Two reads at once, so either may be the older."""
        return View(*await asyncio.gather(self.read_state(), self.read_record()))

    async def read_state(self) -> OrderingState:
        return self._state.decode(await self._sharing.read(self.kv, self.state_key))

    async def read_state_at_once(self) -> OrderingState:
        """For the message that all others wait for, which should not wait to share a read."""
        return await self._state.read()

    async def read_record(self) -> OrderingRecord:
        return self._record.decode(await self._sharing.read(self.kv, self.record_key))

    async def update_state(
        self, change: Callable[[OrderingState], OrderingState], *, repeatable: bool = True
    ) -> OrderingState:
        return await (self._state.change if repeatable else self._state.change_once)(change)

    async def update_record(
        self, change: Callable[[OrderingRecord], OrderingRecord], *, outlasts_outage: bool = False
    ) -> OrderingRecord:
        async with self._sharing.turn_to_write(self.record_key):
            return await self._record.change(change, outlasts_outage=outlasts_outage)

    async def without_expired_claim(self, record: OrderingRecord) -> OrderingRecord:
        now, claim = self._runtime.now_ms, records.claim_of(record)
        if claim and claim.expires_at <= now():
            return await self.update_record(lambda record: records.expire_claim(record, now()))
        return record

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

        self.kv._expect_absent(self._parked_key(sequence))
        write = partial(self.kv.update, self._parked_key(sequence), replace, default=ABSENT)
        await persist(write, self._runtime)
        return not is_taken

    async def park_if_new(self, sequence: int, message: ParkedMessage) -> bool:
        """In one request. False if anything is there, or the outcome is not known."""
        stored = message.model_copy(update={"event_data": stringify(message.event_data)})
        key = self._parked_key(sequence)
        self.kv._expect_absent(key)
        try:
            return await self.kv.cas(key, ABSENT, stored.to_wire())
        except OutcomeUnknownError:
            return False

    async def unpark(self, sequence: int) -> None:
        await self.kv.delete(self._parked_key(sequence))

    async def parked(self, sequence: int, *, strict: bool = True) -> ParkedMessage | None:
        """Unless `strict`, a damaged copy counts as none."""
        value = await self.kv.get(self._parked_key(sequence), ABSENT)
        return (self._copy if strict else self._readable_copy)(sequence, value)

    async def parked_sequences(self) -> list[int]:
        return sorted([int(key[-1]) async for key in self.kv.list_keys(self._parked_prefix)])

    async def note_due(self, note: DueNote, ttl: timedelta) -> None:
        key = (*DUE_PREFIX, self._digest, str(note.first), str(note.last))
        await self.kv.set(key, note, ttl=ttl)

    async def due_notes(self, sequences: range) -> list[DueNote]:
        """Those that name any of `sequences`."""
        keys = [
            key
            async for key in self.kv.list_keys((*DUE_PREFIX, self._digest))
            if int(key[-2]) < sequences.stop and int(key[-1]) >= sequences.start
        ]
        values = filter(None, await read_each(self.kv.get, keys))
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
        await self.kv.set(key, gap, ttl=GAP_RETENTION)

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
