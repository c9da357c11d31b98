"""Netlify's store, queue and clients, blocking."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, ParamSpec

from fedify_netlify.backends.netlify import blobs, handler, kv, limits, queue, workloads
from fedify_netlify.backends.netlify.stand_in import Sender
from fedify_netlify.blocking.contracts import CasKvStore, KvStore, MessageQueue
from fedify_netlify.blocking.faces import Face
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import blocking_form, unwrap
from fedify_netlify.core.durations import Duration
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.kv import KvStore as AsyncKvStore
from fedify_netlify.core.kv import Ttls
from fedify_netlify.core.queue import MessageCheck
from fedify_netlify.core.runtime import Runtime, Setting

P = ParamSpec("P")


class BlobStore(Face[blobs.BlobStore]):
    """Made by `get_store` or `get_deploy_store`."""

    name: str
    consistency: blobs.Consistency

    get = blocking_form(blobs.BlobStore.get)
    head = blocking_form(blobs.BlobStore.head)
    set = blocking_form(blobs.BlobStore.set)
    delete = blocking_form(blobs.BlobStore.delete)
    list = blocking_form(blobs.BlobStore.list)


def _opener(open_store: Callable[P, blobs.BlobStore]) -> Callable[P, BlobStore]:
    @functools.wraps(open_store)
    def open_blocking(*args: P.args, **kwargs: P.kwargs) -> BlobStore:
        return BlobStore(open_store(*args, **kwargs))

    return open_blocking


get_store = _opener(blobs.get_store)
"""Opens a site-wide Blobs store. It takes the arguments of `fedify_netlify.get_store`."""
get_deploy_store = _opener(blobs.get_deploy_store)
"""Opens one deploy's Blobs store, with the arguments of `fedify_netlify.get_deploy_store`."""


class NetlifyBlobsKvStore(CasKvStore):
    """Shares its entries with the TypeScript class of the same name."""

    asynchronous: kv.NetlifyBlobsKvStore

    def __init__(self, store: BlobStore | blobs.BlobStore, *, ttls: Ttls | None = None) -> None:
        super().__init__(kv.NetlifyBlobsKvStore(unwrap(store), ttls=ttls))

    blobs: BlobStore


class AsyncWorkloadsClient(Face[workloads.AsyncWorkloadsClient]):
    """The site is `base_url` or URL, and the key `api_key` or AWL_API_KEY, read at each use."""

    def __init__(
        self,
        *,
        base_url: Setting | None = None,
        api_key: Setting | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(
            workloads.AsyncWorkloadsClient(base_url=base_url, api_key=api_key, runtime=runtime)
        )

    send = blocking_form(workloads.AsyncWorkloadsClient.send)


class NetlifyMessageQueue(MessageQueue):
    """Sends each message as an event, in the envelope that @fedify/netlify uses."""

    asynchronous: queue.NetlifyMessageQueue
    client: AsyncWorkloadsClient
    event_name: str
    ordering_kv: KvStore | None
    ordering_retry_delay: timedelta
    ordering_gap_timeout: timedelta | None

    def __init__(
        self,
        client: AsyncWorkloadsClient | workloads.AsyncWorkloadsClient | Sender,
        *,
        event_name: str = "fedify:queue",
        ordering_kv: KvStore | AsyncKvStore | None = None,
        ordering_retry_delay: Duration = timedelta(seconds=5),
        ordering_gap_timeout: Duration | None = None,
        priority: int | None = None,
        batch_size: int = 1,
        background: bool = False,
        contexts: Collection[str] | None = None,
        check_message: MessageCheck | None = None,
    ) -> None:
        super().__init__(
            queue.NetlifyMessageQueue(
                unwrap(client),
                event_name=event_name,
                ordering_kv=unwrap(ordering_kv),
                ordering_retry_delay=ordering_retry_delay,
                ordering_gap_timeout=ordering_gap_timeout,
                priority=priority,
                batch_size=batch_size,
                background=background,
                contexts=contexts,
                check_message=check_message,
            )
        )

    enqueue = blocking_form(queue.NetlifyMessageQueue.enqueue)
    enqueue_many = blocking_form(queue.NetlifyMessageQueue.enqueue_many)
    skip_ordering_sequence = blocking_form(queue.NetlifyMessageQueue.skip_ordering_sequence)


def create_netlify_queue_handler(
    *,
    queue: NetlifyMessageQueue | queue.NetlifyMessageQueue,
    federation: Any,
    context_data: Any = None,
    max_retries: int = limits.DEFAULT_MAX_RETRIES,
    backoff: Sequence[Duration] = limits.DEFAULT_BACKOFF,
    timeout: Duration | None = None,
    dead_letter_kv: KvStore | AsyncKvStore | None = None,
    task_retries: Mapping[str, int] | None = None,
    task_rates: Mapping[str, str] | None = None,
    task_concurrency: Mapping[str, int] | None = None,
    limits_kv: KvStore | AsyncKvStore | None = None,
) -> Callable[[WorkloadEvent], Verdict]:
    """Makes the function from an event to its verdict. See the async function of this name."""
    handle = handler.create_netlify_queue_handler(
        queue=unwrap(queue),
        federation=unwrap(federation),
        context_data=context_data,
        max_retries=max_retries,
        backoff=backoff,
        timeout=timeout,
        dead_letter_kv=unwrap(dead_letter_kv),
        task_retries=task_retries,
        task_rates=task_rates,
        task_concurrency=task_concurrency,
        limits_kv=unwrap(limits_kv),
    )
    return lambda event: bridge.wait(lambda: handle(event), unwrap(queue))
