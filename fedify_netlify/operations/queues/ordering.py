"""Skips sequences, and repairs ordering keys."""

import re
from collections.abc import Iterable

from fedify_netlify.backend_api.accounting import (
    BulkOutcome,
    RefusedError,
    note_refused,
    working_on,
)
from fedify_netlify.backend_api.queue_admin import MAX_SKIPPED_AT_ONCE, OrderingAdmin
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.config import Site
from fedify_netlify.generated.models.queue_reports import WaitingKey
from fedify_netlify.operations.queues.admins import chosen_queues, queue_admin


async def skip_sequence(
    site: Site, queue: str, key: str, sequence: int | range, *, force: bool = False
) -> list[int]:
    """Releases sequences and wakes their successor. Returns those that were not yet released.

    Without `force`, raises RefusedError while one of the messages can still be delivered.
    """
    sequences = _as_range(sequence)
    return await _ordering_admin(site, queue).skip(key, sequences, force=force)


async def plan_skip(
    site: Site, queue: str, key: str, sequences: range, *, force: bool
) -> list[int]:
    """Those that `skip_sequence` would release now. Raises what it would, and changes nothing."""
    return await _ordering_admin(site, queue).skippable(key, sequences, force=force)


async def plan_repair(
    site: Site,
    *,
    queue: str | None = None,
    key: str | None = None,
    progress: OnProgress | None = None,
) -> list[WaitingKey]:
    """The keys that need attention. `repair_ordering` mends those that are `repairable`."""
    chosen = ordered_queues(site).values() if queue is None else [_ordering_admin(site, queue)]
    found = [waiting for ordering in chosen for waiting in await ordering.waiting(key, progress)]
    return [waiting for waiting in found if waiting.stuck or waiting.repairable]


async def repair_ordering(
    site: Site,
    plan: Iterable[WaitingKey],
    *,
    outcome: BulkOutcome[WaitingKey] | None = None,
) -> BulkOutcome[WaitingKey]:
    """Releases dead sequences, and wakes their successors.

    The proof is taken again first, as the plan may be old. Pass `outcome` to have the counts
    even after a cancellation.
    """
    outcome = BulkOutcome() if outcome is None else outcome
    planned = list(dict.fromkeys(plan))
    with working_on(outcome, planned):
        for waiting in planned:
            if not waiting.repairable:
                note_refused(outcome, waiting, _why_not(waiting))
        for queue in dict.fromkeys(waiting.queue for waiting in outcome.untouched):
            own = [waiting for waiting in outcome.untouched if waiting.queue == queue]
            await _ordering_admin(site, queue).repair(own, outcome)
    return outcome


def ordered_queues(site: Site) -> dict[str, OrderingAdmin]:
    names = chosen_queues(site, None)
    return {name: found for name in names if (found := queue_admin(site, name).ordering(name))}


def parse_sequences(text: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,16})(?:-([0-9]{1,16}))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last < first + MAX_SKIPPED_AT_ONCE:
            return range(first, last + 1)
    raise ValueError(
        f"give a number from 1, or a range such as 3-7 of at most {MAX_SKIPPED_AT_ONCE:,}"
    )


def _ordering_admin(site: Site, queue: str) -> OrderingAdmin:
    chosen_queues(site, queue)
    if (ordering := queue_admin(site, queue).ordering(queue)) is None:
        raise RefusedError(
            f"The queue {queue!r} has no sequences: they need a Netlify queue with "
            "`ordering: {store: NAME}` in the YAML."
        )
    ordering.check_context()
    return ordering


def _why_not(waiting: WaitingKey) -> str:
    if waiting.cause == "never-arrived":
        return f"sequence {waiting.sequence} may yet arrive. If it cannot: {waiting.remedy}"
    return waiting.error or "it needs no repair"


def _as_range(sequence: int | range) -> range:
    if isinstance(sequence, bool) or not isinstance(sequence, (int, range)):
        raise TypeError("sequence is an integer or a range.")
    span = range(sequence, sequence + 1) if isinstance(sequence, int) else sequence
    if not (span.step == 1 and 1 <= span.start < span.stop <= span.start + MAX_SKIPPED_AT_ONCE):
        raise ValueError(
            f"Sequences start at 1, and a range holds 1 to {MAX_SKIPPED_AT_ONCE:,} in a row."
        )
    return span
