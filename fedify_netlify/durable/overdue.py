"""Reads the notes that are overdue, and sends again what the platform no longer holds."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.wire import changed, given, or_missing
from fedify_netlify.durable.alerts import Troubles
from fedify_netlify.durable.notes import GRACE_MS, REMADE, envelope_subject, is_batch, owed_event
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.owed import Note, OwedEvent, QueueSweep
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# Two runs of the slowest scheduler, or the time in which Netlify notices a kill, and a margin.
LATE_MS = 35 * 60_000

_HOUR_MS = 3_600_000
_NOTES_A_ROUND = 500
# If Netlify's stores cannot be read, every dead letter seems lost.
_MOST_REMAKES = 8
# A backlog is a runaway if it has grown at every sweep for an hour, and is this large.
_GROWING_SWEEPS, _LARGE_BACKLOG = 12, 10_000

Alert = Callable[[Troubles], Awaitable[None]]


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


class Overdue:
    """One sweep's look at the notes."""

    def __init__(
        self, waiting: Waiting, platform: Platform, names: set[str], looks: Mapping[str, int]
    ) -> None:
        assert waiting.notes is not None
        self._waiting, self._platform, self._notes = waiting, platform, waiting.notes
        self._names = names
        self._batches = set(filter(is_batch, names))
        self._looks = {name: at for name, at in looks.items() if name in names}
        self._reported: dict[str, Note] = {}
        """The notes of dead letters, which stay until the alert has gone out."""
        self._held: Held | None = None
        self.now = waiting.runtime.now_ms()
        self.findings = Troubles(waiting.queue)

    async def look_at_what_is_due(self) -> None:
        due = sorted(name for name in self._names if self._looks.get(name, 0) <= self.now)
        for batch in filter(is_batch, list(due)):
            due += await surviving(self._open_batch(batch), [])
        due = [name for name in due if not is_batch(name)]
        for start in range(0, len(due), _NOTES_A_ROUND):
            part = due[start : start + _NOTES_A_ROUND]
            notes = await read_each(self._read_surviving, part)
            overdue = {name: note for name, note in zip(part, notes, strict=True) if note}
            held = await self._find(overdue) if overdue else Held({}, ())
            await read_each(partial(self._chase_surviving, held), overdue.items())

    async def report(self, last: QueueSweep, tell: Alert) -> QueueSweep:
        backlog, told_at = len(self._names), given(last.told_at, 0)
        growing = given(last.growing, 0) + 1 if backlog > given(last.backlog, 0) else 0
        findings = self.findings
        if growing >= _GROWING_SWEEPS and backlog >= _LARGE_BACKLOG:
            findings.backlog = backlog
        if self.now < told_at + _HOUR_MS:
            # These last, and would be told at every sweep.
            findings.late.clear()
            findings.stuck.clear()
            findings.backlog = 0
        if findings and await surviving(tell(findings), False) is not False:
            told_at = self.now if findings.late or findings.stuck or findings.backlog else told_at
            await read_each(self._close_surviving, self._reported.items())
        return QueueSweep(
            looks=self._looks, clean_at=0, backlog=backlog, growing=growing, told_at=told_at
        )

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

    async def _read_surviving(self, name: str) -> Any:
        return await surviving(self._read(name), None)

    async def _read(self, name: str) -> Note | None:
        """The note, if its event is overdue."""
        note = await self._notes.read(name)
        if note is None:
            # A conditional write may have left a mark of its own.
            return None
        if note.events:
            is_overdue = self._is_overdue(name, note)
            if note.troubled_since is not MISSING:
                # So `status` and every sweep read it, for as long as the trouble lasts.
                self._looks[name] = note.troubled_since
            if is_stuck(note, self.now):
                self.findings.stuck[envelope_subject(parse(note.events[0].envelope))] += 1
            return note if is_overdue else None
        if note.dead_task is not MISSING:
            self.findings.dead[note.dead_task] += 1
            self._reported[name] = note
        elif note.letter is not MISSING:
            return note if self._is_overdue(name, note) else None
        else:
            await self._close(name, note)
        return None

    async def _close_surviving(self, named: tuple[str, Note]) -> None:
        await surviving(self._close(*named), None)

    async def _close(self, name: str, note: Note, *, has_letter: bool = False) -> None:
        """A receipt stays for as long as its batch's note could send the event again, its notice
        is yet to run, or its dead letter is yet to be seen."""
        batch, notice = given(note.batch, ""), given(note.notice, None)
        if note.letter is not MISSING and not has_letter:
            self._looks[name] = note.due_at + GRACE_MS
        elif batch in self._batches or (notice and await self._notes.read(notice.event_id)):
            self._looks[name] = max(self._looks.get(batch, 0), self.now + 1)
        else:
            # A dead letter keeps its id, and may have been retried since it was read.
            has_died = has_letter or notice or note.dead_task is not MISSING
            if not has_died or await self._notes.read(name) == note:
                await self._notes.remove(name)
            return
        if note.dead_task is not MISSING:
            await self._notes.replace(name, note, note.model_copy(update={"dead_task": MISSING}))

    def _is_overdue(self, name: str, note: Note) -> bool:
        self._looks[name] = note.due_at + GRACE_MS
        return self._looks[name] <= self.now

    async def _find(self, overdue: Collection[str]) -> Held:
        first = self._held = self._held or await self._platform.held()
        if all(name in first.due or name in first.dead for name in overdue):
            return first
        # A listing is no snapshot, and misses an event that moves meanwhile.
        second = await self._platform.held()
        return Held({**first.due, **second.due}, {*first.dead, *second.dead})

    async def _chase_surviving(self, held: Held, named: tuple[str, Note]) -> None:
        chase = self._chase if named[1].events else self._chase_letter
        await surviving(chase(*named, held), None)

    async def _chase(self, name: str, note: Note, held: Held) -> None:
        [event] = note.events
        subject = envelope_subject(envelope := parse(event.envelope))
        if (due := held.due.get(name)) is not None:
            self._looks[name] = max(due + GRACE_MS, self.now + 1)
            if due < self.now - LATE_MS:
                self.findings.late[subject] += 1
        elif name in held.dead:
            notice = await self._waiting.tell_of_death(envelope)
            receipt = changed(note, events=[], dead_task=subject, notice=or_missing(notice))
            if await self._notes.replace(name, note, receipt):
                self.findings.dead[subject] += 1
                self._reported[name] = receipt
        elif not self._platform.takes(envelope):
            # A deploy has added a filter, which drops it.
            await self._notes.settle(name, envelope, None)
        elif await self._notes.replace(name, note, note.model_copy(update={"due_at": self.now})):
            self._looks[name] = self.now + GRACE_MS
            await self._waiting.deliver(event, (), None)
            self.findings.lost[subject] += 1
            logger.warning("Event %s was lost, and has been sent again.", name)

    async def _chase_letter(self, name: str, note: Note, held: Held) -> None:
        """A verdict goes nowhere if Netlify has stopped waiting for it, and lost the event too."""
        assert note.letter is not MISSING
        envelope = parse(note.letter.envelope)
        remakes = envelope.get(REMADE, 0)
        if (due := held.due.get(name)) is not None:
            self._looks[name] = max(due + GRACE_MS, self.now + 1)
        elif name in held.dead or remakes >= _MOST_REMAKES or not self._platform.takes(envelope):
            await self._close(name, note, has_letter=True)
        elif await self._notes.replace(name, note, changed(note, due_at=self.now, resent=True)):
            self._looks[name] = self.now + GRACE_MS
            await self._waiting.deliver(
                owed_event(name, envelope | {REMADE: remakes + 1}), (), None
            )


def is_stuck(note: Note, now: int) -> bool:
    """Whether its event has long waited for its code or its store to be mended."""
    return given(note.troubled_since, now) < now - LATE_MS


async def surviving(work: Awaitable[Any], fallback: Any) -> Any:
    """Trouble with one thing must not hold up the others."""
    try:
        return await work
    except (FedifyNetlifyError, ValueError) as error:
        logger.error("A sweep leaves this to the next: %s", error)
        return fallback
