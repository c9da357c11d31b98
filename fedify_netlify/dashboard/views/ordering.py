import json
from typing import Any

from fedify_netlify.core.wire import given
from fedify_netlify.dashboard.board import Board, Change, Form, Notice, Visit
from fedify_netlify.dashboard.keys import key_in, key_text
from fedify_netlify.dashboard.views.overview import current_status
from fedify_netlify.dashboard.wording import for_the_page
from fedify_netlify.operations import RefusedError, plan_repair, repair_ordering, skip_sequence
from fedify_netlify.operations.queues import plans
from fedify_netlify.operations.queues.ordering import parse_sequences, plan_skip
from fedify_netlify.text.phrases import count
from fedify_netlify.text.printing import span


async def show(visit: Visit) -> dict[str, Any]:
    wanted, chosen = key_in(visit.query.get("key", "")), visit.query.get("queue")
    queues = [q for q in (await current_status(visit)).queues if chosen in (None, q.name)]

    def matches(key: str) -> bool:
        return wanted in key or wanted in key_text(key)

    keys = [waiting for queue in queues for waiting in queue.keys if matches(waiting.key)]
    return {
        **visit.paged(sorted(keys, key=lambda waiting: not waiting.stuck)),
        "causes": plans.CAUSES,
        "keeps_jobs": lambda queue: given(visit.board.site.queue_configs[queue].jobs, None),
        "gaps": [gap for queue in queues for gap in queue.released_gaps if matches(gap.key)],
    }


async def skip(board: Board, form: Form) -> Change:
    queue, key, force = form.get("queue", ""), json.loads(form.get("key", '""')), "force" in form
    try:
        # As the page draws them.
        wanted = parse_sequences("".join(form.get("sequences", "").split()).replace("\u2013", "-"))
    except ValueError as error:
        raise ValueError(f"For the sequence, {error}.") from None
    if not (still_open := await plan_skip(board.site, queue, key, wanted, force=force)):
        raise RefusedError(f"{key_text(key)} no longer waits for {span(wanted)}.")

    async def perform() -> Notice:
        if skipped := await skip_sequence(board.site, queue, key, wanted, force=force):
            return Notice([f"Skipped {count(len(skipped), 'sequence')} of {key_text(key)}."])
        return Notice([f"{key_text(key)} had gone on by itself: there was nothing to skip."])

    plan = plans.skip_plan(queue, key_text(key), wanted, force=force)
    return Change("Skip", list(map(for_the_page, plan)), perform, still_open)


async def repair(board: Board, form: Form) -> Change:
    key = json.loads(form["key"]) if "key" in form else None
    found = await plan_repair(board.site, queue=form.get("queue"), key=key)
    found = [waiting for waiting in found if waiting.repairable]
    if not (plan := plans.repair_plan(found)):
        raise RefusedError("Nothing needs repair.")

    async def perform() -> Notice:
        outcome = await repair_ordering(board.site, found)
        return Notice.of(outcome, f"Repaired {count(len(outcome.done), 'key')}.", plans.key_name)

    return Change("Repair", plan, perform)
