"""What only a consumer's own code knows of its tasks. Each of these imports that code."""

from contextlib import suppress
from typing import Any

from fedify_netlify.concurrency.blocking import unwrap
from fedify_netlify.config.site import Site
from fedify_netlify.config.user_code import import_consumer
from fedify_netlify.errors import ConfigError
from fedify_netlify.federation import Federation
from fedify_netlify.payloads.declared import declared_tasks
from fedify_netlify.payloads.task_definition import TaskDefinition

Signatures = dict[str, tuple[bool, dict[str, Any] | None]]
"""By task: whether it takes a payload, and that one's schema unless the YAML has another."""


def signatures_of(site: Site, queue: str) -> Signatures:
    declared = {task.name for task in declared_tasks(site) if task.queue == queue}
    return {
        name: (task.takes_payload, None if name in declared else task.payload.json_schema())
        for name, task in _definitions(site, queue).items()
    }


async def read_signatures(site: Site, queue: str) -> Signatures:
    return signatures_of(site, queue)


async def encode_payload(site: Site, queue: str, task: str, payload: object) -> str | None:
    """None for a task that is not known here. Raises TaskDataError."""
    known = _definitions(site, queue).get(task)
    return known.encode(payload) if known else None


def _definitions(site: Site, queue: str) -> dict[str, TaskDefinition]:
    with suppress(ConfigError):
        # First, since it sets up what the module needs.
        site.handler(queue)
        federation = unwrap(import_consumer(site.root, queue, site.queue_configs[queue])[0])
        if isinstance(federation, Federation):
            return federation._tasks.by_name
    return {}
