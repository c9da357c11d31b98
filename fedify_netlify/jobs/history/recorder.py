"""Adds entries to a job's history. Each waits for the next write, unless something hangs on it."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.wire import or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import HistoryEntry, StoredEvent
from fedify_netlify.jobs.history.calls import Call
from fedify_netlify.jobs.history.entries import identity, struck_out
from fedify_netlify.jobs.history.replay import Replay
from fedify_netlify.jobs.run import Run
from fedify_netlify.jobs.store import MAX_STEPS


class Recorder:
    def __init__(self, run: Run, stored: Sequence[HistoryEntry], code: str, replay: Replay) -> None:
        self._run, self._code, self._replay = run, code, replay
        self._last_number = max((entry.number for entry in stored), default=0)
        self._has_effects = self._decides_a_branch = False

    def check_room(self, more: int = 0) -> None:
        if self._run.call_count + more >= MAX_STEPS:
            raise DoNotRetry(
                f"A job has at most {MAX_STEPS:,} steps and waits. Enqueue a new job for the rest."
            )

    def begin(self, call: Call) -> None:
        """For a wait, whose end must stay where it is however often the job is replayed."""
        if call.entry is None:
            if call.kind != "timer":
                self.check_room()
            self._add(call)

    def end(self, call: Call, *, is_raced: bool = False, **members: Any) -> HistoryEntry:
        entry = self._add(call, ended_at=self._run.now(), **members)
        if call.kind == "step" and entry.outcome != "failed":
            self._has_effects = True
            self._run.note_progress()
        # A sleep or timer that nothing races ends the same way again if this entry is lost.
        self._decides_a_branch |= is_raced or call.kind in ("step", "event")
        return entry

    def cancel(self, call: Call) -> None:
        if call.kind == "step" or call.entry:
            self._add(call, ended_at=self._run.now(), outcome="cancelled")

    async def take(self, call: Call, event: StoredEvent) -> HistoryEntry:
        """An event moves from the mailbox to the history in one write, so it is never lost."""
        entry = self.end(call, value=event.data)
        await self._flush(taking=event)
        return entry

    async def set_aside(self, event: StoredEvent, reason: str) -> None:
        self._last_number += 1
        entry = HistoryEntry.model_construct(
            kind="event",
            name=event.name,
            number=self._last_number,
            digest="",
            started_at=event.sent_at,
            ended_at=self._run.now(),
            value=event.data,
            outcome="refused",
            reason=reason,
        )
        self._run.unwritten.append(entry)
        await self._flush(taking=event)

    async def flush_if_effects(self) -> None:
        """Before the code hears of a step: one that has returned must never run again."""
        if self._has_effects:
            await self._flush()

    async def flush_if_acted_on(self) -> None:
        """Before a step starts: no replay may then take another way than the one that led to it."""
        if self._decides_a_branch:
            await self._flush()

    def forget(self, provisional: Collection[HistoryEntry]) -> None:
        """For an attempt that failed: the next tries these again, and what they cut off."""
        unwritten, calls = self._run.unwritten, {identity(entry): entry for entry in provisional}
        dropped = {id(entry) for entry in unwritten if entry.kind == "timer"}
        dropped |= {id(entry) for entry in unwritten if entry.outcome == "cancelled"}
        unwritten[:] = [entry for entry in unwritten if id(entry) not in dropped]
        unwritten += [struck_out(e, "forgotten") for e in calls.values() if id(e) not in dropped]

    def drop_timers(self) -> None:
        """For a job that is done."""
        self._run.unwritten[:] = [entry for entry in self._run.unwritten if entry.kind != "timer"]

    async def _flush(self, taking: StoredEvent | None = None) -> None:
        self._has_effects = self._decides_a_branch = False
        await self._run.flush(taking)

    def _add(self, call: Call, **members: Any) -> HistoryEntry:
        members |= {"code": self._code, "before": or_missing(self._replay.position)}
        if first := call.entry:
            blank = dict.fromkeys(("value", "changes", "reason", "outcome"), MISSING)
            entry = first.model_copy(update=blank | members)
        else:
            self._last_number += 1
            entry = call.entry = HistoryEntry.model_construct(
                kind=call.kind,
                name=call.name,
                number=self._last_number,
                digest=call.digest,
                place=call.place,
                count=call.count,
                subject=or_missing(call.subject or None),
                started_at=call.started_at,
                until=or_missing(call.until),
                **members,
            )
            self._run.call_count += call.kind != "timer"
        self._run.unwritten.append(entry)
        return entry
