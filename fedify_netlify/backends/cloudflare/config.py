"""What the YAML may say of Cloudflare's stores and queues, and what follows from it."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.traits import QueueTraits, StoreTraits, unexpanded
from fedify_netlify.backends.cloudflare.d1_schema import check_table_name
from fedify_netlify.backends.cloudflare.exporting import FOLDER, cloudflare_files
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.generated.models.config import (
    CloudflareQueueConfig,
    D1StoreConfig,
    WorkersKvStoreConfig,
)
from fedify_netlify.text.hints import Flaw

_MAX_RETRIES = 100
# Cloudflare's wrapper has longer names than an envelope.
_WRAPPING_BYTES = 28
_SHORTEST_LOCK = timedelta(seconds=60)
# A lease of 12 hours, less what the worker keeps for waiting and settling.
_LONGEST_RUN = timedelta(hours=11, minutes=58)


class _BehindProxy:
    exported_folder: str | None = FOLDER

    def exported_files(self, site: SiteView) -> dict[str, str]:
        return cloudflare_files(site)


class D1Traits(_BehindProxy, StoreTraits[D1StoreConfig]):
    def failures(self) -> Iterator[Flaw]:
        yield from unexpanded(self.config, "table")
        try:
            check_table_name(self.config.table)
        except ValueError as error:
            yield ("table",), str(error)


class WorkersKvTraits(_BehindProxy, StoreTraits[WorkersKvStoreConfig]):
    has_cas = False


class CloudflareQueueTraits(_BehindProxy, QueueTraits[CloudflareQueueConfig]):
    longest_backoff = timedelta(hours=24)
    longest_backoff_in_words = "24 hours, Cloudflare's limit"
    longest_delay = longest_backoff
    keeps_turns = False

    @property
    def longest_run(self) -> timedelta | None:
        consumer = self.config.consumer
        return None if consumer is MISSING else parse_duration(consumer.timeout)

    @property
    def longer_run_advice(self) -> str:
        return f"raise `consumer.timeout`, or {super().longer_run_advice}"

    @property
    def is_pulled(self) -> bool:
        return self.config.consumer is not MISSING

    @property
    def max_envelope_bytes(self) -> int:
        from fedify_netlify.backends.cloudflare.queue import WorkersMessageQueue

        return WorkersMessageQueue.max_message_bytes - _WRAPPING_BYTES

    def check_ordering_key(self, queue: Any, key: str) -> None:
        queue._check_key_fits(key)

    def retry_window(self, backoff: timedelta) -> tuple[timedelta, timedelta]:
        wait = timedelta(seconds=ceil(min(backoff, self.longest_backoff).total_seconds()))
        return wait, wait

    def unfit_store(self, section: str, store: StoreTraits[Any]) -> str | None:
        if section != "ordering":
            return super().unfit_store(section, store)
        if isinstance(store, WorkersKvTraits):
            return None
        return f"a cloudflare queue's locks need a cloudflare-kv store, not {store.name!r}"

    def contradictions(self) -> Iterator[Flaw]:
        yield from super().contradictions()
        if getattr(self.config.delivery, "circuit_breaker", None) is True:
            yield ("delivery", "circuit_breaker"), "only a netlify queue can hold messages in order"

    def failures(self) -> Iterator[Flaw]:
        if settings.most_retries(self.config) > _MAX_RETRIES:
            own = [
                n for n, count in settings.task_retries(self.config).items() if count > _MAX_RETRIES
            ]
            path = ("tasks", own[0], "retries") if own else ("retries", "max")
            yield path, f"Cloudflare retries {_MAX_RETRIES} times at most"
        consumer = self.config.consumer
        if consumer is not MISSING and parse_duration(consumer.timeout) > _LONGEST_RUN:
            yield (
                ("consumer", "timeout"),
                "it must be 11h58m at most, since Cloudflare leases a message for 12 hours",
            )

    def doubts(self) -> Iterator[Flaw]:
        ordering = self.config.ordering
        if ordering is not MISSING and parse_duration(ordering.lock_ttl) < _SHORTEST_LOCK:
            yield ("ordering", "lock_ttl"), "Workers KV keeps a lock for 60 s at least"


TRAITS = {
    "cloudflare-d1": D1Traits,
    "cloudflare-kv": WorkersKvTraits,
    "cloudflare": CloudflareQueueTraits,
}
