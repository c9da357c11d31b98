"""Lists, retries and deletes dead letters."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta

from fedify_netlify.backend_api.accounting import BulkOutcome, RefusedError, working_on
from fedify_netlify.backend_api.queue_admin import Candidate, Disposal
from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.config import Site
from fedify_netlify.core.durations import Duration, as_timedelta, milliseconds
from fedify_netlify.operations.queues.admins import chosen_queues, open_admins, queue_admin

# As many as `dev` logs. Any other id must be given whole.
_SHORTEST_PREFIX = 8
_WAIT = timedelta(minutes=1)


async def list_dead_letters(
    site: Site,
    *,
    ids: Collection[str] | None = None,
    queue: str | None = None,
    older_than: Duration | None = None,
    newer_than: Duration | None = None,
    limit: int | None = None,
    progress: OnProgress | None = None,
) -> list[DeadLetter]:
    """Those that meet every condition, oldest first. `limit` keeps the newest.

    An empty `ids` chooses none. An id may be cut to its first 8 characters or more, and one that
    is unknown or ambiguous raises RefusedError.
    """
    names = chosen_queues(site, queue)
    if isinstance(ids, str):
        raise TypeError("ids is a list of event ids.")
    if limit is not None and limit < 1:
        raise ValueError("limit is an integer from 1.")
    latest, earliest = _ago(site, older_than, "older_than"), _ago(site, newer_than, "newer_than")
    if ids is not None and not ids:
        return []
    async with open_admins(site, names) as admins:
        found = [c for a in admins for c in await a.dead_letters(required=queue is not None)]
        chosen = [
            candidate
            for candidate in (found if ids is None else _with_ids(found, ids))
            if (latest is None or candidate.died_at <= latest)
            and (earliest is None or candidate.died_at >= earliest)
        ]
        chosen.sort(key=lambda candidate: (candidate.died_at, candidate.id))
        chosen = chosen[-limit:] if limit else chosen
        letters = await read_each(lambda c: c.read(), chosen, "reading dead letters", progress)
    return list(filter(None, letters))


async def retry_dead_letters(
    site: Site,
    letters: Iterable[DeadLetter],
    *,
    out_of_order: bool = False,
    wait: Duration = _WAIT,
    outcome: BulkOutcome[DeadLetter] | None = None,
    progress: OnProgress | None = None,
) -> BulkOutcome[DeadLetter]:
    """Gives each letter all its attempts again. It is done once it has left the dead letters.

    One whose key has gone on without it is refused, unless `out_of_order` lets it run outside
    its key. `wait` is how long Netlify gets to act. Pass `outcome` to have the counts even after
    a cancellation.
    """
    disposal = Disposal("retry", out_of_order, as_timedelta(wait, "wait"), outcome or BulkOutcome())
    return await _dispose(site, letters, disposal, progress)


async def delete_dead_letters(
    site: Site,
    letters: Iterable[DeadLetter],
    *,
    wait: Duration = _WAIT,
    outcome: BulkOutcome[DeadLetter] | None = None,
    progress: OnProgress | None = None,
) -> BulkOutcome[DeadLetter]:
    """Deletes them for good. A sequence that one still blocks is released first."""
    disposal = Disposal("delete", False, as_timedelta(wait, "wait"), outcome or BulkOutcome())
    return await _dispose(site, letters, disposal, progress)


def retry_refusal(site: Site, letter: DeadLetter, *, out_of_order: bool = False) -> str | None:
    """Why a retry would lose the letter, or break its key's order."""
    return queue_admin(site, letter.queue).retry_refusal(letter, out_of_order=out_of_order)


async def _dispose(
    site: Site, letters: Iterable[DeadLetter], disposal: Disposal, progress: OnProgress | None
) -> BulkOutcome[DeadLetter]:
    chosen = list(letters)
    if not all(isinstance(letter, DeadLetter) for letter in chosen):
        raise TypeError("Pass dead letters, as list_dead_letters() returns them.")
    chosen, outcome = list(dict.fromkeys(chosen)), disposal.outcome
    async with open_admins(site, (letter.queue for letter in chosen)) as admins:
        with working_on(outcome, chosen):
            for admin in admins:
                own = [letter for letter in chosen if letter.queue in admin.names]
                async for _ in admin.dispose(own, disposal):
                    if progress:
                        progress(disposal.action, len(outcome.done), len(chosen))
    return outcome


def _with_ids(found: list[Candidate], ids: Iterable[str]) -> list[Candidate]:
    by_start: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in found:
        by_start[candidate.id[:_SHORTEST_PREFIX]].append(candidate)
    chosen: dict[Candidate, None] = {}
    for wanted in ids:
        alike = [c for c in by_start[wanted[:_SHORTEST_PREFIX]] if c.id.startswith(wanted)]
        matches = [c for c in alike if c.id == wanted] or alike
        if not matches:
            raise RefusedError(f"There is no dead letter {wanted!r}.")
        if len(matches) > 1:
            raise RefusedError(
                f"{len(matches)} dead letters match {wanted!r}. Give the whole id, and the queue."
            )
        chosen[matches[0]] = None
    return list(chosen)


def _ago(site: Site, age: Duration | None, name: str) -> int | None:
    return None if age is None else site.runtime.now_ms() - milliseconds(as_timedelta(age, name))
