"""Cloudflare's stores and queue, blocking."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify import cloudflare
from fedify_netlify.blocking.contracts import AtomicKvStore, KvStore, MessageQueue
from fedify_netlify.blocking.faces import constructor_of
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import blocking_form


class WorkersD1KvStore(AtomicKvStore):
    """Shares its rows with the TypeScript class of the same name."""

    asynchronous: cloudflare.WorkersD1KvStore
    table_name: str

    @constructor_of(cloudflare.WorkersD1KvStore)
    def __init__(self) -> None: ...

    initialize = blocking_form(cloudflare.WorkersD1KvStore.initialize)
    count_expired = blocking_form(cloudflare.WorkersD1KvStore.count_expired)
    purge_expired = blocking_form(cloudflare.WorkersD1KvStore.purge_expired)


class WorkersKvStore(KvStore):
    """Workers KV. It has no compare-and-set."""

    asynchronous: cloudflare.WorkersKvStore

    @constructor_of(cloudflare.WorkersKvStore)
    def __init__(self) -> None: ...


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

    @constructor_of(cloudflare.WorkersMessageQueue)
    def __init__(self) -> None: ...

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
