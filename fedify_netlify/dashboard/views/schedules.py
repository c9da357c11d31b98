from typing import Any

from fedify_netlify.dashboard.board import Board, Change, Fields, Notice, Visit
from fedify_netlify.operations import list_schedules, run_schedule


async def show(visit: Visit) -> dict[str, Any]:
    return visit.paged(await visit.read(list_schedules))


async def run(board: Board, form: Fields) -> Change:
    task, queue = form.get("task", ""), form.get("queue")

    async def perform() -> Notice:
        return Notice([f"Enqueued {task} as {await run_schedule(board.site, task, queue=queue)}."])

    return Change("Run now", [f"Enqueue {task} now. Its next scheduled run stays."], perform)
