"""Everything that the store holds about one limited task: its record, and its waiters."""

import asyncio
import hashlib
import uuid
from collections.abc import Callable
from datetime import timedelta

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.concurrency.rounds import Rounds
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import OWN_PREFIX
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, or_missing, read_stored
from fedify_netlify.durable.record import Record
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import FedifyNetlifyError, StoredFormatError
from fedify_netlify.generated.models.limit_record import LimitRecord, Ticket, Waiter
from fedify_netlify.text.logs import get_logger
from fedify_netlify.throttling import permits as records
from fedify_netlify.throttling.limits import TICKET, Limit, Limits
from fedify_netlify.throttling.permits import Permits

logger = get_logger()

RECORD_PREFIX = key_prefixes.LIMITS
WAITER_PREFIX = (*OWN_PREFIX, "throttled")
# Beyond the longest period, so a record ends only once it counts nothing and nothing waits.
_RECORD_LIFETIME = timedelta(days=35)
# Beyond its period, and longer than any run.
_IDLE_KEYS_LIFETIME = timedelta(hours=1)
# Time for a called waiter's event to arrive, so that it is there when its turn comes.
_CALL_AHEAD_MS = 1500

Edit = Callable[[Permits], object]

_rounds = Rounds()


class Line:
    """As one run or waiter sees it. Without `waiting`, nothing is parked and nobody is called."""

    def __init__(
        self,
        limits: Limits,
        task: str,
        store: str,
        runtime: Runtime,
        waiting: Waiting | None,
        key: str | None = None,
    ) -> None:
        if (kv := limits.find_store(store)) is None:
            raise StoredFormatError(f"Runs of {task!r} wait in the store {store!r}, which is gone.")
        self.task, self.store, self.runtime, self.waiting = task, store, runtime, waiting
        # A line that a deploy has left without its limit lets everybody through.
        self.limit = limits.by_task.get(task, Limit()) if store == limits.store else Limit()
        self.token = uuid.uuid4().hex[:16]
        self.kv = kv.strong()
        self.key = key
        name = [limits.scope, task, key] if key else [limits.scope, task]
        self.digest = hashlib.sha256(stringify(name).encode()).hexdigest()[:32]
        stored_at, lifetime = (*RECORD_PREFIX, self.digest), _RECORD_LIFETIME
        if key:
            period = timedelta(milliseconds=self.limit.rate.period_ms if self.limit.rate else 0)
            stored_at, lifetime = (
                (*key_prefixes.KEY_LIMITS, self.digest),
                period + _IDLE_KEYS_LIFETIME,
            )
        what = f"The limit record of {task!r}"
        self._record = Record(kv, stored_at, runtime, records.initial(), what, lifetime)
        self._waiter_prefix = (*WAITER_PREFIX, self.digest)
        self._writing_key, self._listing_key = (kv, stored_at), (kv, self._waiter_prefix)
        self._done: set[str] = set()

    async def change(self, edit: Edit) -> Permits:
        """Writes only if the edit changes something, as a crowd of waiters must just read."""
        return (await _rounds.share(self._writing_key, (self, edit), self._write))[self.token]

    async def _write(self, edits: list[tuple["Line", Edit]]) -> dict[str, Permits]:
        """In one request: racing for the record, a crowd would use all its time on lost writes."""
        edited: dict[str, Permits] = {}

        def apply(stored: LimitRecord) -> LimitRecord:
            record, now = stored.model_copy(deep=True), self.runtime.now_ms()
            for line, _ in edits:
                edited[line.token] = Permits(record, line.limit, now, line.token)
            # What has only expired is not worth a write.
            before = record.to_wire()
            for line, edit in edits:
                edit(edited[line.token])
            return stored if record.to_wire() == before else record

        await self._record.change(apply)
        return edited

    def plan(self, permits: Permits, at: int = 0) -> None:
        """Ends an edit by noting what `carry_out` is to send at that time."""
        if self.waiting:
            permits.call_next(max(at, permits.now) + _CALL_AHEAD_MS)

    async def move_on(self, edit: Edit) -> Permits:
        return await self.carry_out(await self._planned(edit))

    async def carry_out(self, permits: Permits) -> Permits:
        """What is planned and never sent expires, and is then planned again."""
        listed = False
        while self.waiting:
            places = [place for place in permits.own_calls if place not in self._done]
            self._done.update(places)
            found = await asyncio.gather(*map(self._call, places))
            gone = [place for place, exists in zip(places, found, strict=True) if not exists]
            has_room = permits.wanted_calls(self.runtime.now_ms() + _CALL_AHEAD_MS)
            must_list = bool(permits.has_waiters and has_room and not permits.record.upcoming)
            if permits.record.calls and _rounds.is_under_way(self._listing_key):
                # Whoever is called will list, if the listing that is under way misses a waiter.
                must_list = False
            waiters = await self.places() if must_list and not listed else []
            listed |= must_list
            if not gone and not waiters:
                break

            def mend(permits: Permits, gone: list[str] = gone, new: list[str] = waiters) -> None:
                for place in gone:
                    permits.forget(place)
                permits.refill([place for place in new if place not in self._done])

            listed &= not gone
            permits = await self._planned(mend)
        return permits

    async def join(self, place: str, waiter: Waiter, edit: Edit) -> None:
        """A waiter parks and then reads the record. Others write it and then list the waiters."""
        assert self.waiting
        await self.kv.set(self._waiter_key(place), waiter.to_wire())

        def joined(permits: Permits) -> None:
            edit(permits)
            permits.record.has_waiters = True
            if permits.wanted_calls(permits.now + _CALL_AHEAD_MS):
                # It takes the room itself, or a whole crowd would see that room and list the line.
                permits.refill([place])

        await asyncio.gather(self.move_on(joined), self.waiting.book_sweep())

    async def unpark(self, place: str) -> None:
        await self.kv.delete(self._waiter_key(place))

    async def places(self) -> list[str]:
        """In the order of arrival."""

        async def list_all(_: object) -> list[str]:
            return sorted([key[-1] async for key in self.kv.list_keys(self._waiter_prefix)])

        return await _rounds.share(self._listing_key, None, list_all)

    async def _planned(self, edit: Edit) -> Permits:
        def with_plan(permits: Permits) -> None:
            edit(permits)
            self.plan(permits)

        return await self.change(with_plan)

    async def _call(self, place: str) -> bool:
        """The waiter stays parked until its event arrives. False if it is there no more."""
        assert self.waiting
        try:
            if (value := await self.kv.get(key := self._waiter_key(place))) is None:
                return False
            waiter = read_stored(Waiter, value, f"The waiter {list(key)!r}")
            ticket = Ticket(
                task=self.task,
                store=self.store,
                place=place,
                attempts=waiter.attempts,
                key=or_missing(self.key),
            )
            envelope = {**parse(waiter.envelope), TICKET: ticket.to_wire()}
            await self.waiting.send(envelope, waiter.event_chain)
        except (StoredFormatError, ValueError, TypeError) as error:
            logger.error("The waiter %r of %r is passed over: %s", place, self.task, error)
            return False
        except FedifyNetlifyError as error:
            logger.warning("A run of %r is left to the sweep: %s", self.task, error)
        return True

    def _waiter_key(self, place: str) -> tuple[str, ...]:
        return (*self._waiter_prefix, place)


