"""The one way to wait without an event: what is parked is sent as a new event, and a sweep is
booked in case that does not happen."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fedify_netlify.concurrency.rounds import Rounds
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.kv import ABSENT, CasKvStore, KvKey
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.lease import MARGIN_SECONDS
from fedify_netlify.durable.notes import (
    BATCH,
    BOOKING_MARK,
    DIED,
    NOTE_PREFIX,
    NOTED,
    Notes,
    booked_time,
    owed_event,
)
from fedify_netlify.durable.record import persist
from fedify_netlify.generated.models.owed import Booking, OwedEvent, SweepRequest

INTERVAL_MINUTES = 5
ON_ITS_WAY_MS = 3 * 60_000
"""Time for a new event to arrive and to sleep once. Only after that is it taken for lost."""

_LOOKS_AT_A_RIVAL = 4
# A notice may die too, and for ever if the failure hook kills its process.
_MOST_NOTICES = 8

Deliver = Callable[[OwedEvent, Sequence[str], int | None], Awaitable[None]]
"""Sends an event with that chain, for that time. Raises ServiceError unless it is acknowledged."""


@dataclass(eq=False, repr=False)
class Booked:
    """Spares a process from asking again about the sweep that it last booked."""

    key: KvKey = ()
    rounds: Rounds = field(default_factory=Rounds)


@dataclass(frozen=True, repr=False)
class Waiting:
    """For one queue, in one deploy context."""

    queue: str
    runtime: Runtime
    deliver: Deliver
    notes: Notes | None
    """None where no scheduled function sweeps: in a preview, and without YAML."""
    kv: CasKvStore | None
    """Holds the bookings."""
    context: str | None
    """None for production."""
    interval_ms: int
    """Sweeps are booked for multiples of this, so that many waiters share one."""
    booked: Booked

    async def send(self, envelope: Mapping[str, Any], chain: Sequence[str] = ()) -> None:
        """Gives what is parked a new event, no deeper in its chain than it was."""
        own = {name: value for name, value in envelope.items() if name not in (BATCH, NOTED)}
        await self.deliver(owed_event(str(uuid.uuid4()), own), chain, None)

    async def owe(
        self, envelope: Mapping[str, Any], at: int | None = None
    ) -> Callable[[], Awaitable[None]]:
        """Notes a new event, and gives the call that sends it."""
        return partial(self.deliver, await self._noted(envelope, at), (), at)

    async def _noted(self, envelope: Mapping[str, Any], at: int | None) -> OwedEvent:
        own = {name: value for name, value in envelope.items() if name != BATCH}
        event = owed_event(str(uuid.uuid4()), own | ({NOTED: True} if self.notes else {}))
        if self.notes:
            await self.notes.owe([event], at or self.runtime.now_ms())
        return event

    async def tell_of_death(self, envelope: Mapping[str, Any]) -> OwedEvent | None:
        """For an event that the platform gave up with no verdict, unknown to its job and key.

        Gives the notice that it has sent.
        """
        notice = None
        if (notices := envelope.get(DIED, 0)) < _MOST_NOTICES:
            notice = await self._noted({**envelope, DIED: notices + 1}, None)
            await self.deliver(notice, (), None)
        # It may have parked itself just before.
        await self.book_sweep()
        return notice

    async def adopt(self, event: WorkloadEvent) -> None:
        """For an event that is about to remove its parked copy, and may be lost after that."""
        if self.notes and self.notes.follows(event.event_data):
            owed = owed_event(event.event_id, event.event_data)
            await self.notes.owe([owed], self.runtime.now_ms())

    async def book_sweep(self) -> None:
        """Call it after parking. Once it returns, a sweep that starts later is owed."""
        await self.book(self.slot_after(self.runtime.now_ms()), SweepRequest(sweep=True))

    def slot_after(self, time: int) -> int:
        """Far enough ahead that a sweep for it cannot have begun, even by another's clock."""
        earliest = max(time, self.runtime.now_ms() + MARGIN_SECONDS * 1000)
        return -(-earliest // self.interval_ms) * self.interval_ms

    async def book(self, at: int, request: SweepRequest) -> None:
        key = self._booking_key(at)

        async def book_once(_: object) -> None:
            if self.booked.key != key:
                await self._book(key, at, request.model_copy(update={"at": at}))
                self.booked.key = key

        await self.booked.rounds.share(key, None, book_once)

    async def bookings(self) -> list[int]:
        keys = self._store.list_keys(self._booking_key(0)[:-1])
        return [at async for key in keys if (at := booked_time(key[-1])) is not None]

    async def is_sent(self, at: int) -> bool:
        """Whether that booking's event has set out."""
        stored = await self._store.get(self._booking_key(at))
        return stored is not None and read_stored(Booking, stored, "A sweep's booking").sent

    async def unbook(self, at: int) -> None:
        if self.booked.key == self._booking_key(at):
            self.booked.key = ()
        await self._store.delete(self._booking_key(at))

    async def _book(self, key: KvKey, at: int, request: SweepRequest) -> None:
        """The first to ask sends the event. The others do so only if it seems to have failed."""
        take = partial(self._store.cas, key, ABSENT, Booking(version=1, sent=False))
        for looks in range(1, _LOOKS_AT_A_RIVAL + 1):
            if await self.is_sent(at):
                return
            if looks == 1 and await persist(take, self.runtime):
                break
            await self.runtime.back_off(looks, first=0.1, longest=0.5)
        await self.deliver(owed_event(str(uuid.uuid4()), request), (), at)
        await self._store.set(key, Booking(version=1, sent=True))

    def _booking_key(self, at: int) -> KvKey:
        # A preview's events go to its own deploy, so production cannot rely on them.
        owner = f"{self.queue} {self.context}" if self.context else self.queue
        return (*NOTE_PREFIX, owner, f"{BOOKING_MARK}{at}")

    @property
    def _store(self) -> CasKvStore:
        assert self.kv is not None, "nothing is parked without a store"
        return self.kv.strong()
