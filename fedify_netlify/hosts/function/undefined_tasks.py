"""For `build`: the tasks that start by themselves, and that their handler lacks."""

from collections.abc import Iterator

from fedify_netlify.concurrency.blocking import unwrap
from fedify_netlify.config import Site
from fedify_netlify.config.user_code import import_consumer
from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.federation import Federation
from fedify_netlify.tasks.schedules import given_payloads


def undefined_tasks(site: Site, queue: str) -> Iterator[str]:
    """No code enqueues these, so nothing else shows a misspelling before the first run."""
    config = site.queue_configs[queue]
    federation = unwrap(import_consumer(site.root, queue, config)[0])
    if not isinstance(federation, Federation):
        return
    for name, task in given(config.tasks, {}).items():
        try:
            if given_payloads(task):
                federation._tasks.named(name)
        except DoNotRetry as error:
            yield f"each run of queues.{queue}.tasks.{name} would be a dead letter. {error}"
