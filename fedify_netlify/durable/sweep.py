"""Sends again what is overdue, removes what has ended, and says what it found."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pydantic_core import MISSING

from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import OWN_PREFIX, CasKvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.durable.alerts import Findings
from fedify_netlify.durable.waiting import GRACE_MS, Notes, is_batch, subject_of
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.owed import Note, OwedEvent, QueueSweep, SweepRecord

logger = get_logger()

RECORD_KEY = (*OWN_PREFIX, "sweep")
INTERVAL_MINUTES = 5
# Two runs of the slowest scheduler, or the time in which Netlify notices a kill, and a margin.
LATE_MS = 35 * 60_000

_DAY_MS = 86_400_000
_HOUR_MS = 3_600_000
_NOTES_A_ROUND = 500
# A backlog is a runaway if it has grown at every sweep for an hour, and is this large.
_GROWING_SWEEPS, _LARGE_BACKLOG = 12, 10_000


@dataclass(frozen=True)
class Held:
    """What the platform still has: each live event's due time, and the dead letters."""

    due: Mapping[str, int]
    dead: Collection[str]


class Platform(Protocol):
    @property
    def takes(self) -> Callable[[object], bool]:
        """Whether an envelope would reach the consumer."""

    async def held(self) -> Held: ...

    async def send_again(self, event: OwedEvent) -> None: ...


@dataclass(frozen=True)
class Sweep:
    notes: Notes
    platform: Platform
    clean: Callable[[], Awaitable[None]]
    tell: Callable[[Findings], Awaitable[None]]

    async def is_due(self) -> bool:
        """The scheduled function asks the same, in JavaScript."""
        names = [name async for name in self.notes.names()]
        last = (await read_record(self.notes.kv)).queues.get(self.notes.queue)
        now = self.notes.runtime.now_ms()
        return last is None or min([last.clean_at, *(last.looks.get(n, 0) for n in names)]) <= now

    async def run(self, seconds: float, missed: Collection[str] = ()) -> None:
        """What it has no time for stays due, for the next sweep."""
        notes, deadline = self.notes, asyncio.get_running_loop().time() + seconds * 0.75
        names = {name async for name in notes.names()}
        last = (await read_record(notes.kv)).queues.get(notes.queue)
        last = last or QueueSweep(looks={}, clean_at=0)
        round_ = _Round(self, names, last.looks)
        round_.findings.missed.update(missed)
        clean_at = last.clean_at
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await round_.surviving(round_.look_at_what_is_due(), None)
                if clean_at <= round_.now:
                    has_failed = await round_.surviving(self.clean(), True)
                    clean_at = round_.now + (_HOUR_MS if has_failed else _DAY_MS)
        record = await round_.report(last)
        await _store(notes, record.model_copy(update={"clean_at": clean_at}))


