"""Builds a site's Blobs stores and Netlify queues."""

from functools import partial
from typing import TYPE_CHECKING, Any

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.backends.netlify.blobs import BlobStore
from fedify_netlify.backends.netlify.handler import NetlifyPipeline
from fedify_netlify.backends.netlify.kv import NetlifyBlobsKvStore
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient
from fedify_netlify.core.previews import preview_url
from fedify_netlify.core.runtime import resolve
from fedify_netlify.core.wire import given
from fedify_netlify.durable.notes import OWN_STORE, Notes
from fedify_netlify.generated.models.config import (
    BlobsStoreConfig,
    NetlifyQueueConfig,
    SiteAddress,
)
from fedify_netlify.invocation.pipeline import Pipeline
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.payloads.declared import message_check
from fedify_netlify.throttling.limits import Limits

if TYPE_CHECKING:
    from fedify_netlify.backends.netlify.files import Files

DEAD_LETTER_SECTIONS = ("dead_letters", "ordering", "deduplication")


def build_store(site: SiteView, name: str, config: BlobsStoreConfig) -> NetlifyBlobsKvStore:
    blobs = BlobStore(
        given(config.name, name),
        config.consistency,
        given(config.region, None),
        site.runtime,
        {},
        deploy_scoped=config.scope == "deploy",
        apart_in_previews=config.previews == "apart",
    )
    return NetlifyBlobsKvStore(blobs, ttls=settings.ttls(config))


def build_site_store(site: SiteView, name: str) -> NetlifyBlobsKvStore:
    """One that the site's own functions reach without an entry in the YAML."""
    return build_store(site, name, BlobsStoreConfig(type="netlify-blobs"))


def build_files(site: SiteView) -> "Files":
    # Not at the top: most functions never touch a file.
    from fedify_netlify.backends.netlify.files import STORE, Files

    return Files(build_site_store(site, STORE).blobs)


def build_queue(site: SiteView, name: str, config: NetlifyQueueConfig) -> NetlifyMessageQueue:
    declared = settings.address(given(site.config.site, SiteAddress()).url, site.runtime)
    url = (lambda: preview_url(site.runtime) or resolve(declared) or "") if declared else None
    ordering = settings.setting(config, "ordering", "store")
    queue = NetlifyMessageQueue(
        AsyncWorkloadsClient(base_url=url, runtime=site.runtime),
        event_name=config.event,
        ordering_kv=site.stores[ordering] if ordering else None,
        ordering_retry_delay=netlify_settings.ordering_retry_delay(config),
        ordering_gap_timeout=settings.setting(config, "ordering", "gap_timeout"),
        priority=given(config.priority, None),
        batch_size=config.batch_size,
        background=config.background,
        contexts=config.contexts,
        check_message=message_check(site, name),
    )
    queue.driver.long_tasks = long_tasks.names_of(config)
    if netlify_settings.is_swept(config):
        covers = partial(netlify_settings.is_noted, config)
        store = build_site_store(site, OWN_STORE)
        queue.driver.notes = Notes(store, config.event.lower(), site.runtime, covers)
    return queue


def build_pipeline(
    site: SiteView, name: str, config: NetlifyQueueConfig, processor: Processor
) -> Pipeline:
    reasons = settings.dead_letter_store(config)
    return NetlifyPipeline(
        queue=site.queues[name],
        digests=partial(_digests_of, site, config),
        task_limits=Limits.of(site, name),
        upkeep=partial(_upkeep_of, site, name),
        reports_deaths=bool(settings.setting(site.config, "alerts", "webhook")),
        processor=processor,
        policy=RetryPolicy.of(config),
        runtime=site.runtime,
        reasons=site.stores[reasons] if reasons else None,
    )


def _digests_of(site: SiteView, config: NetlifyQueueConfig) -> list[str]:
    # Not at the top: only `doctor` asks.
    from fedify_netlify.backends.netlify.probes import handler_digests

    return handler_digests(config, site.store_configs)


def _upkeep_of(site: SiteView, name: str) -> Any:
    # Not at the top: most invocations never sweep.
    from fedify_netlify.backends.netlify.sweeping import upkeep_of

    return upkeep_of(site, name)
