import hashlib
import re
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

from fedify_netlify.dashboard.board import PAGE_ROWS, Board, Change, Form, Notice, Visit
from fedify_netlify.dashboard.wording import OUT_OF_ORDER
from fedify_netlify.operations import (
    DeadLetter,
    RefusedError,
    delete_dead_letters,
    list_dead_letters,
    payload_of,
    retry_dead_letters,
    retry_refusal,
)
from fedify_netlify.operations.jobs.actions import dead_letters_of_job, job_id_in
from fedify_netlify.operations.queues.admins import check_context
from fedify_netlify.operations.queues.browsing import NewestLetters
from fedify_netlify.operations.queues.plans import delete_plan, retry_plan
from fedify_netlify.text.phrases import count

# What differs between two failures of one cause: ids and long numbers, though not a status.
_PARTICULARS = re.compile(r"\b[0-9a-f-]{16,}\b|\b(?!\d{3}\b)\d+\b")
# So many are counted by cause at once on a site that has requests to spare.
_READ_AT_A_VISIT = 2 * PAGE_ROWS


class CauseGroup(NamedTuple):
    id: str
    text: str
    total: int
    rows: list[DeadLetter]
    """Those on this page."""


async def show(visit: Visit) -> dict[str, Any]:
    found, wanted = await _read(visit), visit.query.get("cause")
    causes = _by_cause(found.read)
    letters = causes.get(wanted, []) if wanted else found.read
    page, unread = visit.paged(letters), found.total - len(found.read)
    shown = _by_cause(page["rows"])
    sections = [CauseGroup(c, _title(causes[c]), len(causes[c]), rows) for c, rows in shown.items()]
    site = visit.board.site
    return {
        "causes": sorted(sections, key=lambda cause: -cause.total),
        "elsewhere": [
            CauseGroup(c, _title(own), len(own), [])
            for c, own in causes.items()
            if c not in shown and not wanted
        ][:PAGE_ROWS],
        "total": len(letters) if wanted else found.total,
        "unread": unread,
        "has_more": page["has_more"] or bool(unread and not wanted),
        "payload_of": payload_of,
        "job_of": lambda letter: job_id_in(site, letter.queue, letter._message),
    }


async def _read(visit: Visit) -> NewestLetters:
    board, queue = visit.board, visit.query.get("queue")
    if job := visit.query.get("job"):
        letters = await visit.read(dead_letters_of_job, job, queue=queue)
        return NewestLetters(letters, len(letters))
    least = max(visit.page * PAGE_ROWS, _READ_AT_A_VISIT if board.clock else 0)
    read = partial(board.dead_letters.read, queue, least, visit.patience())
    return await board.readings.get(f"dead letters {queue!r} {least}", read, visit.is_refresh)


async def retry(board: Board, form: Form) -> Change:
    letters, out_of_order = await _chosen(board, form), "out_of_order" in form
    if not (plan := retry_plan(board.site, letters, out_of_order=out_of_order)):
        refusal = retry_refusal(board.site, letters[0], out_of_order=out_of_order)
        raise RefusedError(f"Nothing can be retried: {refusal}.")
    if not out_of_order and any(letter.released for letter in letters):
        plan.append(f"Those whose keys have gone on need a tick at “{OUT_OF_ORDER}”.")

    async def perform() -> Notice:
        outcome = await retry_dead_letters(board.site, letters, out_of_order=out_of_order)
        done = f"Retried {count(len(outcome.done), 'dead letter')}."
        return Notice.of(outcome, done, lambda letter: letter.id)

    return Change("Retry", plan, perform, letters)


async def delete(board: Board, form: Form) -> Change:
    letters = await _chosen(board, form)
    # To release a sequence may wake the next.
    for queue in {letter.queue for letter in letters if letter.released is False}:
        check_context(board.site, queue)

    async def perform() -> Notice:
        outcome = await delete_dead_letters(board.site, letters)
        done = f"Deleted {count(len(outcome.done), 'dead letter')}."
        return Notice.of(outcome, done, lambda letter: letter.id)

    return Change("Delete for good", delete_plan(letters), perform, letters)


async def _chosen(board: Board, form: Form) -> list[DeadLetter]:
    """A cause that is ticked stands for all its letters, on whatever page."""
    queue, causes = form.get("queue"), form.getlist("cause")
    if not (causes or "id" in form):
        raise ValueError("Tick the dead letters first.")
    letters = await list_dead_letters(board.site, ids=form.getlist("id"), queue=queue)
    if causes:
        every = (await board.dead_letters.read(queue, 0, lambda: True)).read
        letters += [letter for letter in every if _cause_of(letter) in causes]
    if not letters:
        raise RefusedError("Those dead letters are gone.")
    by_name = {(letter.died_at, letter.id): letter for letter in letters}
    return [by_name[name] for name in sorted(by_name)]


def _by_cause(letters: list[DeadLetter]) -> dict[str, list[DeadLetter]]:
    causes = defaultdict(list)
    for letter in letters:
        causes[_cause_of(letter)].append(letter)
    return causes


def _cause_of(letter: DeadLetter) -> str:
    return hashlib.sha256(ascii(_in_general(letter)).encode()).hexdigest()[:12]


def _title(letters: list[DeadLetter]) -> str:
    is_uniform = len({letter.reason for letter in letters}) == 1
    return (is_uniform and letters[0].reason) or _in_general(letters[0])


def _in_general(letter: DeadLetter) -> str:
    return _PARTICULARS.sub("#", letter.reason or "No reason was recorded")
