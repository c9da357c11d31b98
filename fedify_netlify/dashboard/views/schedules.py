from functools import partial
from typing import Any

from fedify_netlify.dashboard.board import Board, Change, Form, Notice, Visit
from fedify_netlify.dashboard.views.job_changes import enqueued
from fedify_netlify.operations import list_schedules, run_schedule
from fedify_netlify.operations.jobs.actions import is_job
from fedify_netlify.operations.schedules import check_run


async def show(visit: Visit) -> dict[str, Any]:
    rows = visit.paged(await visit.read(list_schedules))
    return {**rows, "is_job": partial(is_job, visit.board.site)}


async def run(board: Board, form: Form) -> Change:
    task = check_run(board.site, form.get("task", ""), form.get("queue"))

    async def perform() -> Notice:
        job_id = await run_schedule(board.site, task.name, queue=task.queue)
        return enqueued(board, task.queue, task.name, job_id)

    return Change("Run now", [f"Enqueue {task.name} now. Its next scheduled run stays."], perform)
