"""What the YAML may say of Blobs stores and Netlify queues, and what follows from it."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.apps.limits import RESERVED_FUNCTION
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.backend_api.traits import (
    FedifyStore,
    ProducerStore,
    QueueTraits,
    StoreTraits,
    store_traits,
    unexpanded,
)
from fedify_netlify.backend_api.typescript import MARK, literal, render
from fedify_netlify.backends.netlify import limits, long_tasks
from fedify_netlify.backends.netlify.settings import (
    federation_store,
    function_name,
    function_names,
    left_out_types,
    takes_event,
)
from fedify_netlify.core.runtime import LOCAL_BLOBS_VARIABLE
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    BlobsStoreConfig,
    FedifyConsumer,
    NetlifyQueueConfig,
)
from fedify_netlify.text.hints import Flaw, quoted

_PREVIEW_CONTEXTS = {"deploy-preview", "branch-deploy", "preview-server"}


class BlobsTraits(StoreTraits[BlobsStoreConfig]):
    is_local_without_url = True

    def contradictions(self) -> Iterator[Flaw]:
        size = len(given(self.config.name, self.name).encode())
        if size > limits.MAX_STORE_NAME_BYTES:
            yield ("name",), f"a Blobs store's name takes 64 bytes at most, and this has {size}"

    def failures(self) -> Iterator[Flaw]:
        yield from unexpanded(self.config, "name")
        yield from unexpanded(self.config, "region")

    def loss(self) -> str | None:
        if self.config.scope == "deploy":
            return "starts empty with each deploy, while events still wait: use `scope: site`"
        return None

    def in_fedify(self) -> FedifyStore:
        store = self.config
        options = {"name": given(store.name, self.name), "consistency": store.consistency}
        if store.region is not MISSING:
            options["region"] = store.region
        opener = "getDeployStore" if store.scope == "deploy" else "getStore"
        names = opener
        if store.scope == "site" and store.previews == "apart":
            opener, names = "(isPreview() ? getDeployStore : getStore)", "getDeployStore, getStore"
        return FedifyStore(
            f"() =>\n    new NetlifyBlobsKvStore(\n      {opener}({literal(options)}),\n    )",
            (
                'import { NetlifyBlobsKvStore } from "@fedify/netlify";',
                *(f'import {{ {name} }} from "@netlify/blobs";' for name in names.split(", ")),
            ),
        )

    def in_producer(self) -> ProducerStore | None:
        store = self.config
        if store.scope == "deploy":
            return None
        name, region = given(store.name, self.name), given(store.region, None)
        return blobs_in_producer(name, region, is_shared=store.previews == "shared")


def blobs_in_producer(
    name: str, region: str | None = None, *, is_shared: bool = False
) -> ProducerStore:
    module = render(
        __package__,
        "blobs.mts.template",
        mark=MARK,
        key_bytes=limits.MAX_KEY_BYTES,
        local_blobs=LOCAL_BLOBS_VARIABLE,
    )
    options = {key: value for key, value in (("region", region), ("shared", is_shared)) if value}
    arguments = ", ".join(literal(value) for value in (name, options) if value)
    return ProducerStore("blobs.mts", module, "blobsStore", arguments)


class NetlifyQueueTraits(QueueTraits[NetlifyQueueConfig]):
    takes_site_events = True
    longest_delay = limits.MAX_DELAY
    longest_backoff = limits.MAX_BACKOFF
    longest_backoff_in_words = "a week, Netlify's limit"
    lateness_note = (
        "Times count from the first failure. Netlify's scheduler starts retries, every\n"
        "60 s by default, and a wait of 15 s or more can take two of its runs."
    )

    @property
    def is_deployed(self) -> bool:
        return self.config.contexts != ["dev"]

    @property
    def function(self) -> str | None:
        return None if self.config.consumer is MISSING else function_name(self.name, self.config)

    @property
    def longest_run(self) -> timedelta:
        has_one = self.config.background or long_tasks.may_have_them(self.config)
        return long_tasks.longest_run(background=has_one)

    @property
    def longer_run_advice(self) -> str:
        if self.longest_run < long_tasks.longest_run(background=True):
            return "give the queue a `python` or `remote` consumer, which runs it in the background"
        return super().longer_run_advice

    @property
    def event_name(self) -> str:
        return self.config.event

    @property
    def takes_ordering_keys(self) -> bool:
        return self.config.ordering is not MISSING

    @property
    def max_envelope_bytes(self) -> int:
        return (
            limits.MAX_BACKGROUND_EVENT_BYTES if self.config.background else limits.MAX_EVENT_BYTES
        )

    @property
    def max_task_bytes(self) -> dict[str, int]:
        return dict.fromkeys(long_tasks.names_of(self.config), long_tasks.MAX_ENVELOPE_BYTES)

    @property
    def has_filter(self) -> bool:
        return self.config.filter is not MISSING

    def takes_envelope(self, envelope: object) -> bool:
        return takes_event(self.config, envelope)

    def check_ordering_key(self, queue: Any, key: str) -> None:
        queue.driver.ledger(key)

    def retry_window(self, backoff: timedelta) -> tuple[timedelta, timedelta]:
        wait = min(backoff, self.longest_backoff)
        return wait, wait + limits.SCHEDULER_INTERVAL * (1 if wait < limits.DELAYED_FROM else 2)

    def contradictions(self) -> Iterator[Flaw]:
        name, queue = self.name, self.config
        if not queue.event.strip() or max(queue.event) > "\xff":
            yield ("event",), "Netlify stores only event names in Latin-1 that are not blank"
        elif queue.event.lower().startswith("awl:"):
            yield ("event",), "names that start with awl: are Netlify's own: choose another"
        elif queue.event.lower().endswith(long_tasks.EVENT_ENDING):
            yield ("event",), f"the ending {long_tasks.EVENT_ENDING} is taken: choose another"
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
        if getattr(queue.delivery, "circuit_breaker", None) is True:
            path = ("delivery", "circuit_breaker")
            if queue.ordering is MISSING:
                yield path, "it holds messages in the ordering store: add `ordering: {store: NAME}`"
            elif isinstance(queue.consumer, FedifyConsumer):
                yield path, "a `fedify` consumer has Fedify's own, set in its code: remove this key"
        yield from self._shared_names()

    def failures(self) -> Iterator[Flaw]:
        queue = self.config
        yield from unexpanded(queue, "event")
        if (function := self.function) and RESERVED_FUNCTION.fullmatch(function):
            advice = "give another `function`"
            yield ("function",), f"Netlify has its own use for {function!r}: {advice}"
        has_tasks = queue.filter is not MISSING and queue.filter.task is not MISSING
        if has_tasks and "task" in left_out_types(queue):
            yield ("filter", "task"), "`filter.type` leaves out every task: add task to it"
        store = store_traits(self.site).get(setting(queue, "ordering", "store") or "")
        if store and (loss := store.loss()):
            yield (
                ("ordering", "store"),
                f"ordering needs a crash-safe store, and {store.name!r} {loss}",
            )
        if isinstance(queue.consumer, FedifyConsumer):
            yield from self._fedify_failures()

    def doubts(self) -> Iterator[Flaw]:
        queue, contexts = self.config, set(self.config.contexts)
        is_shared = "production" in contexts and contexts & _PREVIEW_CONTEXTS
        store = given(self.site.stores, {}).get(setting(queue, "ordering", "store") or "")
        if is_shared and setting(store, "previews") == "shared":
            yield (
                ("contexts",),
                "previews share production's ordering state, and can block its keys",
            )
        for name in given(queue.tasks, {}):
            if not takes_event(queue, {"message": {"type": "task", "taskName": name}}):
                yield ("tasks", name), "the queue's `filter` drops this task"
        if isinstance(queue.consumer, FedifyConsumer):
            yield from self._fedify_doubts()

    def _shared_names(self) -> Iterator[Flaw]:
        """With the first of the earlier queues that has the same."""
        event = self.config.event
        events: dict[str, str] = {}
        functions: dict[str, str] = {}
        for name, queue in given(self.site.queues, {}).items():
            if isinstance(queue, NetlifyQueueConfig):
                events.setdefault(queue.event.lower(), name)
                if queue.consumer is not MISSING:
                    # Names that differ only in case are one file on macOS and Windows.
                    for function in function_names(name, queue):
                        functions.setdefault(function.lower(), name)
        if (first := events[event.lower()]) != self.name:
            yield (
                ("event",),
                f"the queues {first!r} and {self.name!r} share the event {quoted(event)} (Netlify "
                "ignores case), so both would get every message: give each its own `event`",
            )
        for function in function_names(self.name, self.config) if self.function else ():
            if (first := functions[function.lower()]) != self.name:
                yield (
                    ("function",),
                    f"the queues {first!r} and {self.name!r} share the function {function!r}: "
                    "give each its own `function`",
                )
                break

    def _fedify_failures(self) -> Iterator[Flaw]:
        queue, stores = self.config, store_traits(self.site)
        if setting(queue, "ordering", "gap_timeout"):
            yield (
                ("ordering", "gap_timeout"),
                "a `fedify` consumer releases no gaps: remove this, or use a Python consumer",
            )
        used = {"consumer": federation_store(queue, given(self.site.stores, {}))}
        if used["consumer"] is None:
            yield ("consumer",), "Fedify needs a store: declare one, and name it here as `store`"
        if (ordering := setting(queue, "ordering", "store")) not in (None, used["consumer"]):
            used["ordering"] = ordering
        for section, name in used.items():
            if (store := stores.get(name or "")) and store.in_fedify() is None:
                yield (
                    (section, "store"),
                    f"a `fedify` consumer cannot reach the {store.config.type} store {name!r}: use "
                    "a netlify-blobs or postgres store",
                )

    def _fedify_doubts(self) -> Iterator[Flaw]:
        queue, stores = self.config, given(self.site.stores, {})
        if queue.dead_letters is not MISSING:
            yield ("dead_letters",), "a `fedify` consumer does not record why an event died"
        own = federation_store(queue, stores)
        if own and queue.deduplication is not MISSING and queue.deduplication.store != own:
            yield (
                ("deduplication", "store"),
                f"Fedify keeps its marks in {own!r}, so neither side sees the other's",
            )
        for name in dict.fromkeys(filter(None, (own, setting(queue, "ordering", "store")))):
            if getattr(stores.get(name), "initialized", False):
                yield (
                    ("consumer",),
                    f"Fedify is not told that {name!r} is `initialized`, since it would then "
                    "encode values twice: its database role must be allowed CREATE TABLE",
                )


TRAITS = {"netlify-blobs": BlobsTraits, "netlify": NetlifyQueueTraits}
