"""Gives a Netlify queue its sweep."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.backends.netlify.envelopes import Position, position_of
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.backends.netlify.settings import netlify_queues, takes_event
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.durable import alerts
from fedify_netlify.durable.cleaning import clean_for_queue
from fedify_netlify.durable.notes import GRACE_MS, booked_time
from fedify_netlify.durable.overdue import Held
from fedify_netlify.durable.sweep import FindWaiters, Sweep, Upkeep, sweep_record
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import AuthenticationError, MissingCredentialsError, StoredFormatError
from fedify_netlify.ordering.gaps import GapPolicy
from fedify_netlify.ordering.sweeping import KeySweep
from fedify_netlify.text.logs import get_logger
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.sweeping import LineSweep

logger = get_logger()

# Each stored event of the queue takes a request, and the invocation has other work to do.
_SECONDS_FOR_EVENTS = 10


def queue_sweep(
    queue: NetlifyMessageQueue, limits: Limits, waiting: Waiting, upkeep: Upkeep | None
) -> Sweep:
    """For one run."""
    finders: list[FindWaiters] = [LineSweep(limits, waiting).find]
    if isinstance(kv := queue.ordering_kv, CasKvStore):
        timeout = queue.ordering_gap_timeout
        gaps = GapPolicy(timeout, _ToCome(waiting).of_key) if timeout else None
        finders.append(KeySweep(kv, queue.driver.ledger, waiting, gaps).find)
    return Sweep(waiting, finders, upkeep)


def site_sweep(site: SiteView, name: str) -> Sweep:
    queue = site.queues[name]
    return queue_sweep(queue, Limits.of(site, name), queue.driver.waiting(), upkeep_of(site, name))


def upkeep_of(site: SiteView, name: str) -> Upkeep:
    config = netlify_queues(site)[name]
    webhook = setting(site.config, "alerts", "webhook")
    return Upkeep(
        NetlifyEvents(site.runtime, partial(takes_event, config)),
        partial(clean_for_queue, site, name),
        partial(alerts.tell, webhook=webhook, runtime=site.runtime),
    )


@dataclass(frozen=True)
class NetlifyEvents:
    runtime: Runtime
    takes: Callable[[object], bool]

    async def held(self) -> Held:
        try:
            async with StateStores(self.runtime) as stores:
                refs = await stores.everything()
        except StoredFormatError as error:
            # A message that runs twice is better than a lost one.
            logger.error("Whatever is overdue counts as lost: %s", error)
            refs = []
        live = sorted((ref for ref in refs if ref.state != DEAD), key=lambda ref: ref.due)
        due = {ref.event_id: int(max(ref.due, ref.stored_at)) for ref in live}
        return Held(due, {ref.event_id for ref in refs if ref.state == DEAD})


class _ToCome:
    """The ordered messages that may still arrive. They are read once, for the first gap."""

    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        self._reading: asyncio.Task[dict[Position, int] | None] | None = None

    async def of_key(self, key: str) -> dict[int, int] | None:
        self._reading = self._reading or asyncio.ensure_future(self._read())
        if (found := await self._reading) is None:
            return None
        return {position.sequence: due for position, due in found.items() if position.key == key}

    async def _read(self) -> dict[Position, int] | None:
        noted, held = await asyncio.gather(self._noted(), self._held())
        return None if held is None and not noted else noted | (held or {})

    async def _noted(self) -> dict[Position, int]:
        """The sweep sends these again if they are lost. A later one has its delay on record."""
        if (notes := self._waiting.notes) is None:
            return {}
        swept = (await sweep_record(notes).read()).queues.get(notes.queue)
        names = {name async for name in notes.names() if booked_time(name) is None}
        soon = notes.runtime.now_ms() + GRACE_MS
        due = [name for name in names if not swept or swept.looks.get(name, 0) <= soon]
        return {
            position: note.due_at
            for name, note in zip(due, await read_each(notes.read, due), strict=True)
            for event in (note.events if note else ())
            if note and (event.event_id == name or event.event_id not in names)
            if (position := position_of(parse(event.envelope)))
        }

    async def _held(self) -> dict[Position, int] | None:
        """None if that cannot be known here. A passing failure is raised."""
        queue = self._waiting.queue
        try:
            async with (
                StateStores(self._waiting.runtime) as stores,
                asyncio.timeout(_SECONDS_FOR_EVENTS),
            ):
                refs = [ref for ref in await stores.everything() if ref.state != DEAD]
                events = await stores.sight([ref for ref in refs if ref.event_name == queue])
        except MissingCredentialsError:
            return None
        except (AuthenticationError, StoredFormatError, TimeoutError) as error:
            logger.warning("Could not see which messages of %r Netlify holds: %r", queue, error)
            return None
        return {
            event.position: int(event.ref.due)
            for event in sorted(events, key=lambda event: event.ref.due)
            if event.position and event.ref.state != DEAD
        }
