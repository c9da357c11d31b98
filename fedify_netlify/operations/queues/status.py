"""The state of a site's queues."""

import asyncio
from collections.abc import AsyncGenerator
from datetime import timedelta

from fedify_netlify.backend_api.command_lines import command_line
from fedify_netlify.backend_api.queue_admin import QueueAdmin
from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.config import Site
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.kv import instant_of
from fedify_netlify.generated.models.queue_reports import QueueStatus, Status
from fedify_netlify.operations.queues.admins import chosen_queues, open_admins
from fedify_netlify.operations.queues.servers import with_circuits

# Reported when no back end has a limit, since a monitor may divide by it.
_NOMINAL_BACKLOG_LIMIT = 2_000


async def read_status(
    site: Site,
    *,
    queue: str | None = None,
    all_keys: bool = False,
    progress: OnProgress | None = None,
) -> Status:
    """Only reads. `all_keys` reads every ordering key's state, however many Blobs holds."""
    names = chosen_queues(site, queue)
    async with open_admins(site, names, progress) as admins:
        return await _read(site, names, admins, all_keys)


async def watch_status(
    site: Site,
    *,
    interval: Duration = timedelta(seconds=10),
    queue: str | None = None,
    all_keys: bool = False,
) -> AsyncGenerator[Status]:
    """Yields the status again and again. An event that has not moved is read only once."""
    names, pause = chosen_queues(site, queue), as_timedelta(interval, "interval")
    if pause <= timedelta(0):
        raise ValueError("interval must be positive.")
    async with open_admins(site, names) as admins:
        while True:
            yield await _read(site, names, admins, all_keys)
            await asyncio.sleep(pause.total_seconds())


async def _read(site: Site, names: list[str], admins: list[QueueAdmin], all_keys: bool) -> Status:
    parts = [await admin.status(all_keys=all_keys) for admin in admins]
    queues = sorted((q for part in parts for q in part.queues), key=lambda q: names.index(q.name))
    problems = [problem for part in parts for problem in part.problems]
    problems += [problem for queue in queues for problem in _queue_problems(site, queue)]
    return Status(
        read_at=max((part.read_at for part in parts), default=instant_of(site.runtime.now_ms())),
        queues=[await with_circuits(site, queue) for queue in queues],
        other_events={name: number for part in parts for name, number in part.other_events.items()},
        backlog=max((part.backlog for part in parts), default=0),
        backlog_limit=max((part.backlog_limit for part in parts), default=0)
        or _NOMINAL_BACKLOG_LIMIT,
        problems=problems,
    )


def _queue_problems(site: Site, queue: QueueStatus) -> list[str]:
    problems = []
    if stuck := sum(key.stuck for key in queue.keys):
        problems.append(f"Stuck ordering keys in {queue.name}: {stuck:,}.")
    if dead := queue.counts.get(DEAD):
        command = command_line(site, "dead-letters", "list", "--queue", queue.name)
        problems.append(f"Dead letters in {queue.name}: {dead:,}. See: {command}")
    if queue.ordered_without_store:
        problems.append(
            f"The events of {queue.name} have ordering keys, which cannot be checked until "
            "`ordering: {store: NAME}` in the YAML names the store that holds their state."
        )
    return problems
