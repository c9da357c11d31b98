"""What the schema cannot see, and can work nowhere. `load()` refuses it.

What works in a test and fails only once deployed is in deployment.py.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from fedify_netlify.backend_api.settings import StoreConfig, setting, spelled, store_references
from fedify_netlify.backend_api.traits import QueueTraits, StoreTraits, queue_traits, store_traits
from fedify_netlify.config.actors import actor_contradictions
from fedify_netlify.config.apps import app_contradictions
from fedify_netlify.config.schedule_checks import schedule_contradictions
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.runtime import split_template
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    SiteConfig,
)
from fedify_netlify.text.hints import Flaw, KeyPath, quoted, suggestion
from fedify_netlify.throttling import limit_flaws

_HOSTS_AND_REST = re.compile(r"\w+://(?:[^/]*@)?([^/?#]*)(.*)")
# A PostgreSQL address may list several hosts, and an IPv6 host has colons of its own.
_PORT = re.compile(r":([^:,\]]+)(?=,|$)")
_NAMED_PORT = re.compile(r"(?:^|\s|^postgres.*[?&])port\s*=\s*'?([0-9]+)")
_POSITIVE_DURATIONS = (
    ("ordering", "retry_delay"),
    ("ordering", "gap_timeout"),
    ("deduplication", "ttl"),
    ("jobs", "keep"),
    ("delivery", "timeout"),
    ("consumer", "timeout"),
    ("consumer", "poll_interval"),
)


def contradictions(config: SiteConfig) -> Iterator[Flaw]:
    stores = store_traits(config)
    for name, store in stores.items():
        yield from within(("stores", name), store.contradictions())
        yield from within(("stores", name), _ttls(store.config))
    for name, queue in queue_traits(config).items():
        yield from within(("queues", name), _store_references(queue, stores))
        for section, key in _POSITIVE_DURATIONS:
            if duration := setting(queue.config, section, key):
                yield from _positive(("queues", name, section, key), duration)
        for task, options in given(queue.config.tasks, {}).items():
            if duration := setting(options, "timeout"):
                yield from _positive(("queues", name, "tasks", task, "timeout"), duration)
        yield from within(("queues", name), queue.contradictions())
        yield from within(("queues", name), limit_flaws.contradictions(config, queue.config))
        yield from within(("queues", name), schedule_contradictions(queue))
    yield from app_contradictions(config)
    yield from actor_contradictions(config)
    for path, template in addresses(config):
        if any(isinstance(part, str) and "${" in part for part in split_template(template)):
            yield path, "write a variable as ${NAME} or ${NAME:-default}"
        elif _has_wrong_port(template):
            yield path, "its port must be a number from 0 to 65535"


def within(prefix: KeyPath, flaws: Iterable[Flaw]) -> Iterator[Flaw]:
    return (((*prefix, *path), message) for path, message in flaws)


def addresses(config: SiteConfig) -> Iterator[tuple[KeyPath, str]]:
    owners: dict[KeyPath, object] = {("site",): config.site}
    owners |= {("stores", name): store for name, store in given(config.stores, {}).items()}
    for name, queue in given(config.queues, {}).items():
        owners |= {("queues", name): queue, ("queues", name, "consumer"): queue.consumer}
    for path, owner in owners.items():
        if (template := setting(owner, "url")) is not None:
            yield (*path, "url"), template
    if webhook := setting(config, "alerts", "webhook"):
        yield ("alerts", "webhook"), webhook


def _ttls(store: StoreConfig) -> Iterator[Flaw]:
    rules = given(store.ttls, [])
    seen: set[tuple[str, ...]] = set()
    for index, rule in enumerate(rules):
        yield from _positive(("ttls", index, "ttl"), rule.ttl)
        if tuple(rule.prefix) in seen:
            yield ("ttls", index, "prefix"), "an earlier rule has the same prefix: keep one"
        seen.add(tuple(rule.prefix))


def _store_references(
    queue: QueueTraits[Any], stores: Mapping[str, StoreTraits[Any]]
) -> Iterator[Flaw]:
    usual = setting(queue.config, "store")
    for section, name in store_references(queue.config).items():
        path = ("store",) if name == usual else (section, "store")
        if name not in stores:
            yield path, f"there is no store {quoted(name)}: {suggestion(name, stores)}"
        elif reason := queue.unfit_store(section, stores[name]):
            yield path, reason


def _has_wrong_port(template: str) -> bool:
    address = spelled(template).strip()
    ports = _NAMED_PORT.findall(address)
    if url := _HOSTS_AND_REST.match(address):
        # With an @ still to come, what looks like a port is the start of a password.
        ports += [port for port in _PORT.findall(url[1]) if port.isdigit() or "@" not in url[2]]
    return any(
        "\0" not in port and not (re.fullmatch("0*[0-9]{1,5}", port) and float(port) <= 65535)
        for port in ports
    )


def _positive(path: KeyPath, duration: str) -> Iterator[Flaw]:
    if parse_duration(duration) < timedelta(milliseconds=1):
        yield path, "it must be longer than zero"
