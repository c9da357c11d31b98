"""Reads the queues' status again and again, and remembers its counts for the plot."""

from collections import deque
from collections.abc import AsyncGenerator
from datetime import datetime
from typing import NamedTuple

from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.config import Site
from fedify_netlify.operations import Status, watch_status

_SAMPLES = 1000


class Sample(NamedTuple):
    at: datetime
    backlog: int
    dead: int


class Watch:
    def __init__(self, site: Site) -> None:
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES)
        self._site = site
        self._rounds: AsyncGenerator[Status] | None = None

    async def status(self) -> Status:
        """One call at a time. An event that has not moved is not read again."""
        rounds, self._rounds = self._rounds or watch_status(self._site, interval="1ms"), None
        status = await anext(rounds)
        # Kept only after a success, since a failure ends it.
        self._rounds = rounds
        dead = sum(queue.counts.get(DEAD, 0) for queue in status.queues)
        # Not what sleeps: that may be only the timeout of a job that has long gone on, or ended.
        backlog = sum(queue.due + sum(queue.throttled.values()) for queue in status.queues)
        self.samples.append(Sample(status.read_at, backlog, dead))
        return status
