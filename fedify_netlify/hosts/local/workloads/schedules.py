"""Stands for the site's scheduled functions, on the platform's clock."""

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from fedify_netlify.config import Site
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.tasks.schedules import ScheduledTask, scheduled_tasks

# As long as the deployed sweep looks back for a slot that was missed.
_CATCH_UP_SECONDS = 7 * 86_400


class LocalSchedules:
    """The first slot is the first after `since`, which by default is now."""

    def __init__(self, site: Site | None, clock: VirtualClock, since: float | None = None) -> None:
        self._site = site
        self._clock = clock
        self._tasks = scheduled_tasks(site.config) if site else []
        self._next: dict[ScheduledTask, int] = {}
        self._paused_at: float | None = None
        self.since = since or clock.now()
        """The slots up to this time have been dealt with."""
        self._pass_over(self.since)

    def next_due(self) -> int | None:
        """In milliseconds."""
        return min(self._next.values()) * 1000 if self._next and self._paused_at is None else None

    def take_due(self) -> Iterator[Coroutine[Any, Any, None]]:
        """As on Netlify, of the slots that have passed only the latest runs, unless it is old."""
        now = self._paused_at or self._clock.now_ms() / 1000
        if self._site:
            self.since = now
        for task, due in self._next.items():
            if due > now:
                continue
            latest = None
            for slot in task.cron.slots_after(max(due - 1, now - _CATCH_UP_SECONDS)):
                if slot > now:
                    self._next[task] = slot
                    break
                latest = slot
            if latest != due:
                logger.warning("The clock jumped over a scheduled run of %r.", task.name)
            if latest is not None:
                yield self._enqueue(task, latest)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What is due already still runs."""
        self._paused_at = self._clock.now_ms() / 1000
        try:
            yield
        finally:
            self._paused_at = None
            self._pass_over(self._clock.now())

    def _pass_over(self, time: float) -> None:
        self.since = time
        self._next = {task: next(task.cron.slots_after(time)) for task in self._tasks}

    async def _enqueue(self, task: ScheduledTask, slot: int) -> None:
        from fedify_netlify.operations.schedules import enqueue_run

        assert self._site
        try:
            await enqueue_run(self._site, task, slot * 1000, manual=False)
        except FedifyNetlifyError as error:
            logger.error("The schedule could not enqueue %r: %s", task.name, error)
