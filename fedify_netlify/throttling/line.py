"""Everything that the store holds about one limited task: its record, and its waiters."""

import asyncio
import hashlib
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.rounds import Rounds
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import FedifyNetlifyError, OutcomeUnknownError, StoredFormatError
from fedify_netlify.generated.models.limit_record import LimitRecord, Ticket, Waiter
from fedify_netlify.throttling import permits as records
from fedify_netlify.throttling.limits import TICKET, Limit, Limits
from fedify_netlify.throttling.permits import Permits

logger = get_logger()

RECORD_PREFIX = (*OWN_PREFIX, "limits")
WAITER_PREFIX = (*OWN_PREFIX, "throttled")
# Beyond the longest period, so a record ends only once it counts nothing and nothing waits.
_RECORD_LIFETIME = timedelta(days=35)
_TRIES_IN_DOUBT = 8
# Time for a called waiter's event to arrive, so that it is there when its turn comes.
_CALL_AHEAD_MS = 1500

Send = Callable[[dict[str, Any], Sequence[str]], Awaitable[None]]
"""Sends an envelope as a new event, with that chain."""
Edit = Callable[[Permits], object]

_rounds = Rounds()


class _Unchanged(Exception):
    pass


@dataclass
class Visit:
    """What the gate and a host that parks waiters tell each other about one event."""

    event_id: str
    send: Send
    place: str
    """Where it is, was or would be in the line. It is the same whenever the event returns."""
    was_called: bool = False
    carried: int = 0
    """The attempts that it had used when it was parked."""
    is_admitted: bool = False
    due: int | None = None
    """When the rate will let it start, if it heads the line."""


