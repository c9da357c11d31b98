import time
from typing import Any, get_args

from fedify_netlify.config import Site
from fedify_netlify.core.wire import given
from fedify_netlify.dashboard.board import (
    MEND_FIRST,
    PAGE_ROWS,
    Board,
    Change,
    Fields,
    Notice,
    Visit,
)
from fedify_netlify.dashboard.forms import form_fields, json_in, payload_in
from fedify_netlify.generated.models.job_reports import JobPage, JobSummary, TaskDescription
from fedify_netlify.operations import (
    RefusedError,
    cancel_job,
    enqueue_job,
    list_jobs,
    list_tasks,
    read_job,
    send_job_event,
)
from fedify_netlify.operations.jobs.actions import check_job, check_job_event
from fedify_netlify.text.printing import printable_json
from fedify_netlify.text.redaction import redacted

_STATES = get_args(JobSummary.model_fields["state"].annotation)
_SEARCH_SECONDS = 2


async def show_list(visit: Visit) -> dict[str, Any]:
    queues = _queues_with_jobs(visit.board.site)
    filters = {name: visit.query.get(name) for name in ("queue", "task", "state", "key", "cursor")}
    readings, page = visit.board.readings, None
    if queues:
        page = await readings.get(
            f"jobs {filters}", lambda: _search(visit, filters), visit.is_refresh
        )
    return {"page": page, "queues": queues, "states": _STATES, "full_page": PAGE_ROWS}


async def _search(visit: Visit, filters: dict[str, str | None]) -> JobPage:
    """A visit is answered at once. Refreshes then fill a page that its filter has left short."""
    board, until = visit.board, time.monotonic() + _SEARCH_SECONDS * visit.is_refresh
    jobs: list[JobSummary] = []
    while True:
        page = await list_jobs(board.site, limit=PAGE_ROWS - len(jobs), **filters)
        jobs += page.jobs
        may_go_on = time.monotonic() < until and board.readings.has_requests_to_spare()
        if not (may_go_on and page.cursor and len(jobs) < PAGE_ROWS):
            return JobPage(jobs=jobs, cursor=page.cursor)
        filters = {**filters, "cursor": page.cursor}


async def show_one(visit: Visit) -> dict[str, Any]:
    job_id, queue = visit.query.get("id", ""), visit.query.get("queue")
    return {"job": await visit.read(read_job, job_id, queue=queue)}


async def show_form(visit: Visit) -> dict[str, Any]:
    if visit.board.problem:
        raise RefusedError(MEND_FIRST)
    site, query = visit.board.site, visit.query
    task = _task(site, query.get("queue", ""), query["task"]) if "task" in query else None
    fields = task and form_fields(task.payload_schema)
    return {"tasks": [] if task else list_tasks(site), "task": task, "fields": fields}


async def enqueue(board: Board, form: Fields) -> Change:
    site = board.site
    task = _task(site, form.get("queue", ""), form.get("task", ""))
    payload = payload_in(form, task.payload_schema) if task.takes_payload else None
    delay, key = form.get("delay"), form.get("key")
    check_job(site, task.queue, task.name, payload, delay=delay, ordering_key=key)

    async def perform() -> Notice:
        job_id = await enqueue_job(
            site, task.queue, task.name, payload, delay=delay, ordering_key=key
        )
        is_kept = task.queue in _queues_with_jobs(site)
        return Notice(
            [f"Enqueued {task.name}."], then=f"job?id={job_id}" if is_kept else "overview"
        )

    when = f", in {delay}" * bool(delay) + f", on the key {key}" * bool(key)
    plan = [f"Enqueue {task.name} in {task.queue}{when}.", *_json_lines(payload)]
    return Change("Enqueue", plan, perform)


async def cancel(board: Board, form: Fields) -> Change:
    job = await read_job(board.site, form.get("id", ""), queue=form.get("queue"))

    async def perform() -> Notice:
        if await cancel_job(board.site, job.id, queue=job.queue):
            return Notice([f"Cancelled {job.task}."])
        return Notice(["The job had already ended."], is_good=False)

    plan = [f"Cancel {job.task} ({job.id}).", "What it has already done is not undone."]
    return Change("Cancel the job", plan, perform)


async def send(board: Board, form: Fields) -> Change:
    job = await read_job(board.site, form.get("id", ""), queue=form.get("queue"))
    name, data = form.get("name", ""), json_in(form.get("data", "true"), "Data")
    check_job_event(name, data)

    async def perform() -> Notice:
        if await send_job_event(board.site, job.id, name, data, queue=job.queue):
            return Notice([f"Sent {name}."])
        return Notice(["The job had already ended."], is_good=False)

    return Change("Send", [f"Send {name} to {job.task} ({job.id}).", *_json_lines(data)], perform)


def _task(site: Site, queue: str, name: str) -> TaskDescription:
    for task in list_tasks(site, queue):
        if task.name == name:
            return task
    raise RefusedError(f"The queue {queue!r} has no task {name!r}.")


def _queues_with_jobs(site: Site) -> list[str]:
    return [name for name, queue in site.queue_configs.items() if given(queue.jobs, None)]


def _json_lines(value: object) -> list[str]:
    return [] if value is None else printable_json(redacted(value), indent=2).split("\n")