async def places_by_line(limits: Limits) -> dict[str, list[str]]:
    """By each line's digest, whichever queue of the store it is of."""
    places: dict[str, list[str]] = {}
    if kv := limits.find_store(limits.store):
        async for *_, digest, place in kv.strong().list_keys(WAITER_PREFIX):
            places.setdefault(digest, []).append(place)
    return {digest: sorted(waiters) for digest, waiters in places.items()}


async def line_of_waiter(
    limits: Limits, digest: str, place: str, runtime: Runtime, waiting: Waiting | None
) -> tuple[Line, Waiter] | None:
    """None if it has left. If it is another queue's, the line has another digest."""
    kv, key = limits.find_store(limits.store), (*WAITER_PREFIX, digest, place)
    if kv is None or (stored := await kv.strong().get(key)) is None:
        return None
    waiter = read_stored(Waiter, stored, f"The waiter {list(key)!r}")
    task = str(parse(waiter.envelope)["message"]["taskName"])
    return Line(limits, task, limits.store, runtime, waiting, given(waiter.key, None)), waiter


async def places_by_task(limits: Limits, runtime: Runtime) -> dict[str, list[str]]:
    """Only the tasks that have waiters."""
    tasks = {
        Line(limits, task, limits.store, runtime, None).digest: task for task in limits.by_task
    }
    by_task: dict[str, list[str]] = {}

    async def count(listed: tuple[str, list[str]]) -> None:
        digest, places = listed
        if digest not in tasks:
            found = await line_of_waiter(limits, digest, places[-1], runtime, None)
            if found is None or found[0].digest != digest:
                return
            tasks[digest] = found[0].task
        by_task.setdefault(tasks[digest], []).extend(places)

    await read_each(count, (await places_by_line(limits)).items() if tasks else ())
    return by_task
