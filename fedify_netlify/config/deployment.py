"""What loads, and may do for a test, but fails once deployed. Only `check` reports it."""

import re
from collections.abc import Iterator
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.settings import QueueConfig, setting, store_references
from fedify_netlify.backend_api.traits import QueueTraits, queue_traits, store_traits
from fedify_netlify.config.actors import actor_failures
from fedify_netlify.config.apps import app_doubts, app_failures
from fedify_netlify.config.job_checks import job_doubts, job_failures
from fedify_netlify.config.refusals import addresses, within
from fedify_netlify.config.schedule_checks import schedule_doubts
from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.core.previews import uses_netlify_database
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import (
    ExponentialBackoff,
    FedifyConsumer,
    RetriesConfig,
    SiteConfig,
)
from fedify_netlify.payloads.json_schemas import retrieve_schema, user_validator
from fedify_netlify.text.hints import Flaw, quoted, suggestion
from fedify_netlify.throttling import limit_flaws


def failures(config: SiteConfig, root: Path) -> Iterator[Flaw]:
    stores = store_traits(config)
    for name, store in stores.items():
        yield from within(("stores", name), store.failures())
    for name, queue in queue_traits(config).items():
        yield from within(("queues", name), _backoff(queue))
        yield from within(("queues", name), _task_schemas(queue.config, root))
        yield from within(("queues", name), queue.failures())
        yield from within(("queues", name), _closed_to_previews(config, queue.config, root))
        yield from within(("queues", name), job_failures(queue))
        yield from within(("queues", name), limit_flaws.failures(config, queue.config))
    yield from app_failures(config)
    yield from actor_failures(config)
    not_web = {("stores", name) for name, store in stores.items() if not store.has_web_url}
    for path, template in addresses(config):
        if settings.holds_password(template):
            yield path, "it holds a password: put that in the environment, and write ${NAME} here"
        elif path[:2] not in not_web and not re.match(r"(?i)https?://[^/]|\$\{", template):
            yield path, "an address starts with https://, http:// or ${NAME}"


def doubts(config: SiteConfig, root: Path) -> Iterator[Flaw]:
    """What works, though probably not as meant."""
    for name, store in store_traits(config).items():
        yield from within(("stores", name), store.doubts())
    for name, queue in queue_traits(config).items():
        yield from within(("queues", name), _doubtful_settings(queue))
        yield from within(("queues", name, "consumer"), _missing_code(queue.config, root))
        yield from within(("queues", name), queue.doubts())
        yield from within(("queues", name), job_doubts(queue))
        yield from within(("queues", name), schedule_doubts(queue))
    yield from app_doubts(config)
    for name, app in given(config.apps, {}).items():
        yield from within(("apps", name, "app"), _missing_module(app.app.partition(":")[0], root))


def _backoff(queue: QueueTraits[Any]) -> Iterator[Flaw]:
    retries = given(queue.config.retries, RetriesConfig())
    longest, cap = queue.longest_backoff, queue.longest_backoff_in_words
    rule = given(retries.backoff, ExponentialBackoff())
    waits: dict[str | int, timedelta]
    if isinstance(rule, list):
        waits = {index: parse_duration(wait) for index, wait in enumerate(rule)}
    else:
        waits = {key: parse_duration(getattr(rule, key)) for key in ("initial", "max_delay")}
        if "max_delay" in rule.model_fields_set and waits["initial"] > waits["max_delay"]:
            yield ("retries", "backoff", "initial"), "it is longer than max_delay"
    for key, wait in waits.items():
        if wait > longest:
            yield ("retries", "backoff", key), f"a backoff of {format_duration(wait)} is over {cap}"


def _closed_to_previews(config: SiteConfig, queue: QueueConfig, root: Path) -> Iterator[Flaw]:
    if {"production", "dev"}.issuperset(getattr(queue, "contexts", ())):
        return
    has_branch, stores = uses_netlify_database(root), given(config.stores, {})
    for name in dict.fromkeys(store_references(queue).values()):
        if name in stores and settings.only_production_writes(stores[name], has_branch=has_branch):
            advice = "keep this queue's state in Blobs, or give that store `previews: shared`"
            if not settings.only_production_writes(stores[name], has_branch=True):
                advice = f"run `npm install @netlify/database`, {advice}"
            yield ("contexts",), f"a preview cannot have a copy of the store {name!r}: {advice}"


def _task_schemas(queue: QueueConfig, root: Path) -> Iterator[Flaw]:
    for name, task in given(queue.tasks, {}).items():
        if task.schema_ is MISSING:
            continue
        try:
            user_validator(root / task.schema_)
        except ConfigError as error:
            yield ("tasks", name, "schema"), str(error)
            continue
        members = retrieve_schema((root / task.schema_).absolute().as_uri()).get("properties")
        for option in ("rate", "concurrency", "debounce"):
            key = given(getattr(getattr(task, option), "key", MISSING), None)
            if key and members and key not in members:
                cause = f"the task's schema has no {quoted(key)}: {suggestion(key, members)}"
                yield ("tasks", name, option, "key"), cause


def _doubtful_settings(traits: QueueTraits[Any]) -> Iterator[Flaw]:
    queue, stores = traits.config, store_traits(traits.site)
    for section, name in store_references(queue).items():
        if section != "ordering" and (store := stores.get(name)) and not store.is_shared:
            yield (
                (section, "store"),
                f"no other process sees the {store.config.type} store {name!r}",
            )
    if (
        traits.is_deployed
        and queue.delivery is not MISSING
        and queue.delivery.allow_private_address
    ):
        yield (
            ("delivery", "allow_private_address"),
            "once deployed, this lets any remote actor aim requests at your private network",
        )


def _missing_code(queue: QueueConfig, root: Path) -> Iterator[Flaw]:
    """Looks without importing, since `check` runs none of the user's code."""
    for key in ("handler", "builder", "context_data"):
        source = (setting(queue, "consumer", key) or "").rpartition(":")[0]
        if isinstance(queue.consumer, FedifyConsumer):
            if source and not (root / source).is_file():
                yield (key,), f"there is no file {source!r} in the project"
        elif source:
            yield from within((key,), _missing_module(source, root))


def _missing_module(module: str, root: Path) -> Iterator[Flaw]:
    if not _is_importable(module, root):
        yield (), f"there is no module {module!r} in the project, nor installed"


def _is_importable(module: str, root: Path) -> bool:
    package, *inner = module.split(".")
    for base in (root, root / "src"):
        if (base / package).is_dir() or (base / f"{package}.py").is_file():
            path = base.joinpath(package, *inner)
            return path.is_dir() or path.with_suffix(".py").is_file()
    try:
        return find_spec(package) is not None
    except ValueError:
        return False
