"""What the config of a Netlify queue means once its defaults are filled in."""

from collections.abc import Mapping
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.settings import StoreConfig, setting
from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.messages import MESSAGE_TYPES
from fedify_netlify.core.wire import given
from fedify_netlify.durable.notes import OWN_STORE
from fedify_netlify.generated.models.config import (
    FedifyConsumer,
    NetlifyQueueConfig,
    OrderingConfig,
    PythonConsumer,
    RemoteConsumer,
)

SWEEP_FUNCTION = "queue-sweep"


def function_name(name: str, queue: NetlifyQueueConfig) -> str:
    """As Netlify knows it: the ending is what makes a background function."""
    function = given(queue.function, name)
    return f"{function.removesuffix('-background')}-background" if queue.background else function


def function_names(name: str, queue: NetlifyQueueConfig) -> list[str]:
    """With that of its long tasks, if it has any."""
    second = [long_tasks.function_name(name, queue)] if long_tasks.names_of(queue) else []
    return [function_name(name, queue), *second]


def ordering_retry_delay(queue: NetlifyQueueConfig) -> timedelta:
    return parse_duration(given(queue.ordering, OrderingConfig()).retry_delay)


def is_swept(queue: NetlifyQueueConfig) -> bool:
    """Netlify fires only the published deploy's sweep, and only Python consumers settle notes."""
    is_python = isinstance(queue.consumer, PythonConsumer | RemoteConsumer)
    return is_python and not {"production", "dev"}.isdisjoint(queue.contexts)


def is_noted(queue: NetlifyQueueConfig, message: object) -> bool:
    """A task that is no job is the cheap way out, unless it has a trigger, which never comes again.

    What the filter drops is owed to nobody.
    """
    if not isinstance(message, Mapping) or not takes_event(queue, {"message": message}):
        return False
    if message.get("type") != "task":
        return True
    task = given(queue.tasks, {}).get(str(message.get("taskName")))
    return queue.jobs is not MISSING and (task is None or task.job or task.trigger is not MISSING)


def takes_event(queue: NetlifyQueueConfig, event_data: object) -> bool:
    """The exported `eventFilter`. What is no envelope is taken, to become a dead letter."""
    if queue.filter is MISSING:
        return True
    message = event_data.get("message") if isinstance(event_data, Mapping) else None
    if not isinstance(message, Mapping):
        return True
    kind = message.get("type")
    if kind in left_out_types(queue):
        return False
    tasks = queue.filter.task
    return kind != "task" or tasks is MISSING or message.get("taskName") in tasks


def left_out_types(queue: NetlifyQueueConfig) -> list[str]:
    if queue.filter is MISSING or queue.filter.type is MISSING:
        return []
    return [kind for kind in MESSAGE_TYPES if kind not in queue.filter.type]


def federation_store(queue: NetlifyQueueConfig, stores: Mapping[str, StoreConfig]) -> str | None:
    """The store of a `fedify` consumer: its own, else the ordering store, else the only one."""
    if isinstance(queue.consumer, FedifyConsumer) and queue.consumer.store is not MISSING:
        return queue.consumer.store
    if ordering := setting(queue, "ordering", "store"):
        return str(ordering)
    declared = [name for name in stores if name != OWN_STORE]
    return declared[0] if len(declared) == 1 else None


def netlify_queues(site: SiteView | None) -> dict[str, NetlifyQueueConfig]:
    """For code that is Netlify's by nature: its functions and its local platform."""
    queues = site.queue_configs.items() if site else ()
    return {name: queue for name, queue in queues if isinstance(queue, NetlifyQueueConfig)}
