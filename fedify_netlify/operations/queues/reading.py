"""Small things that the queue operations share."""

from fedify_netlify.config import Site
from fedify_netlify.errors import DeployContextError
from fedify_netlify.generated.models.config import NetlifyQueueConfig


def chosen_queues(site: Site, queue: str | None) -> list[str]:
    if not isinstance(site, Site):
        raise TypeError("site must be what load() returns.")
    if queue is not None and queue not in site.queues:
        raise ValueError(f"The YAML declares no queue {queue!r}: it has {list(site.queues)}.")
    return list(site.queues) if queue is None else [queue]


def on_netlify(site: Site, queue: str) -> bool:
    return isinstance(site.queue_configs[queue], NetlifyQueueConfig)


def is_ordered(site: Site, queue: str) -> bool:
    return on_netlify(site, queue) and site.queues[queue].ordering_kv is not None


def context_refusal(site: Site, queue: str) -> str | None:
    """A preview shares production's ordering store, but would judge it by its own events."""
    return site.queues[queue].context_refusal(site.runtime.environ.get("CONTEXT"))


def check_context(site: Site, queue: str) -> None:
    if refusal := context_refusal(site, queue):
        raise DeployContextError(f"Nothing was changed: {refusal}.")
