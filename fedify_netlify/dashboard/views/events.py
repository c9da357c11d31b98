from contextlib import suppress
from typing import Any

from fedify_netlify.backend_api.queue_reports import QueuedEvent
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.config import Site
from fedify_netlify.dashboard.board import PAGE_ROWS, Visit
from fedify_netlify.dashboard.views.overview import current_status
from fedify_netlify.errors import JobNotFoundError
from fedify_netlify.operations.jobs.actions import job_id_in
from fedify_netlify.operations.queues.browsing import list_events

_STATES = ("due", "pending", "delayed", "hibernating", "processing")


async def show(visit: Visit) -> dict[str, Any]:
    queue, state, name = map(visit.query.get, ("queue", "state", "name"))
    if state not in (None, *_STATES):
        raise ValueError(f"The state is one of {', '.join(_STATES)}.")
    rows, total = await visit.read(_page, queue, state, name, visit.page)
    queues = (await current_status(visit)).queues if state == "due" else ()
    return {
        "rows": rows,
        "total": total,
        "has_more": total > visit.page * PAGE_ROWS,
        "states": _STATES,
        "limited": [each for each in queues if queue in (None, each.name)],
    }


async def _page(
    site: Site, queue: str | None, state: str | None, name: str | None, page: int
) -> tuple[list[Any], int]:
    async def with_its_job(event: QueuedEvent) -> tuple[QueuedEvent, Any]:
        if job_id := job_id_in(site, event.queue, event._message):
            with suppress(JobNotFoundError):
                return event, await site.federation(event.queue).job(job_id).status()
        return event, None

    events, total = await list_events(site, queue, state, name, (page - 1) * PAGE_ROWS, PAGE_ROWS)
    return await read_each(with_its_job, events), total
