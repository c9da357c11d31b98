from functools import partial
from typing import Any, get_args

from fedify_netlify.core.messages import CHUNK_TASK
from fedify_netlify.core.wire import given
from fedify_netlify.dashboard.board import PAGE_ROWS, Board, Visit
from fedify_netlify.dashboard.keys import key_in
from fedify_netlify.dashboard.wording import MEND_FIRST
from fedify_netlify.generated.models.job_reports import JobSummary, TaskDescription
from fedify_netlify.operations import RefusedError, TimelineEntry, read_job
from fedify_netlify.operations.jobs.actions import describe_tasks
from fedify_netlify.operations.jobs.listing import search_jobs
from fedify_netlify.tasks.schedules import scheduled_tasks

_STATES = get_args(JobSummary.model_fields["state"].annotation)
_PLAN, _END_OF_CHILD = " (plan)", "end of child "


async def show_list(visit: Visit) -> dict[str, Any]:
    configs, query = visit.board.site.queue_configs, visit.query
    queues = [name for name, queue in configs.items() if given(queue.jobs, None)]
    filters = {name: query.get(name) for name in ("queue", "state", "parent", "cursor")}
    filters |= {name: key_in(query.get(name, "")) or None for name in ("task", "key")}
    readings, page = visit.board.readings, None
    if queues:
        search = partial(search_jobs, visit.board.site, PAGE_ROWS, filters, visit.patience())
        page = await readings.get(f"jobs {filters}", search, visit.is_refresh)
    return {
        "page": page,
        "queues": queues,
        "states": _STATES,
        "full_page": PAGE_ROWS,
        "awaited": awaited_events,
    }


async def show_one(visit: Visit) -> dict[str, Any]:
    job = await visit.read(read_job, visit.query.get("id", ""), queue=visit.query.get("queue"))
    scheduled = [(task.queue, task.name) for task in scheduled_tasks(visit.board.site.config)]
    is_run = isinstance(job.payload, dict) and "scheduledAt" in job.payload
    timeline, is_chunk = _without_bookkeeping(job.timeline), job.task == CHUNK_TASK
    if is_chunk:
        timeline = [entry for entry in timeline if entry.kind != "step" or entry.error]
    steps = [entry for entry in timeline if entry.kind == "step" and not entry.name.endswith(_PLAN)]
    return {
        "job": job,
        "timeline": timeline,
        "is_chunk": is_chunk,
        "plan_suffix": _PLAN,
        "awaited": awaited_events(job),
        "is_scheduled": is_run and (job.queue, job.task) in scheduled,
        "steps": list(dict.fromkeys(step.name for step in steps))[:PAGE_ROWS],
    }


def awaited_events(job: JobSummary) -> list[str]:
    """Those that its own code waits for."""
    return [name for name in job.waiting_for if not name.startswith(_END_OF_CHILD)]


def _without_bookkeeping(timeline: list[TimelineEntry]) -> list[TimelineEntry]:
    """`ctx.call` and `ctx.map` take many steps, of which only the first and failures are news."""
    calls = {entry.name.removesuffix(_PLAN) for entry in timeline if entry.name.endswith(_PLAN)}

    def is_news(entry: TimelineEntry) -> bool:
        call, bracket, _ = entry.name.rpartition(" (")
        is_own = (bracket and call in calls) or entry.name.startswith(_END_OF_CHILD)
        return not is_own or entry.name.endswith(_PLAN) or bool(entry.error)

    return list(filter(is_news, timeline))


async def show_form(visit: Visit) -> dict[str, Any]:
    if visit.board.problem:
        raise RefusedError(MEND_FIRST)
    board, query = visit.board, visit.query
    if "task" in query:
        return {"tasks": [], "task": await task_named(board, query.get("queue", ""), query["task"])}
    return {"tasks": await describe_tasks(board.site, None, board.in_consumer), "task": None}


async def task_named(board: Board, queue: str, name: str) -> TaskDescription:
    for task in await describe_tasks(board.site, queue, board.in_consumer):
        if task.name == name:
            return task
    raise RefusedError(f"The queue {queue!r} has no task {name!r}.")
