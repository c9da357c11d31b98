"""The servers that deliveries wait for."""

from collections import Counter
from dataclasses import replace

from fedify_netlify.activitypub.delivery.circuits import FailingServer
from fedify_netlify.activitypub.delivery.ordering_keys import held_host
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.config import Site
from fedify_netlify.core.wire import changed
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.queue_reports import QueueStatus, WaitingKey
from fedify_netlify.operations.queues.admins import chosen_queues


async def failing_servers(site: Site, queue: str | None = None) -> list[FailingServer]:
    """The hosts that a circuit breaker retries, probes or has given up, by queue and name."""
    breakers = [
        site.federation(name)._fediverse.delivery.breaker for name in chosen_queues(site, queue)
    ]
    # Queues that share a store share each host's circuit, though each holds its own deliveries.
    held: Counter[FailingServer] = Counter()
    for breaker in filter(None, breakers):
        for server in await breaker.failing():
            held[replace(server, held=0)] += server.held
    return [replace(server, held=number) for server, number in held.items()]


async def with_circuits(site: Site, queue: QueueStatus) -> QueueStatus:
    """Gives each key of the circuit breaker its host's failure and next try as its `error`."""

    async def explained(waiting: WaitingKey) -> WaitingKey:
        if waiting.cause == "unreadable" or not (host := held_host(waiting.key)):
            return waiting
        try:
            breaker = site.federation(queue.name)._fediverse.delivery.breaker
            error = await breaker.explain(host, waiting.due_at) if breaker else None
        except FedifyNetlifyError as failure:
            # Circuits may be in a store of their own, which the rest of the status does not need.
            error = f"Its host's circuit cannot be read: {failure}"
        return changed(waiting, error=error or waiting.error)

    return changed(queue, keys=await read_each(explained, queue.keys))
