"""Finds the admin of each queue's back end."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from fedify_netlify.backend_api.parts import part_of
from fedify_netlify.backend_api.queue_admin import QueueAdmin
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.config import Site


def chosen_queues(site: Site, queue: str | None) -> list[str]:
    if not isinstance(site, Site):
        raise TypeError("site must be what load() returns.")
    if queue is not None and queue not in site.queues:
        raise ValueError(f"The YAML declares no queue {queue!r}: it has {list(site.queues)}.")
    return list(site.queues) if queue is None else [queue]


def queue_admin(site: Site, queue: str) -> QueueAdmin:
    return _kind(site, queue)(site, [queue])


def check_context(site: Site, queue: str) -> None:
    """Raises DeployContextError if nothing can be sent to the queue from here."""
    queue_admin(site, queue).check_context(queue)


@asynccontextmanager
async def open_admins(
    site: Site, queues: Iterable[str], progress: OnProgress | None = None
) -> AsyncIterator[list[QueueAdmin]]:
    """One for each back end, so that its queues share their listings."""
    names: dict[type[QueueAdmin], list[str]] = defaultdict(list)
    for queue in dict.fromkeys(queues):
        names[_kind(site, queue)].append(queue)
    admins = [kind(site, own, progress) for kind, own in names.items()]
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(aclosing(admin)) for admin in admins]


def _kind(site: Site, queue: str) -> type[QueueAdmin]:
    kind: type[QueueAdmin] = part_of(site.queue_configs[queue], "admin").Admin
    return kind
