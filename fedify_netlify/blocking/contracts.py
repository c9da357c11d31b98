"""The store and queue contracts, blocking."""

from typing import NoReturn, Self

from fedify_netlify.blocking.faces import Face, constructor_of, wrap
from fedify_netlify.concurrency.blocking import blocking_form
from fedify_netlify.core import atomic, kv, memory, queue


class KvStore(Face[kv.KvStore]):
    """JSON values under keys that are sequences of strings. An expired entry is absent."""

    crash_safe: bool

    get = blocking_form(kv.KvStore.get)
    get_entry = blocking_form(kv.KvStore.get_entry)
    set = blocking_form(kv.KvStore.set)
    set_entry = blocking_form(kv.KvStore.set_entry)
    delete = blocking_form(kv.KvStore.delete)
    list = blocking_form(kv.KvStore.list)
    list_keys = blocking_form(kv.KvStore.list_keys)
    check_key = blocking_form(kv.KvStore.check_key)

    def strong(self) -> Self:
        """The same store, with every read strongly consistent if the back end can do that."""
        store: Self = wrap(self.asynchronous.strong())
        return store


class CasKvStore(KvStore):
    """A store with compare-and-set, as ordering and deduplication need."""

    asynchronous: kv.CasKvStore

    cas = blocking_form(kv.CasKvStore.cas)
    update = blocking_form(kv.CasKvStore.update)


class AtomicKvStore(CasKvStore):
    """Each batch is applied whole or not at all, and is never split."""

    asynchronous: atomic.AtomicKvStore

    get_many = blocking_form(atomic.AtomicKvStore.get_many)
    set_many = blocking_form(atomic.AtomicKvStore.set_many)
    delete_many = blocking_form(atomic.AtomicKvStore.delete_many)
    cas_many = blocking_form(atomic.AtomicKvStore.cas_many)


class MemoryKvStore(AtomicKvStore):
    """For tests. A forked process gets a copy of the entries, and shares nothing."""

    @constructor_of(memory.MemoryKvStore)
    def __init__(self) -> None: ...


class MessageQueue(Face[queue.MessageQueue]):
    """Takes messages, for a consumer to run at least once."""

    native_retrial: bool
    native_deduplication: bool
    atomic_enqueue_many: bool
    max_message_bytes: int

    enqueue = blocking_form(queue.MessageQueue.enqueue)
    enqueue_many = blocking_form(queue.MessageQueue.enqueue_many)

    def listen(self, *args: object, **kwargs: object) -> NoReturn:
        """Always raises TypeError, saying how this queue is consumed."""
        self.asynchronous.listen(*args, **kwargs)