class Line:
    """As one run or waiter sees it. Without a `visit`, nothing is parked and nobody is called."""

    def __init__(
        self, limits: Limits, task: str, store: str, runtime: Runtime, visit: Visit | None
    ) -> None:
        if (kv := limits.find_store(store)) is None:
            raise StoredFormatError(f"Runs of {task!r} wait in the store {store!r}, which is gone.")
        self.task, self.store, self.runtime = task, store, runtime
        # A line that a deploy has left without its limit lets everybody through.
        self.limit = limits.by_task.get(task, Limit()) if store == limits.store else Limit()
        self.token = uuid.uuid4().hex[:16]
        self.event_id = visit.event_id if visit else ""
        self._kv, self._send = kv.strong(), visit.send if visit else None
        digest = hashlib.sha256(stringify([limits.scope, task]).encode()).hexdigest()[:32]
        self._record_key, self._waiter_prefix = (*RECORD_PREFIX, digest), (*WAITER_PREFIX, digest)
        self._store, self._listing_key = kv, (id(kv), self._waiter_prefix)
        self._done: set[str] = set()
        self._has_sent_keeper = False

    @property
    def is_punctual(self) -> bool:
        """The local platform wakes an event on time, where Netlify's scheduler takes minutes."""
        return bool(getattr(self.runtime.clock, "wakes_events_on_time", False))

    async def disconnect(self) -> None:
        """Closes the running loop's connections."""
        await self._kv.aclose()

    async def change(self, edit: Edit) -> Permits:
        """Writes only if the edit changes something, as a crowd of waiters must just read."""
        key = (id(self._store), self._record_key)
        return (await _rounds.share(key, (self, edit), self._write))[self.token]

    async def _write(self, edits: list[tuple["Line", Edit]]) -> dict[str, Permits]:
        """In one request: racing for the record, a crowd would use all its time on lost writes."""
        edited: dict[str, Permits] = {}

        def apply(value: Any) -> Any:
            what = f"The limit record of {self.task!r}"
            record = records.initial() if value is ABSENT else read_stored(LimitRecord, value, what)
            now = self.runtime.now_ms()
            for line, _ in edits:
                edited[line.token] = Permits(record, line.limit, now, line.token)
            before = record.to_wire()
            for line, edit in edits:
                edit(edited[line.token])
            if (after := record.to_wire()) == before:
                raise _Unchanged
            return after

        for tries_left in reversed(range(_TRIES_IN_DOUBT)):
            try:
                await self._kv.update(self._record_key, apply, default=ABSENT, ttl=_RECORD_LIFETIME)
            except _Unchanged:
                pass
            except OutcomeUnknownError:
                if tries_left:
                    continue
                raise
            break
        return edited

    def plan(self, permits: Permits, at: int = 0) -> None:
        """Ends an edit by noting what `carry_out` is to send at that time."""
        if self._send:
            permits.call_next(self._horizon(max(at, permits.now)))
            if permits.keeper and permits.is_unwatched(self.event_id):
                permits.appoint_keeper(self.event_id)

    async def move_on(self, edit: Edit) -> None:
        await self.carry_out(await self._planned(edit))

    async def carry_out(self, permits: Permits) -> None:
        """What is planned and never sent expires, and is then planned again."""
        listed = False
        while self._send:
            places = [place for place in permits.own_calls if place not in self._done]
            self._done.update(places)
            *found, _ = await asyncio.gather(*map(self._call, places), self._send_keeper(permits))
            gone = [place for place, exists in zip(places, found, strict=True) if not exists]
            has_room = permits.wanted_calls(self._horizon(self.runtime.now_ms()))
            must_list = bool(permits.keeper and has_room and not permits.record.upcoming)
            if permits.record.calls and _rounds.is_under_way(self._listing_key):
                # Whoever is called will list, if the listing that is under way misses a waiter.
                must_list = False
            waiting = await self.places() if must_list and not listed else []
            listed |= must_list
            if not gone and not waiting:
                return

            def mend(permits: Permits, gone: list[str] = gone, new: list[str] = waiting) -> None:
                for place in gone:
                    permits.forget(place)
                permits.refill([place for place in new if place not in self._done])

            listed &= not gone
            permits = await self._planned(mend)

    async def join(self, place: str, waiter: Waiter, edit: Edit) -> None:
        """A waiter parks and then reads the record. Others write it and then list the waiters."""
        await self._kv.set(self._waiter_key(place), waiter.to_wire())

        def watched(permits: Permits) -> None:
            edit(permits)
            if permits.wanted_calls(self._horizon(permits.now)):
                # It takes the room itself, or a whole crowd would see that room and list the line.
                permits.refill([place])
            if permits.is_unwatched(self.event_id):
                permits.appoint_keeper(self.event_id)

        await self.move_on(watched)

    async def unpark(self, place: str) -> None:
        await self._kv.delete(self._waiter_key(place))

    async def places(self) -> list[str]:
        """In the order of arrival."""

        async def list_all(_: object) -> list[str]:
            return sorted([key[-1] async for key in self._kv.list_keys(self._waiter_prefix)])

        return await _rounds.share(self._listing_key, None, list_all)

    async def _planned(self, edit: Edit) -> Permits:
        def with_plan(permits: Permits) -> None:
            edit(permits)
            self.plan(permits)

        return await self.change(with_plan)

    def _horizon(self, now: int) -> int:
        return now if self.is_punctual else now + _CALL_AHEAD_MS

    async def _call(self, place: str) -> bool:
        """The waiter stays parked until its event arrives. False if it is there no more."""
        assert self._send
        try:
            if (value := await self._kv.get(key := self._waiter_key(place))) is None:
                return False
            waiter = read_stored(Waiter, value, f"The waiter {list(key)!r}")
            ticket = Ticket(task=self.task, store=self.store, place=place, attempts=waiter.attempts)
            await self._send(
                {**parse(waiter.envelope), TICKET: ticket.to_wire()}, waiter.event_chain
            )
        except (StoredFormatError, ValueError, TypeError) as error:
            logger.error("The waiter %r of %r is passed over: %s", place, self.task, error)
            return False
        except FedifyNetlifyError as error:
            logger.warning("A run of %r is left to its line's keeper: %s", self.task, error)
        return True

    async def _send_keeper(self, permits: Permits) -> None:
        assert self._send
        if permits.keeper and permits.keeper.token == self.token and not self._has_sent_keeper:
            self._has_sent_keeper = True
            ticket = Ticket(task=self.task, store=self.store, keeper=self.token)
            # The message is there for the queue's filter, and never runs.
            message = {"type": "task", "taskName": self.task}
            await self._send({"message": message, TICKET: ticket.to_wire()}, ())

    def _waiter_key(self, place: str) -> tuple[str, ...]:
        return (*self._waiter_prefix, place)


async def places_by_task(limits: Limits, runtime: Runtime) -> dict[str, list[str]]:
    """Only the tasks that have waiters."""
    lines = [Line(limits, task, limits.store, runtime, None) for task in limits.by_task]
    return {line.task: places for line in lines if (places := await line.places())}
