"""What loads, and may do for a test, but fails once deployed. Only `check` reports it."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

from pydantic_core import MISSING

from fedify_netlify.config.rules import Finding, addresses, setting, store_references, within
from fedify_netlify.core import settings
from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.core.json_schemas import user_validator
from fedify_netlify.core.settings import QueueConfig, StoreConfig
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import (
    BlobsStoreConfig,
    CloudflareQueueConfig,
    D1StoreConfig,
    ExponentialBackoff,
    FedifyConsumer,
    NetlifyQueueConfig,
    PostgresStoreConfig,
    RetriesConfig,
    SiteConfig,
)
from fedify_netlify.netlify import limits
from fedify_netlify.netlify import settings as netlify_settings

_CLOUDFLARE_MAX_DELAY = timedelta(hours=24)
_CLOUDFLARE_MAX_RETRIES = 100
_CLOUDFLARE_SHORTEST_LOCK = timedelta(seconds=60)
# A lease of 12 hours, less what the worker keeps for waiting and settling.
_CLOUDFLARE_LONGEST_RUN = timedelta(hours=11, minutes=58)
_PREVIEW_CONTEXTS = {"deploy-preview", "branch-deploy", "preview-server"}
# The extension's own functions, and those that Netlify calls when something happens to the site.
_RESERVED_FUNCTION = re.compile(
    r"async-workloads-.+|(deploy-(building|succeeded|failed|deleted|locked|unlocked)"
    r"|split-test-(activated|deactivated|modified)|submission-created"
    r"|identity-(validate|signup|login))(-background)?"
)


def failures(config: SiteConfig, root: Path) -> Iterator[Finding]:
    stores = given(config.stores, {})
    for name, store in stores.items():
        yield from within(("stores", name), _store(store))
    for name, queue in given(config.queues, {}).items():
        yield from within(("queues", name), _retries(queue))
        yield from within(("queues", name), _task_schemas(queue, root))
        if isinstance(queue, NetlifyQueueConfig):
            yield from within(("queues", name), _netlify_queue(name, queue, stores))
            yield from within(("queues", name), _consumer_stores(queue, stores))
        elif (
            parse_duration(setting(queue, "consumer", "timeout") or "0s") > _CLOUDFLARE_LONGEST_RUN
        ):
            yield (
                ("queues", name, "consumer", "timeout"),
                "it must be 11h58m at most, since Cloudflare leases a message for 12 hours",
            )
    postgres = {("stores", name) for name, store in stores.items() if store.type == "postgres"}
    for path, template in addresses(config):
        if settings.holds_password(template):
            yield path, "it holds a password: put that in the environment, and write ${NAME} here"
        elif path[:2] not in postgres and not re.match(r"(?i)https?://[^/]|\$\{", template):
            yield path, "an address starts with https://, http:// or ${NAME}"


def doubts(config: SiteConfig, root: Path) -> Iterator[Finding]:
    """What works, though probably not as meant."""
    stores = given(config.stores, {})
    for name, queue in given(config.queues, {}).items():
        yield from within(("queues", name), _doubtful_settings(queue, stores))
        yield from within(("queues", name, "consumer"), _missing_code(queue, root))
        if isinstance(queue, NetlifyQueueConfig):
            yield from within(("queues", name), _filtered_tasks(queue))
            yield from within(("queues", name), _doubtful_consumer(queue, stores))


def _store(store: StoreConfig) -> Iterator[Finding]:
    for key in ("name", "region", "table"):
        yield from _unexpanded(store, key)
    try:
        if isinstance(store, D1StoreConfig):
            from fedify_netlify.cloudflare.d1_schema import check_table_name

            check_table_name(store.table)
        elif isinstance(store, PostgresStoreConfig):
            from fedify_netlify.postgres.statements import Statements

            Statements(store.table)
    except ValueError as error:
        yield ("table",), str(error)


def _unexpanded(owner: object, key: str) -> Iterator[Finding]:
    if "${" in (setting(owner, key) or ""):
        yield (key,), "${NAME} is read only in addresses: write the value itself here"


def _retries(queue: QueueConfig) -> Iterator[Finding]:
    retries = given(queue.retries, RetriesConfig())
    on_cloudflare = isinstance(queue, CloudflareQueueConfig)
    if on_cloudflare and retries.max > _CLOUDFLARE_MAX_RETRIES:
        yield ("retries", "max"), f"Cloudflare retries {_CLOUDFLARE_MAX_RETRIES} times at most"
    longest = _CLOUDFLARE_MAX_DELAY if on_cloudflare else limits.MAX_BACKOFF
    cap = "24 hours, Cloudflare's limit" if on_cloudflare else "a week, Netlify's limit"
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


def _task_schemas(queue: QueueConfig, root: Path) -> Iterator[Finding]:
    for name, task in given(queue.tasks, {}).items():
        try:
            user_validator(root / task.schema_)
        except ConfigError as error:
            yield ("tasks", name, "schema"), str(error)


def _netlify_queue(
    name: str, queue: NetlifyQueueConfig, stores: Mapping[str, StoreConfig]
) -> Iterator[Finding]:
    yield from _unexpanded(queue, "event")
    function = netlify_settings.function_name(name, queue)
    if queue.consumer is not MISSING and _RESERVED_FUNCTION.fullmatch(function):
        yield ("function",), f"Netlify has its own use for {function!r}: give another `function`"
    has_tasks = queue.filter is not MISSING and queue.filter.task is not MISSING
    if has_tasks and "task" in netlify_settings.left_out_types(queue):
        yield ("filter", "task"), "`filter.type` leaves out every task: add task to it"
    if queue.ordering is not MISSING and (loss := _loss(stores.get(queue.ordering.store))):
        yield (
            ("ordering", "store"),
            f"ordering needs a crash-safe store, and {queue.ordering.store!r} {loss}",
        )


def _loss(store: StoreConfig | None) -> str | None:
    if isinstance(store, PostgresStoreConfig) and store.unlogged:
        return "is unlogged, so a crash empties it: remove `unlogged`"
    if isinstance(store, BlobsStoreConfig) and store.scope == "deploy":
        return "starts empty with each deploy, while events still wait: use `scope: site`"
    if store and store.type == "memory":
        return "ends with its process: use a netlify-blobs, postgres or cloudflare-d1 store"
    return None


def _consumer_stores(
    queue: NetlifyQueueConfig, stores: Mapping[str, StoreConfig]
) -> Iterator[Finding]:
    if not isinstance(queue.consumer, FedifyConsumer):
        return
    used = {"consumer": netlify_settings.federation_store(queue, stores)}
    if used["consumer"] is None:
        yield ("consumer",), "Fedify needs a store: declare one, and name it here as `store`"
    if queue.ordering is not MISSING and queue.ordering.store != used["consumer"]:
        used["ordering"] = queue.ordering.store
    for section, store in used.items():
        if store and store in stores and stores[store].type.startswith("cloudflare"):
            yield (
                (section, "store"),
                f"a `fedify` consumer cannot reach the {stores[store].type} store {store!r}: use "
                "a netlify-blobs or postgres store",
            )


def _doubtful_settings(queue: QueueConfig, stores: Mapping[str, StoreConfig]) -> Iterator[Finding]:
    for section, name in store_references(queue).items():
        if section != "ordering" and name in stores and stores[name].type == "memory":
            yield (section, "store"), f"no other process sees the memory store {name!r}"
    deployed = isinstance(queue, CloudflareQueueConfig) or queue.contexts != ["dev"]
    if deployed and queue.delivery is not MISSING and queue.delivery.allow_private_address:
        yield (
            ("delivery", "allow_private_address"),
            "once deployed, this lets any remote actor aim requests at your private network",
        )
    if isinstance(queue, CloudflareQueueConfig):
        lock = setting(queue, "ordering", "lock_ttl")
        if lock and parse_duration(lock) < _CLOUDFLARE_SHORTEST_LOCK:
            yield ("ordering", "lock_ttl"), "Workers KV keeps a lock for 60 s at least"
        return
    contexts = set(queue.contexts)
    if queue.ordering is not MISSING and "production" in contexts and contexts & _PREVIEW_CONTEXTS:
        yield ("contexts",), "previews share production's ordering state, and can block its keys"


def _filtered_tasks(queue: NetlifyQueueConfig) -> Iterator[Finding]:
    for name in given(queue.tasks, {}):
        if not netlify_settings.takes_event(queue, {"message": {"type": "task", "taskName": name}}):
            yield ("tasks", name), "the queue's `filter` drops this task"


def _doubtful_consumer(
    queue: NetlifyQueueConfig, stores: Mapping[str, StoreConfig]
) -> Iterator[Finding]:
    if not isinstance(queue.consumer, FedifyConsumer):
        return
    if queue.dead_letters is not MISSING:
        yield ("dead_letters",), "a `fedify` consumer does not record why an event died"
    own = netlify_settings.federation_store(queue, stores)
    if own and queue.deduplication is not MISSING and queue.deduplication.store != own:
        yield (
            ("deduplication", "store"),
            f"Fedify keeps its marks in {own!r}, so neither side sees the other's",
        )
    for name in dict.fromkeys(filter(None, (own, setting(queue, "ordering", "store")))):
        if getattr(stores.get(name), "initialized", False):
            yield (
                ("consumer",),
                f"Fedify is not told that {name!r} is `initialized`, since it would then encode "
                "values twice: its database role must be allowed CREATE TABLE",
            )


def _missing_code(queue: QueueConfig, root: Path) -> Iterator[Finding]:
    """Looks without importing, since `check` runs none of the user's code."""
    for key in ("handler", "builder", "context_data"):
        source = (setting(queue, "consumer", key) or "").rpartition(":")[0]
        if isinstance(queue.consumer, FedifyConsumer):
            if source and not (root / source).is_file():
                yield (key,), f"there is no file {source!r} in the project"
        elif source and not _is_importable(source, root):
            yield (key,), f"there is no module {source!r} in the project, nor installed"


def _is_importable(module: str, root: Path) -> bool:
    package, *inner = module.split(".")
    if (root / package).is_dir() or (root / f"{package}.py").is_file():
        path = root.joinpath(package, *inner)
        return path.is_dir() or path.with_suffix(".py").is_file()
    try:
        return find_spec(package) is not None
    except ValueError:
        return False
