"""Lists the events that `status` counts."""

from collections.abc import Sequence

from fedify_netlify.backend_api.queue_reports import DEAD, QueuedEvent
from fedify_netlify.backends.netlify.admin.sites import NetlifySite
from fedify_netlify.backends.netlify.envelopes import message_of, position_of
from fedify_netlify.backends.netlify.stored_events import EventRef, StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given


def is_due(ref: EventRef, now: int) -> bool:
    return ref.state == "processing" or (ref.state != DEAD and ref.due <= now)


async def list_events(
    site: NetlifySite,
    names: Sequence[str],
    stores: StateStores,
    state: str | None,
    other_name: str | None,
    part: slice,
) -> tuple[list[QueuedEvent], int]:
    own = {site.queues[name].event_name.lower(): name for name in names}
    queues = own if other_name is None else {other_name: other_name}
    refs, now = await stores.everything(), site.runtime.now_ms()
    chosen = [
        ref
        for ref in refs
        if ref.event_name in queues
        and (is_due(ref, now) if state == "due" else state in (None, ref.state))
        # A queue's dead letters have a list of their own.
        and (ref.state != DEAD or other_name is not None)
    ]
    chosen.sort(key=lambda ref: (ref.due, ref.key))

    async def read(ref: EventRef) -> QueuedEvent | None:
        if (event := await stores.read(ref)) is None:
            return None
        data = given(event.event_data, None)
        position = position_of(data)
        return QueuedEvent(
            ref.event_id,
            queues[ref.event_name],
            ref.state,
            instant_of(ref.due),
            event.attempt_number,
            position.key if position else None,
            isinstance(data, dict) and data.get("sweep") is True,
            message_of(data),
        )

    return list(filter(None, await read_each(read, chosen[part]))), len(chosen)
