"""Finds dead letters, and the reasons recorded for them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

from pydantic_core import MISSING

from fedify_netlify.config import Site
from fedify_netlify.core import settings
from fedify_netlify.core.accounting import RefusedError
from fedify_netlify.core.durations import Duration, as_timedelta, milliseconds
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.progress import OnProgress
from fedify_netlify.core.queue_reports import DeadLetter
from fedify_netlify.core.secrets import scrub
from fedify_netlify.core.wire import given
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.cloudflare_formats import CloudflareDeadLetter
from fedify_netlify.invocation.dead_letters import read_reason
from fedify_netlify.netlify.admin.stored_events import DEAD, EventRef, StateStores
from fedify_netlify.netlify.envelopes import position_of
from fedify_netlify.operations.queues.key_facts import can_hold, current_view
from fedify_netlify.operations.queues.reading import chosen_queues, on_netlify
from fedify_netlify.ordering.record import Turn, View

if TYPE_CHECKING:
    from fedify_netlify.cloudflare import WorkersMessageQueue

# As many as `dev` logs. Any other id must be given whole.
_SHORTEST_PREFIX = 8


@dataclass(frozen=True)
class _Candidate:
    """Enough to choose a dead letter by, before it costs a request."""

    id: str
    died_at: float
    read: Callable[[], Awaitable[DeadLetter | None]]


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
    async with StateStores(site.runtime) as stores:
        found = await _on_netlify(site, [name for name in names if on_netlify(site, name)], stores)
        for name in names:
            keeps_them = settings.dead_letter_store(site.queue_configs[name])
            if not on_netlify(site, name) and (keeps_them or queue is not None):
                found += await _on_cloudflare(site, name)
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


def cloudflare_queue(site: Site, name: str) -> "WorkersMessageQueue":
    return cast("WorkersMessageQueue", site.queues[name])


async def view_of(site: Site, queue: str, key: str) -> View | None:
    """None if the YAML gives no store that could say."""
    if not can_hold(site.queues[queue], key):
        return None
    try:
        return await current_view(site.queues[queue].ledger(key), site.runtime.now_ms())
    except StoredFormatError:
        return None


def is_released(view: View | None, sequence: int) -> bool | None:
    """None if the store never gave the sequence out: it may not be the site's ordering store."""
    if view is None or sequence >= view.caught_up_state.next_sequence:
        return None
    return view.turn(sequence) in (Turn.RAN, Turn.RELEASED)


async def _on_netlify(site: Site, names: list[str], stores: StateStores) -> list[_Candidate]:
    queues = {site.queues[name].event_name.lower(): name for name in names}
    # An event that was delivered twice can die twice, and Netlify acts on all copies of an id.
    copies: dict[str, list[EventRef]] = defaultdict(list)
    for ref in await stores.in_state(DEAD) if names else ():
        if ref.event_name in queues:
            copies[ref.event_id].append(ref)
    found = []
    for event_id, refs in copies.items():
        refs.sort(key=lambda ref: ref.stored_at)
        read = partial(_read, site, queues[refs[-1].event_name], refs, stores)
        found.append(_Candidate(event_id, refs[-1].stored_at, read))
    return found


async def _read(
    site: Site, queue: str, copies: list[EventRef], stores: StateStores
) -> DeadLetter | None:
    if (event := await stores.read(copies[-1])) is None:
        return None
    data = given(event.event_data, None)
    message = data.get("message") if isinstance(data, Mapping) else None
    key, sequence = position_of(data) or (None, None)
    view = await view_of(site, queue, key) if key else None
    reason = await _recorded_reason(site, queue, event.event_id)
    if reason is None and view and sequence:
        reason = view.cause_of_death(sequence)
    return DeadLetter(
        event.event_id,
        queue,
        instant_of(copies[-1].stored_at),
        event.attempt_number + 1,
        reason and scrub(reason, message),
        key,
        sequence,
        is_released(view, sequence) if sequence else None,
        given(event.fn_name, None),
        data,
        tuple(copies),
        message,
    )


async def _recorded_reason(site: Site, queue: str, event_id: str) -> str | None:
    store = settings.dead_letter_store(site.queue_configs[queue])
    try:
        record = await read_reason(site.stores[store].strong(), event_id) if store else None
    except (StoredFormatError, ValueError) as error:
        return f"(the reason is unreadable: {error})"
    return record.reason if record else None


async def _on_cloudflare(site: Site, queue: str) -> list[_Candidate]:
    letters = cloudflare_queue(site, queue).list_dead_letters()
    return [
        _Candidate(letter.id, letter.died_at, partial(_from_cloudflare, queue, letter))
        async for letter in letters
    ]


async def _from_cloudflare(queue: str, letter: CloudflareDeadLetter) -> DeadLetter:
    from fedify_netlify.cloudflare.wrapper import decode_pulled, unwrap

    data = given(letter.body, given(letter.raw_body, None))
    try:
        data = decode_pulled(data) if letter.body is MISSING else data
        body = unwrap(data)
        key, message = body.ordering_key, body.message
    except ValueError:
        key = message = None
    reason, died_at = scrub(letter.reason, message), instant_of(letter.died_at)
    return DeadLetter(
        letter.id, queue, died_at, letter.attempt + 1, reason, key, data=data, _message=message
    )


def _with_ids(found: list[_Candidate], ids: Iterable[str]) -> list[_Candidate]:
    by_start: dict[str, list[_Candidate]] = defaultdict(list)
    for candidate in found:
        by_start[candidate.id[:_SHORTEST_PREFIX]].append(candidate)
    chosen: dict[_Candidate, None] = {}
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
