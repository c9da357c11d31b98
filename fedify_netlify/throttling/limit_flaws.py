"""What the YAML may say of a task's limits. The path of a flaw starts below the queue's name."""

from collections.abc import Iterator

from pydantic_core import MISSING

from fedify_netlify.backend_api.settings import QueueConfig
from fedify_netlify.backend_api.traits import store_traits
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import FedifyConsumer, SiteConfig
from fedify_netlify.text.hints import Flaw, KeyPath
from fedify_netlify.throttling.limits import limit_and_key, parse_rate, store_of


def contradictions(site: SiteConfig, queue: QueueConfig) -> Iterator[Flaw]:
    for name, task in given(queue.tasks, {}).items():
        (rate, key), (concurrency, other_key) = map(limit_and_key, (task.rate, task.concurrency))
        if rate and concurrency and key != other_key:
            yield ("tasks", name, "concurrency"), "give it the same `key` as `rate`, or neither one"
        if rate:
            try:
                parse_rate(rate)
            except ValueError as error:
                yield ("tasks", name, "rate"), str(error)
    for path in _limit_paths(queue):
        if store_of(site, queue) is None:
            yield path, "it is counted in a store: give the queue `limits: {store: NAME}`"


def failures(site: SiteConfig, queue: QueueConfig) -> Iterator[Flaw]:
    for path in _limit_paths(queue):
        store = store_traits(site).get(store_of(site, queue) or "")
        if isinstance(queue.consumer, FedifyConsumer):
            yield path, "a `fedify` consumer does not hold tasks to it: use a `python` one"
        elif store and (loss := store.loss()):
            yield path, f"throttled tasks wait in the store {store.name!r}, which {loss}"


def _limit_paths(queue: QueueConfig) -> Iterator[KeyPath]:
    for name, task in given(queue.tasks, {}).items():
        for key in ("rate", "concurrency"):
            if getattr(task, key) is not MISSING:
                yield "tasks", name, key
