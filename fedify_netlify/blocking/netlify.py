"""Netlify's store, queue and clients, blocking."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import ParamSpec

from fedify_netlify.backends.netlify import blobs, files, handler, kv, queue, workloads
from fedify_netlify.blocking.contracts import CasKvStore, KvStore, MessageQueue
from fedify_netlify.blocking.faces import Face, constructor_of
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import blocking_form, unwrap
from fedify_netlify.core.events import Handler, Verdict, WorkloadEvent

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


class Files(Face[files.Files]):
    """`site.files`. A name is only ever text: `..`, `/` and `%` mean nothing in it."""

    put = blocking_form(files.Files.put)
    get = blocking_form(files.Files.get)
    info = blocking_form(files.Files.info)
    stream = blocking_form(files.Files.stream)
    list = blocking_form(files.Files.list)
    delete = blocking_form(files.Files.delete)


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

    @constructor_of(kv.NetlifyBlobsKvStore)
    def __init__(self) -> None: ...

    blobs: BlobStore


class AsyncWorkloadsClient(Face[workloads.AsyncWorkloadsClient]):
    """The site is `base_url` or URL, and the key `api_key` or AWL_API_KEY, read at each use."""

    @constructor_of(workloads.AsyncWorkloadsClient)
    def __init__(self) -> None: ...

    send = blocking_form(workloads.AsyncWorkloadsClient.send)


class NetlifyMessageQueue(MessageQueue):
    """Sends each message as an event, in the envelope that @fedify/netlify uses."""

    asynchronous: queue.NetlifyMessageQueue
    client: AsyncWorkloadsClient
    event_name: str
    ordering_kv: KvStore | None
    ordering_retry_delay: timedelta
    ordering_gap_timeout: timedelta | None

    @constructor_of(queue.NetlifyMessageQueue)
    def __init__(self) -> None: ...

    enqueue = blocking_form(queue.NetlifyMessageQueue.enqueue)
    enqueue_many = blocking_form(queue.NetlifyMessageQueue.enqueue_many)
    skip_ordering_sequence = blocking_form(queue.NetlifyMessageQueue.skip_ordering_sequence)


def _handler_maker(
    create: Callable[P, Handler],
) -> Callable[P, Callable[[WorkloadEvent], Verdict]]:
    @functools.wraps(create)
    def create_blocking(*args: P.args, **kwargs: P.kwargs) -> Callable[[WorkloadEvent], Verdict]:
        handle = create(*args, **kwargs)
        return lambda event: bridge.wait(lambda: handle(event), unwrap(kwargs["queue"]))

    return create_blocking


create_netlify_queue_handler = _handler_maker(handler.create_netlify_queue_handler)
"""Makes the function from an event to its verdict. It takes the async function's arguments."""
