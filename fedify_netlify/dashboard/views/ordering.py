import json
from typing import Any

from fedify_netlify.dashboard.board import Board, Change, Fields, Notice, Visit
from fedify_netlify.dashboard.views.overview import current_status
from fedify_netlify.operations import RefusedError, plan_repair, repair_ordering, skip_sequence
from fedify_netlify.operations.queues import plans
from fedify_netlify.operations.queues.ordering import parse_sequences
from fedify_netlify.text.phrases import count
from fedify_netlify.text.printing import span


async def show(visit: Visit) -> dict[str, Any]:
    queues, wanted = (await current_status(visit)).queues, visit.query.get("key", "")
    keys = [waiting for queue in queues for waiting in queue.keys if wanted in waiting.key]
    return {
        **visit.paged(sorted(keys, key=lambda waiting: not waiting.stuck)),
        "causes": plans.CAUSES,
        "gaps": [gap for queue in queues for gap in queue.released_gaps if wanted in gap.key],
    }


async def skip(board: Board, form: Fields) -> Change:
    queue, key, force = form.get("queue", ""), json.loads(form.get("key", "")), "force" in form
    wanted = parse_sequences(form.get("sequences", "").strip())

    async def perform() -> Notice:
        if skipped := await skip_sequence(board.site, queue, key, wanted, force=force):
            return Notice([f"Skipped {count(len(skipped), 'sequence')} of {key}."])
        return Notice([f"{key} no longer waits for {span(wanted)}: there was nothing to skip."])

    return Change("Skip", plans.skip_plan(queue, key, wanted, force=force), perform)


async def repair(board: Board, form: Fields) -> Change:
    key = json.loads(form["key"]) if "key" in form else None
    found = await plan_repair(board.site, queue=form.get("queue"), key=key)
    if not (plan := plans.repair_plan(found)):
        raise RefusedError("Nothing needs repair.")

    async def perform() -> Notice:
        outcome = await repair_ordering(board.site, found)
        return Notice.of(outcome, f"Repaired {count(len(outcome.done), 'key')}.", plans.key_name)

    return Change("Repair", plan, perform)
