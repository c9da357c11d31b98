"""Cloudflare's stores and queue, blocking."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from fedify_netlify import cloudflare
from fedify_netlify.blocking.contracts import AtomicKvStore, KvStore, MessageQueue
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import blocking_form, unwrap
from fedify_netlify.core import kv
from fedify_netlify.core.durations import Duration
from fedify_netlify.core.queue import MessageCheck
from fedify_netlify.core.runtime import Setting


class WorkersD1KvStore(AtomicKvStore):
    """Shares its rows with the TypeScript class of the same name."""

    asynchronous: cloudflare.WorkersD1KvStore
    table_name: str

    def __init__(
        self,
        database_id: Setting,
        *,
        client: cloudflare.CloudflareClient | None = None,
        table_name: str = "fedify_kv",
        initialized: bool = False,
        ttls: kv.Ttls | None = None,
    ) -> None:
        super().__init__(
            cloudflare.WorkersD1KvStore(
                database_id,
                client=client,
                table_name=table_name,
                initialized=initialized,
                ttls=ttls,
            )
        )

    initialize = blocking_form(cloudflare.WorkersD1KvStore.initialize)
    count_expired = blocking_form(cloudflare.WorkersD1KvStore.count_expired)
    purge_expired = blocking_form(cloudflare.WorkersD1KvStore.purge_expired)


class WorkersKvStore(KvStore):
    """Workers KV. It has no compare-and-set."""

    asynchronous: cloudflare.WorkersKvStore

    def __init__(
        self,
        namespace_id: Setting,
        *,
        client: cloudflare.CloudflareClient | None = None,
        ttls: kv.Ttls | None = None,
    ) -> None:
        super().__init__(cloudflare.WorkersKvStore(namespace_id, client=client, ttls=ttls))


@dataclass(frozen=True)
class ProcessMessageResult:
    """If `should_process`, run `message` and then call `release()`. Otherwise retry it later."""

    should_process: bool
    message: Any = field(repr=False)
    release: Callable[[], None] = field(repr=False)


class WorkersMessageQueue(MessageQueue):
    """Sends messages in the wrapper that @fedify/cfworkers uses."""

    asynchronous: cloudflare.WorkersMessageQueue
    queue_id: str

    def __init__(
        self,
        queue_id: Setting,
        *,
        client: cloudflare.CloudflareClient | None = None,
        ordering_kv: WorkersKvStore | cloudflare.WorkersKvStore | None = None,
        ordering_key_prefix: str = "__fedify_ordering_",
        ordering_lock_ttl: Duration = timedelta(seconds=60),
        dead_letter_kv: KvStore | kv.KvStore | None = None,
        check_message: MessageCheck | None = None,
    ) -> None:
        super().__init__(
            cloudflare.WorkersMessageQueue(
                queue_id,
                client=client,
                ordering_kv=unwrap(ordering_kv),
                ordering_key_prefix=ordering_key_prefix,
                ordering_lock_ttl=ordering_lock_ttl,
                dead_letter_kv=unwrap(dead_letter_kv),
                check_message=check_message,
            )
        )

    def process_message(self, body: Any) -> ProcessMessageResult:
        """Unwraps a received body, and takes the lock of its ordering key if there is one."""
        result = bridge.wait(lambda: self.asynchronous.process_message(body), self.asynchronous)
        return ProcessMessageResult(
            result.should_process, result.message, lambda: bridge.wait(result.release)
        )

    list_dead_letters = blocking_form(cloudflare.WorkersMessageQueue.list_dead_letters)
    get_dead_letter = blocking_form(cloudflare.WorkersMessageQueue.get_dead_letter)
    resend_dead_letter = blocking_form(cloudflare.WorkersMessageQueue.resend_dead_letter)
    delete_dead_letter = blocking_form(cloudflare.WorkersMessageQueue.delete_dead_letter)
