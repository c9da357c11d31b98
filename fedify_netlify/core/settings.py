"""What a checked config means once its defaults are filled in."""

import re

from pydantic_core import MISSING

from fedify_netlify.core.durations import Backoff, parse_duration
from fedify_netlify.core.kv import Ttls
from fedify_netlify.core.runtime import Runtime, Setting, split_template
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    BlobsStoreConfig,
    CloudflareQueueConfig,
    D1StoreConfig,
    ExponentialBackoff,
    MemoryStoreConfig,
    NetlifyQueueConfig,
    PostgresStoreConfig,
    RetriesConfig,
    WorkersKvStoreConfig,
)

StoreConfig = (
    BlobsStoreConfig
    | PostgresStoreConfig
    | D1StoreConfig
    | WorkersKvStoreConfig
    | MemoryStoreConfig
)
QueueConfig = NetlifyQueueConfig | CloudflareQueueConfig

_PASSWORD = re.compile(
    r"://[^/?#:]*:([^/]*)@|://[^/?#:@]*:(?![0-9\0]*/)(.*)@|password\s*=\s*([^&\s]*)"
)


def max_retries(queue: QueueConfig) -> int:
    return given(queue.retries, RetriesConfig()).max


def backoff(queue: QueueConfig) -> Backoff:
    retries = given(queue.retries, RetriesConfig())
    rule = given(retries.backoff, ExponentialBackoff())
    if isinstance(rule, list):
        return Backoff(tuple(map(parse_duration, rule)))
    initial, longest = parse_duration(rule.initial), parse_duration(rule.max_delay)
    if "max_delay" not in rule.model_fields_set:
        longest = max(longest, initial)
    return Backoff.exponential(initial, rule.factor, longest, retries.max)


def dead_letter_store(queue: QueueConfig) -> str | None:
    ordering = queue.ordering if isinstance(queue, NetlifyQueueConfig) else MISSING
    sections = (queue.dead_letters, ordering, queue.deduplication)
    return next((section.store for section in sections if section is not MISSING), None)


def ttls(store: StoreConfig) -> Ttls:
    return {tuple(rule.prefix): rule.ttl for rule in given(store.ttls, ())}


def address(template: str | MISSING, runtime: Runtime) -> Setting | None:
    """Puts off reading `${NAME}` until the address is used."""
    if template is MISSING:
        return None
    text = template
    return lambda: runtime.expand(text)


def holds_password(template: str) -> bool:
    """Whether an address spells out a password, even as the default of a `${NAME}`."""
    spelled = "".join(
        part if isinstance(part, str) else part[1] or "\0" for part in split_template(template)
    )
    return any(
        (password or "").strip("\0'")
        for match in _PASSWORD.finditer(spelled)
        for password in match.groups()
    )