class _Round:
    def __init__(self, sweep: Sweep, names: set[str], looks: Mapping[str, int]) -> None:
        self._sweep, self._notes = sweep, sweep.notes
        self._names = names
        self._batches = set(filter(is_batch, names))
        self._looks = {name: at for name, at in looks.items() if name in names}
        self._reported: dict[str, Note] = {}
        """The notes of dead letters, which stay until the alert has gone out."""
        self._held: Held | None = None
        self.now = sweep.notes.runtime.now_ms()
        self.findings = Findings(sweep.notes.queue)

    async def look_at_what_is_due(self) -> None:
        due = [name for name in self._names if self._looks.get(name, 0) <= self.now]
        for batch in filter(is_batch, list(due)):
            due += await self.surviving(self._open_batch(batch), [])
        due = [name for name in due if not is_batch(name)]
        for start in range(0, len(due), _NOTES_A_ROUND):
            part = due[start : start + _NOTES_A_ROUND]
            notes = await read_each(lambda name: self.surviving(self._read(name), None), part)
            overdue = {name: note for name, note in zip(part, notes, strict=True) if note}
            held = await self._find(overdue) if overdue else Held({}, ())
            await read_each(partial(self._chase_surviving, held), overdue.items())

    async def report(self, last: QueueSweep) -> QueueSweep:
        backlog, told_at = len(self._names), given(last.told_at, 0)
        growing = given(last.growing, 0) + 1 if backlog > given(last.backlog, 0) else 0
        findings = self.findings
        if growing >= _GROWING_SWEEPS and backlog >= _LARGE_BACKLOG:
            findings.backlog = backlog
        if self.now < told_at + _HOUR_MS:
            # These last, and would be told at every sweep.
            findings.late.clear()
            findings.backlog = 0
        if findings and await self.surviving(self._tell(), False):
            told_at = self.now if findings.late or findings.backlog else told_at
            await read_each(
                lambda item: self.surviving(self._close(*item), None), self._reported.items()
            )
        return QueueSweep(
            looks=self._looks, clean_at=0, backlog=backlog, growing=growing, told_at=told_at
        )

    async def _tell(self) -> bool:
        await self._sweep.tell(self.findings)
        return True

    async def _open_batch(self, name: str) -> list[str]:
        """Gives each event that has not been heard of a note of its own, and returns the names."""
        if (note := await self._notes.read(name)) is None or not self._is_overdue(name, note):
            return []
        unheard = [event for event in note.events if event.event_id not in self._names]

        async def split_off(event: OwedEvent) -> None:
            own = note.model_copy(update={"events": [event]})
            await self._notes.replace(event.event_id, None, own)

        await read_each(split_off, unheard)
        await self._notes.remove(name)
        self._names |= {event.event_id for event in unheard}
        return [event.event_id for event in unheard]

    async def _read(self, name: str) -> Note | None:
        """The note, if its event is overdue."""
        note = await self._notes.read(name)
        if note is None:
            # A conditional write may have left a mark of its own.
            return None
        if note.events:
            return note if self._is_overdue(name, note) else None
        if note.dead_task is MISSING:
            await self._close(name, note)
        else:
            self.findings.dead[note.dead_task] += 1
            self._reported[name] = note
        return None

    async def _close(self, name: str, note: Note) -> None:
        """A receipt stays for as long as its batch's note could send the event again."""
        batch = given(note.batch, "")
        if batch not in self._batches:
            # A dead letter keeps its id, and may have been retried since it was read.
            if note.dead_task is MISSING or await self._notes.read(name) == note:
                await self._notes.remove(name)
            return
        self._looks[name] = max(self._looks.get(batch, 0), self.now + 1)
        if note.dead_task is not MISSING:
            await self._notes.replace(name, note, note.model_copy(update={"dead_task": MISSING}))

    def _is_overdue(self, name: str, note: Note) -> bool:
        self._looks[name] = note.due_at + GRACE_MS
        return self._looks[name] <= self.now

    async def _find(self, overdue: Collection[str]) -> Held:
        first = self._held = self._held or await self._sweep.platform.held()
        if all(name in first.due or name in first.dead for name in overdue):
            return first
        # A listing is no snapshot, and misses an event that moves meanwhile.
        second = await self._sweep.platform.held()
        return Held({**first.due, **second.due}, {*first.dead, *second.dead})

    async def _chase_surviving(self, held: Held, named: tuple[str, Note]) -> None:
        await self.surviving(self._chase(*named, held), None)

    async def _chase(self, name: str, note: Note, held: Held) -> None:
        [event] = note.events
        subject = subject_of(envelope := parse(event.envelope))
        if (due := held.due.get(name)) is not None:
            self._looks[name] = max(due + GRACE_MS, self.now + 1)
            if due < self.now - LATE_MS:
                self.findings.late[subject] += 1
        elif name in held.dead:
            # It was killed at every attempt, or never reached its consumer.
            receipt = note.model_copy(update={"events": [], "dead_task": subject})
            if await self._notes.replace(name, note, receipt):
                self.findings.dead[subject] += 1
                self._reported[name] = receipt
        elif not self._sweep.platform.takes(envelope):
            # A deploy has added a filter, which drops it.
            await self._notes.settle(name, envelope, None)
        elif await self._notes.replace(name, note, note.model_copy(update={"due_at": self.now})):
            self._looks[name] = self.now + GRACE_MS
            await self._sweep.platform.send_again(event)
            self.findings.lost[subject] += 1
            logger.warning("Event %s was lost, and has been sent again.", name)

    async def surviving(self, work: Awaitable[Any], fallback: Any) -> Any:
        """One note's trouble must not hold up the others."""
        try:
            return await work
        except (FedifyNetlifyError, ValueError) as error:
            logger.error("The sweep of %r leaves this to the next: %s", self._notes.queue, error)
            return fallback


async def read_record(kv: CasKvStore) -> SweepRecord:
    return _record(await kv.get(RECORD_KEY))


def _record(stored: object) -> SweepRecord:
    if stored is None:
        return SweepRecord(version=1, queues={})
    return read_stored(SweepRecord, stored, "The record of the site's sweeps")


async def _store(notes: Notes, swept: QueueSweep) -> None:
    def with_queue(stored: object) -> object:
        record = _record(stored)
        return record.model_copy(update={"queues": {**record.queues, notes.queue: swept}}).to_wire()

    await notes.kv.update(RECORD_KEY, with_queue)
