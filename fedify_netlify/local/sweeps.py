"""Stands for the site's sweep function, on the platform's clock."""

from collections.abc import Coroutine, Iterator
from typing import Any

from fedify_netlify.config import Site
from fedify_netlify.durable.sweep import INTERVAL_MINUTES, Sweep
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.local.clock import VirtualClock
from fedify_netlify.local.lines import logger
from fedify_netlify.netlify.settings import netlify_queues
from fedify_netlify.netlify.sweeping import sweep_of

_INTERVAL_MS = INTERVAL_MINUTES * 60_000
_SECONDS = 60


class LocalSweeps:
    """A jump of the clock is one firing, however many it passes. So a year goes by quickly."""

    def __init__(self, site: Site | None, clock: VirtualClock) -> None:
        self._clock = clock
        self._sweeps = [s for name in netlify_queues(site) if site and (s := sweep_of(site, name))]
        self._next = clock.now_ms() + _INTERVAL_MS

    def next_due(self) -> int | None:
        return self._next if self._sweeps else None

    def take_due(self) -> Iterator[Coroutine[Any, Any, None]]:
        if (now := self._clock.now_ms()) >= self._next:
            self._next = now + _INTERVAL_MS
            yield from map(_run, self._sweeps)


async def _run(sweep: Sweep) -> None:
    try:
        if await sweep.is_due():
            await sweep.run(_SECONDS)
    except FedifyNetlifyError as error:
        logger.error("The sweep of %r failed: %s", sweep.notes.queue, error)
