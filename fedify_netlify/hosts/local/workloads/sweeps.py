"""Stands for the site's sweep function, on the platform's clock."""

from collections.abc import Coroutine, Iterator
from typing import Any

from fedify_netlify.backends.netlify.settings import is_swept, netlify_queues
from fedify_netlify.backends.netlify.sweeping import site_sweep
from fedify_netlify.config import Site
from fedify_netlify.config.site import InConsumer, in_this_process
from fedify_netlify.durable.waiting import INTERVAL_MINUTES
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.owed import SweepRequest
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.events import Row
from fedify_netlify.hosts.local.lines import logger

_INTERVAL_MS = INTERVAL_MINUTES * 60_000
_SECONDS = 60


class LocalSweeps:
    """A jump of the clock is one firing, however many it passes. So a year goes by quickly."""

    def __init__(
        self, site: Site | None, clock: VirtualClock, in_consumer: InConsumer = in_this_process
    ) -> None:
        self._site, self._clock, self._in_consumer = site, clock, in_consumer
        self._queues = [name for name, queue in netlify_queues(site).items() if is_swept(queue)]
        self._next = clock.now_ms() + _INTERVAL_MS

    def next_due(self) -> int | None:
        return self._next if self._queues else None

    def take_due(self) -> Iterator[Coroutine[Any, Any, None]]:
        if (now := self._clock.now_ms()) >= self._next:
            self._next = now + _INTERVAL_MS
            yield from map(self._run, self._queues)

    async def _run(self, queue: str) -> None:
        assert self._site is not None
        try:
            if await site_sweep(self._site, queue).is_due():
                # As on Netlify, since tidying up after actors takes the user's code.
                await self._in_consumer(_sweep, self._site, queue)
        except FedifyNetlifyError as error:
            logger.error("The sweep of %r failed: %s", queue, error)


async def _sweep(site: Site, queue: str) -> None:
    await site_sweep(site, queue).run(SweepRequest(sweep=True), _SECONDS)


def sweep_request(row: Row) -> SweepRequest | None:
    """If the event is one that asks for a sweep."""
    is_one = row.data is not None and row.data.startswith('{"sweep":true')
    return SweepRequest.from_wire(row.event_data()) if is_one else None
