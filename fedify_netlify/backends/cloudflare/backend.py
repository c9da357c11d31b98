"""Builds a site's Cloudflare stores and queues."""

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.cloudflare.client import CloudflareClient
from fedify_netlify.backends.cloudflare.d1 import WorkersD1KvStore
from fedify_netlify.backends.cloudflare.handler import CloudflarePipeline
from fedify_netlify.backends.cloudflare.kv import WorkersKvStore
from fedify_netlify.backends.cloudflare.queue import WorkersMessageQueue
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import (
    CloudflareOrderingConfig,
    CloudflareQueueConfig,
    D1StoreConfig,
    WorkersKvStoreConfig,
)
from fedify_netlify.invocation.pipeline import Pipeline
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.payloads.declared import message_check
from fedify_netlify.throttling.limits import Limits

# The ordering store holds only locks.
DEAD_LETTER_SECTIONS = ("dead_letters", "deduplication")


def build_store(site: SiteView, name: str, config: D1StoreConfig | WorkersKvStoreConfig) -> KvStore:
    store = _new_store(site, name, config)
    store.only_production_writes = settings.only_production_writes(config)
    return store


def _new_store(site: SiteView, name: str, config: D1StoreConfig | WorkersKvStoreConfig) -> KvStore:
    client, ttls = _client(site, config), settings.ttls(config)
    if isinstance(config, WorkersKvStoreConfig):
        namespace_id = config.namespace_id
        return WorkersKvStore(lambda: site.runtime.expand(namespace_id), client=client, ttls=ttls)
    database_id = config.database_id
    try:
        return WorkersD1KvStore(
            lambda: site.runtime.expand(database_id),
            client=client,
            table_name=config.table,
            initialized=config.initialized,
            ttls=ttls,
        )
    except ValueError as error:
        raise ConfigError(f"The store {name!r}: {error}") from None


def build_queue(site: SiteView, name: str, config: CloudflareQueueConfig) -> WorkersMessageQueue:
    ordering = given(config.ordering, CloudflareOrderingConfig(store="-"))
    locks: KvStore | None = None if config.ordering is MISSING else site.stores[ordering.store]
    if locks is not None and not isinstance(locks, WorkersKvStore):
        raise ConfigError(f"The ordering store of the queue {name!r} must be a cloudflare-kv one.")
    dead_letters = settings.dead_letter_store(config)
    return WorkersMessageQueue(
        lambda: site.runtime.expand(config.queue_id),
        client=_client(site, config),
        ordering_kv=locks,
        ordering_key_prefix=ordering.key_prefix,
        ordering_lock_ttl=ordering.lock_ttl,
        dead_letter_kv=site.stores[dead_letters] if dead_letters else None,
        check_message=message_check(site, name),
    )


def build_pipeline(
    site: SiteView, name: str, config: CloudflareQueueConfig, processor: Processor
) -> Pipeline:
    assert config.consumer is not MISSING
    return CloudflarePipeline(
        limits=Limits.of(site, name),
        processor=processor,
        policy=RetryPolicy.of(config),
        runtime=site.runtime,
        timeout=parse_duration(config.consumer.timeout),
    )


def _client(
    site: SiteView, config: D1StoreConfig | WorkersKvStoreConfig | CloudflareQueueConfig
) -> CloudflareClient:
    return CloudflareClient(
        account_id=settings.address(config.account_id, site.runtime),
        base_url=settings.address(config.url, site.runtime),
        rate_limit=given(config.rate_limit, None),
        runtime=site.runtime,
    )
