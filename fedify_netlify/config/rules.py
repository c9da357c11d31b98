"""What the schema cannot see, and can work nowhere. `load()` refuses it.

What works in a test and fails only once deployed is in deployment.py.
"""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.hints import KeyPath, quoted, suggestion
from fedify_netlify.core.runtime import split_template
from fedify_netlify.core.settings import QueueConfig, StoreConfig
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    BlobsStoreConfig,
    NetlifyQueueConfig,
    SiteConfig,
)
from fedify_netlify.netlify import limits
from fedify_netlify.netlify import settings as netlify_settings

Finding = tuple[KeyPath, str]

_STORE_SECTIONS = ("ordering", "deduplication", "dead_letters", "delivery", "consumer")
_POSITIVE_DURATIONS = (
    ("ordering", "retry_delay"),
    ("deduplication", "ttl"),
    ("delivery", "timeout"),
    ("consumer", "timeout"),
    ("consumer", "poll_interval"),
)


def contradictions(config: SiteConfig) -> Iterator[Finding]:
    stores, queues = given(config.stores, {}), given(config.queues, {})
    for name, store in stores.items():
        yield from within(("stores", name), _store(name, store))
    for name, queue in queues.items():
        yield from within(("queues", name), _store_references(queue, stores))
        for section, key in _POSITIVE_DURATIONS:
            if duration := setting(queue, section, key):
                yield from _positive(("queues", name, section, key), duration)
        if isinstance(queue, NetlifyQueueConfig):
            yield from within(("queues", name), _netlify_queue(name, queue))
    yield from _shared_names(queues)
    for path, template in addresses(config):
        if any(isinstance(part, str) and "${" in part for part in split_template(template)):
            yield path, "write a variable as ${NAME} or ${NAME:-default}"


def within(prefix: KeyPath, findings: Iterator[Finding]) -> Iterator[Finding]:
    return (((*prefix, *path), message) for path, message in findings)


def setting(owner: object, *keys: str) -> str | None:
    """Text that only some kinds of store, queue or consumer have."""
    for key in keys:
        owner = getattr(owner, key, None)
    return owner if isinstance(owner, str) else None


def store_references(queue: QueueConfig) -> dict[str, str]:
    """The stores that a queue names, by section."""
    named = {section: setting(queue, section, "store") for section in _STORE_SECTIONS}
    return {section: name for section, name in named.items() if name}


def addresses(config: SiteConfig) -> Iterator[tuple[KeyPath, str]]:
    owners: dict[KeyPath, object] = {("site",): config.site}
    owners |= {("stores", name): store for name, store in given(config.stores, {}).items()}
    for name, queue in given(config.queues, {}).items():
        owners |= {("queues", name): queue, ("queues", name, "consumer"): queue.consumer}
    for path, owner in owners.items():
        if (template := setting(owner, "url")) is not None:
            yield (*path, "url"), template


def _store(name: str, store: StoreConfig) -> Iterator[Finding]:
    if isinstance(store, BlobsStoreConfig):
        size = len(given(store.name, name).encode())
        if size > limits.MAX_STORE_NAME_BYTES:
            yield ("name",), f"a Blobs store's name takes 64 bytes at most, and this has {size}"
    rules = given(store.ttls, [])
    seen: set[tuple[str, ...]] = set()
    for index, rule in enumerate(rules):
        yield from _positive(("ttls", index, "ttl"), rule.ttl)
        if tuple(rule.prefix) in seen:
            yield ("ttls", index, "prefix"), "an earlier rule has the same prefix: keep one"
        seen.add(tuple(rule.prefix))


def _store_references(queue: QueueConfig, stores: Mapping[str, StoreConfig]) -> Iterator[Finding]:
    for section, name in store_references(queue).items():
        path = (section, "store")
        if name not in stores:
            yield path, f"there is no store {quoted(name)}: {suggestion(name, stores)}"
        elif section == "ordering" and queue.type == "cloudflare":
            if stores[name].type != "cloudflare-kv":
                yield path, f"a cloudflare queue's locks need a cloudflare-kv store, not {name!r}"
        elif section in ("ordering", "deduplication") and stores[name].type == "cloudflare-kv":
            advice = "use a netlify-blobs, postgres or cloudflare-d1 store"
            yield path, f"{section} needs compare-and-set, which {name!r} lacks: {advice}"


def _netlify_queue(name: str, queue: NetlifyQueueConfig) -> Iterator[Finding]:
    if not queue.event.strip() or max(queue.event) > "\xff":
        yield ("event",), "Netlify stores only event names in Latin-1 that are not blank"
    elif queue.event.lower().startswith("awl:"):
        yield ("event",), "names that start with awl: are Netlify's own: choose another"
    if given(queue.function, name).endswith("-background") and not queue.background:
        yield (
            ("function",),
            "Netlify runs a function whose name ends in -background as a background function: "
            "set `background: true`, or give another `function` name",
        )
    if queue.filter is not MISSING and queue.ordering is not MISSING:
        yield (
            ("filter",),
            "a filter on an ordered queue would leave gaps, since a dropped event's sequence "
            "never completes: remove `filter` or `ordering`",
        )


def _shared_names(queues: Mapping[str, QueueConfig]) -> Iterator[Finding]:
    events: dict[str, str] = {}
    functions: dict[str, str] = {}
    for name, queue in queues.items():
        if not isinstance(queue, NetlifyQueueConfig):
            continue
        if (first := events.setdefault(queue.event.lower(), name)) != name:
            yield (
                ("queues", name, "event"),
                f"the queues {first!r} and {name!r} share the event {quoted(queue.event)} (Netlify "
                "ignores case), so both would get every message: give each its own `event`",
            )
        function = netlify_settings.function_name(name, queue)
        # Names that differ only in case are one file on macOS and Windows.
        if queue.consumer is not MISSING and functions.setdefault(function.lower(), name) != name:
            yield (
                ("queues", name, "function"),
                f"the queues {functions[function.lower()]!r} and {name!r} share the function "
                f"{function!r}: give each its own `function`",
            )


def _positive(path: KeyPath, duration: str) -> Iterator[Finding]:
    if parse_duration(duration) < timedelta(milliseconds=1):
        yield path, "it must be longer than zero"
