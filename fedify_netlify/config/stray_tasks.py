"""Finds a task that one function defines and its consumer, which is another process, does not."""

from collections.abc import Iterable

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.concurrency.blocking import unwrap
from fedify_netlify.config.site import Site
from fedify_netlify.config.user_code import import_consumer
from fedify_netlify.errors import ConfigError
from fedify_netlify.invocation.processor import stage_sources

DefinedTasks = dict[str, dict[str, str]]
"""Each task's module, by its queue's event name and its own name."""


def defined_tasks() -> DefinedTasks:
    """Of every federation in this process."""
    found: DefinedTasks = {}
    for source in stage_sources.copy().values():
        queue, modules = source.definitions()
        found.setdefault(queue, {}).update(modules)
    return found


def consumed_tasks(site: Site, queues: Iterable[str]) -> DefinedTasks:
    """Of handlers that have been imported. A factory's tasks are not known before it runs."""
    found: DefinedTasks = {}
    for name in queues:
        config = site.queue_configs[name]
        if setting(config, "consumer", "type") == "python":
            handler = unwrap(import_consumer(site.root, name, config)[0])
            if source := stage_sources.get(id(handler)):
                queue, modules = source.definitions()
                found[queue] = modules
    return found


def refuse_stray_tasks(site: Site, consumed: DefinedTasks, defined: DefinedTasks) -> None:
    problems = []
    for name, config in site.queue_configs.items():
        event = setting(config, "event") or ""
        handler = (setting(config, "consumer", "handler") or "").partition(":")[0]
        problems += [
            f"{module} defines the task {task!r}, and the consumer of the queue {name!r} does not "
            f"have it, so each run would be a dead letter. Import {module} at the end of "
            f"{handler}, and define the task on the handler's own federation."
            for task, module in defined.get(event, {}).items()
            if event in consumed and task not in consumed[event]
        ]
    if problems:
        raise ConfigError("\n".join(problems))
