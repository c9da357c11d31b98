"""Finds dead letters, and the reasons recorded for them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.queue_admin import Candidate
from fedify_netlify.backend_api.queue_reports import DEAD, DeadLetter
from fedify_netlify.backends.netlify.admin.key_facts import can_hold, current_view
from fedify_netlify.backends.netlify.admin.sites import NetlifySite
from fedify_netlify.backends.netlify.envelopes import message_of, position_of
from fedify_netlify.backends.netlify.stored_events import EventRef, StateStores
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.invocation.dead_letters import read_reason
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.text.redaction import scrub


async def key_view(site: NetlifySite, queue: str, key: str) -> View | None:
    """None if the YAML gives no store that could say."""
    if not can_hold(site.queues[queue], key):
        return None
    try:
        return await current_view(site.queues[queue].driver.ledger(key), site.runtime.now_ms())
    except StoredFormatError:
        return None


def is_released(view: View | None, sequence: int) -> bool | None:
    """None if the store never gave the sequence out: it may not be the site's ordering store."""
    if view is None or sequence >= view.caught_up_state.next_sequence:
        return None
    return view.turn(sequence) in (Turn.RAN, Turn.RELEASED)


async def candidates(
    site: NetlifySite, names: Sequence[str], stores: StateStores
) -> list[Candidate]:
    queues = {site.queues[name].event_name.lower(): name for name in names}
    # An event that was delivered twice can die twice, and Netlify acts on all copies of an id.
    copies: dict[str, list[EventRef]] = defaultdict(list)
    for ref in await stores.in_state(DEAD):
        if ref.event_name in queues:
            copies[ref.event_id].append(ref)
    found = []
    for event_id, refs in copies.items():
        refs.sort(key=lambda ref: ref.stored_at)
        read = partial(_read, site, queues[refs[-1].event_name], refs, stores)
        found.append(Candidate(event_id, refs[-1].stored_at, read))
    return found


async def _read(
    site: NetlifySite, queue: str, copies: list[EventRef], stores: StateStores
) -> DeadLetter | None:
    if (event := await stores.read(copies[-1])) is None:
        return None
    data = given(event.event_data, None)
    message = message_of(data)
    key, sequence = position_of(data) or (None, None)
    view = await key_view(site, queue, key) if key else None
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


async def _recorded_reason(site: NetlifySite, queue: str, event_id: str) -> str | None:
    store = settings.dead_letter_store(site.queue_configs[queue])
    try:
        record = await read_reason(site.stores[store].strong(), event_id) if store else None
    except (StoredFormatError, ValueError) as error:
        return f"(the reason is unreadable: {error})"
    return record.reason if record else None
