"""Sends what is overdue, moves on what is parked, removes what has ended, and raises alerts."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import OWN_PREFIX
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.durable.notes import GRACE_MS, Notes, booked_time
from fedify_netlify.durable.overdue import Alert, Overdue, Platform, surviving
from fedify_netlify.durable.record import Record
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.generated.models.owed import Gap, QueueSweep, SweepRecord, SweepRequest

RECORD_KEY = (*OWN_PREFIX, "sweep")

_DAY_MS = 86_400_000
_HOUR_MS = 3_600_000
_MENDS_A_ROUND = 64
_GAPS_NAMED = 10


@dataclass(frozen=True)
class NextLook:
    """When a key or a line that still has waiters is worth another look."""

    at: int
    is_idle: bool = False
    """Whether it waits for something that no time will bring."""
    gap: Gap | None = None


Mend = Callable[[], Awaitable[NextLook | None]]
"""Moves one key or line on, if it has stalled. None if nothing of this queue waits there."""
FindWaiters = Callable[[int], Awaitable[Mapping[str, Mend]]]
"""Lists what has waiters, by a lasting name. It is told how late the sweep is, in milliseconds."""


@dataclass(frozen=True)
class Upkeep:
    """What a sweep does only for a site whose scheduled function asks for it."""

    platform: Platform
    clean: Callable[[], Awaitable[None]]
    tell: Alert


@dataclass(frozen=True)
class Sweep:
    waiting: Waiting
    finders: Sequence[FindWaiters]
    upkeep: Upkeep | None

    async def is_due(self) -> bool:
        """The scheduled function asks the same, in JavaScript."""
        if (notes := self.waiting.notes) is None:
            return False
        last = (await sweep_record(notes).read()).queues.get(notes.queue)
        if last is None:
            return True
        times = [next_look(name, last.looks) async for name in notes.names()]
        return min([last.clean_at, *times]) <= notes.runtime.now_ms()

    async def run(self, request: SweepRequest, seconds: float) -> None:
        """What it has no time for stays due, for the next sweep."""
        started, notes = asyncio.get_running_loop().time(), self.waiting.notes
        if request.at is not MISSING:
            return await self._mend_waiters(request, started + seconds * 0.6)
        if notes is None or self.upkeep is None:
            return None
        names, record = {name async for name in notes.names()}, sweep_record(notes)
        last = (await record.read()).queues.get(notes.queue) or QueueSweep(looks={}, clean_at=0)
        bookings = set(filter(booked_time, names))
        overdue = Overdue(self.waiting, self.upkeep.platform, names - bookings, last.looks)
        overdue.findings.missed.update(given(request.missed, []))
        now, clean_at = overdue.now, last.clean_at
        # The daily look finds what a process parked just before it was killed.
        if min([clean_at, *(next_look(name, {}) for name in bookings)]) <= now:
            await surviving(self._mend_waiters(request, started + seconds * 0.3), None)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(started + seconds * 0.75):
                await surviving(overdue.look_at_what_is_due(), None)
                if clean_at <= now:
                    has_failed = await surviving(self.upkeep.clean(), True)
                    clean_at = now + (_HOUR_MS if has_failed else _DAY_MS)
        swept = await overdue.report(last, self.upkeep.tell)
        own = {notes.queue: swept.model_copy(update={"clean_at": clean_at})}
        await record.change(lambda site: site.model_copy(update={"queues": site.queues | own}))
        return None

    async def _mend_waiters(self, request: SweepRequest, deadline: float) -> None:
        """A booking goes only once every waiter has been seen to, and the next has been made."""
        waiting, now = self.waiting, self.waiting.runtime.now_ms()
        booked_for, after = given(request.at, now), given(request.after, "")
        start = booked_for if after else max(now, booked_for)
        bookings = await waiting.bookings()
        mends: dict[str, Mend] = {}
        for find in self.finders:
            mends |= await find(now - booked_for)

        async def mend(name: str) -> NextLook | None:
            look: NextLook | None = await surviving(mends[name](), NextLook(now))
            return look

        left, looks = sorted(name for name in mends if name > after), []
        while left:
            names, left = left[:_MENDS_A_ROUND], left[_MENDS_A_ROUND:]
            looks += await read_each(mend, names)
            if left and asyncio.get_running_loop().time() > deadline:
                break
        await self._book_next([look for look in looks if look], start, bookings)
        if left:
            await waiting.send(SweepRequest(sweep=True, at=start, after=names[-1]).to_wire())
        else:
            await read_each(waiting.unbook, [at for at in bookings if at <= start])

    async def _book_next(self, looks: list[NextLook], start: int, bookings: list[int]) -> None:
        if not looks:
            return
        at = self.waiting.slot_after(max(start + 1, min(look.at for look in looks)))
        sooner = [booked for booked in bookings if start < booked < at]
        if sooner and await self.waiting.is_sent(max(sooner)):
            return
        request = SweepRequest(
            sweep=True,
            idle=all(look.is_idle for look in looks) or MISSING,
            gaps=or_missing([look.gap for look in looks if look.gap][:_GAPS_NAMED] or None),
        )
        await self.waiting.book(at, request)


def next_look(name: str, looks: Mapping[str, int]) -> int:
    """When a note is next worth reading, or a booking counts as missed."""
    booked = booked_time(name)
    return looks.get(name, 0) if booked is None else booked + GRACE_MS


def sweep_record(notes: Notes) -> Record[SweepRecord]:
    empty = SweepRecord(version=1, queues={})
    return Record(notes.kv, RECORD_KEY, notes.runtime, empty, "The record of the site's sweeps")
