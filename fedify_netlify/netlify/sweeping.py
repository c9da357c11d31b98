"""Gives a Netlify queue its notes and its sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedify_netlify.core.backends import SiteView
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.jsontext import RawJson
from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.messages import time_in
from fedify_netlify.core.queue_reports import DEAD
from fedify_netlify.core.settings import setting, store_references
from fedify_netlify.core.wire import given
from fedify_netlify.durable import alerts
from fedify_netlify.durable.cleaning import remove_expired
from fedify_netlify.durable.sweep import Held, Sweep
from fedify_netlify.errors import ServiceError, StoredFormatError
from fedify_netlify.generated.models.owed import OwedEvent
from fedify_netlify.netlify.queue import NetlifyMessageQueue
from fedify_netlify.netlify.settings import netlify_queues, takes_event
from fedify_netlify.netlify.stored_events import StateStores

logger = get_logger()


def sweep_of(site: SiteView, name: str) -> Sweep | None:
    queue, config = site.queues[name], netlify_queues(site)[name]
    if queue._notes is None:
        return None
    stores = [site.stores[store] for store in dict.fromkeys(store_references(config).values())]
    keep = milliseconds(parse_duration(setting(config, "jobs", "keep") or "0s"))

    def may_have_expired(key: KvKey) -> bool:
        born = next(filter(None, map(time_in, key[3:4])), 0)
        return born + keep <= site.runtime.now_ms()

    webhook = setting(site.config, "alerts", "webhook")
    return Sweep(
        queue._notes,
        _Netlify(queue, partial(takes_event, config)),
        partial(remove_expired, stores, may_have_expired),
        partial(alerts.tell, webhook=webhook, runtime=site.runtime),
    )


@dataclass(frozen=True)
class _Netlify:
    queue: NetlifyMessageQueue
    takes: Callable[[object], bool]

    async def held(self) -> Held:
        try:
            async with StateStores(self.queue.client.runtime) as stores:
                refs = await stores.everything()
        except StoredFormatError as error:
            # A message that runs twice is better than a lost one.
            logger.error("Whatever is overdue counts as lost: %s", error)
            refs = []
        live = sorted((ref for ref in refs if ref.state != DEAD), key=lambda ref: ref.due)
        due = {ref.event_id: int(max(ref.due, ref.stored_at)) for ref in live}
        return Held(due, {ref.event_id for ref in refs if ref.state == DEAD})

    async def send_again(self, event: OwedEvent) -> None:
        client, name = self.queue.client, self.queue.event_name
        priority = given(event.priority, self.queue._priority)
        dispatch = client.prepare(name, priority=priority, event_chain=[name])
        _, reason = await client.deliver([dispatch.event(RawJson(event.envelope), event.event_id)])
        if reason:
            raise ServiceError(reason)
