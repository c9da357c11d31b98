import re
from collections import defaultdict
from typing import Any

from fedify_netlify.dashboard.board import PAGE_ROWS, Board, Change, Fields, Notice, Visit
from fedify_netlify.operations import (
    DeadLetter,
    RefusedError,
    delete_dead_letters,
    list_dead_letters,
    payload_of,
    retry_dead_letters,
    retry_refusal,
)
from fedify_netlify.operations.queues.plans import delete_plan, retry_plan
from fedify_netlify.text.phrases import count

# What differs between two failures of one cause: ids and long numbers, though not a status.
_PARTICULARS = re.compile(r"\b[0-9a-f-]{16,}\b|\b(?!\d{3}\b)\d+\b")


async def show(visit: Visit) -> dict[str, Any]:
    limit = visit.page * PAGE_ROWS + 1
    letters = await visit.read(list_dead_letters, queue=visit.query.get("queue"), limit=limit)
    page = visit.paged(letters[::-1])
    causes: dict[str, list[DeadLetter]] = defaultdict(list)
    for letter in page["rows"]:
        causes[_PARTICULARS.sub("#", letter.reason or "No reason was recorded")].append(letter)
    commonest_first = sorted(causes.items(), key=lambda cause: -len(cause[1]))
    return {**page, "causes": commonest_first, "payload_of": payload_of}


async def retry(board: Board, form: Fields) -> Change:
    letters, out_of_order = await _chosen(board, form), "out_of_order" in form
    if not (plan := retry_plan(board.site, letters, out_of_order=out_of_order)):
        refusal = retry_refusal(board.site, letters[0], out_of_order=out_of_order)
        raise RefusedError(f"Nothing can be retried: {refusal}")

    async def perform() -> Notice:
        outcome = await retry_dead_letters(board.site, letters, out_of_order=out_of_order)
        done = f"Retried {count(len(outcome.done), 'dead letter')}."
        return Notice.of(outcome, done, lambda letter: letter.id)

    return Change("Retry", plan, perform)


async def delete(board: Board, form: Fields) -> Change:
    letters = await _chosen(board, form)

    async def perform() -> Notice:
        outcome = await delete_dead_letters(board.site, letters)
        done = f"Deleted {count(len(outcome.done), 'dead letter')}."
        return Notice.of(outcome, done, lambda letter: letter.id)

    return Change("Delete for good", delete_plan(letters), perform)


async def _chosen(board: Board, form: Fields) -> list[DeadLetter]:
    letters = await list_dead_letters(board.site, ids=form.getlist("id"), queue=form.get("queue"))
    if not letters:
        raise ValueError("Tick the dead letters first.")
    return letters
