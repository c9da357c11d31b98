"""The servers that deliveries wait for."""

from fedify_netlify.activitypub.circuits import FailingServer
from fedify_netlify.config import Site
from fedify_netlify.operations.queues.admins import chosen_queues


async def failing_servers(site: Site, queue: str | None = None) -> list[FailingServer]:
    """The hosts that a circuit breaker retries, probes or has given up, by queue and name."""
    breakers = [
        site.federation(name)._fediverse.delivery.breaker for name in chosen_queues(site, queue)
    ]
    return [server for breaker in breakers if breaker for server in await breaker.failing()]
