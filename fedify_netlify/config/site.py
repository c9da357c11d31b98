"""The runtime objects of one configuration."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from fedify_netlify.backend_api.parts import part_of, platform_part
from fedify_netlify.backend_api.settings import QueueConfig, StoreConfig
from fedify_netlify.config.django_setup import set_up_django
from fedify_netlify.config.user_code import import_consumer
from fedify_netlify.core.events import Handler
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.text.hints import nearest

if TYPE_CHECKING:
    from fedify_netlify.backends.netlify.files import Files
    from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
    from fedify_netlify.federation import Federation
    from fedify_netlify.federation.actors import Actor
    from fedify_netlify.invocation.attempts import Attempt, Next
    from fedify_netlify.invocation.outcomes import Outcome
    from fedify_netlify.invocation.pipeline import Pipeline
    from fedify_netlify.invocation.processor import Processor

T = TypeVar("T")


class Site:
    """The stores and queues that the YAML declares. `async with site:` closes their connections.

    They are typed as the usual kinds: a cloudflare-kv store has no `cas`, and a cloudflare queue
    no sequences.
    """

    def __init__(
        self,
        config: SiteConfig,
        root: Path,
        *,
        path: Path | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self.config = config
        self.root = root
        self.path = path
        self.runtime = runtime or Runtime()
        self._follows_host = runtime is None
        self._borrows = False
        self.store_configs: Mapping[str, StoreConfig] = given(config.stores, {})
        self.queue_configs: Mapping[str, QueueConfig] = given(config.queues, {})
        self._stores = self._declared("store", self.store_configs, "build_store")
        self._hosts_stores = _Declared("store", self.store_configs, self._hosts_store, keep=False)
        self._queues = self._declared("queue", self.queue_configs, "build_queue")
        self._files = _Declared("files", {"": None}, self._build_files)
        self._handlers = _Declared("queue", self.queue_configs, self._build_handler)
        self._federations = _Declared("queue", self.queue_configs, self._build_federation)

    def __repr__(self) -> str:
        return f"<Site stores={list(self.stores)} queues={list(self.queues)}>"

    @property
    def stores(self) -> Mapping[str, CasKvStore]:
        return self._hosts_stores

    @property
    def queues(self) -> Mapping[str, "NetlifyMessageQueue"]:
        return self._queues

    @property
    def files(self) -> "Files":
        """Uploads and results, kept in Blobs."""
        return self._files[""]

    @property
    def actors(self) -> Mapping[str, "Actor"]:
        """The fediverse accounts that the YAML declares."""
        configs = given(self.config.actors, {})
        return _Declared(
            "actor",
            configs,
            lambda name: self.federation(given(configs[name].queue, "")).actors[name],
        )

    def federation(self, queue: str) -> "Federation":
        """The federation bound to a queue: the same object on every call."""
        return self._federations[queue]

    def handler(self, queue: str) -> Handler:
        """The handler of a queue's Python consumer. It imports the user's module."""
        return self._handlers[queue]

    async def aclose(self) -> None:
        for declared in (
            self._federations,
            *(() if self._borrows else (self._queues, self._stores, self._files)),
        ):
            for member in list(declared.built.values()):
                await member.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _declared(
        self, kind: str, configs: Mapping[str, StoreConfig | QueueConfig], builder: str
    ) -> "_Declared[Any]":
        def build(name: str) -> Any:
            return getattr(part_of(configs[name], "backend"), builder)(self, name, configs[name])

        return _Declared(kind, configs, build)

    def _hosts_store(self, name: str) -> Any:
        """A module outlives the Site that imported it, as from one test to the next."""
        host = hosted_site.get()
        is_twin = host and self.path and host.path == self.path and name in host.store_configs
        if not (host and is_twin and self._follows_host):
            return self._stores[name]
        if host._follows_host and not self._borrows:
            # The module came first. Whichever of the two has used the store gives it to the other.
            if name in self._stores.built:
                host._stores.built.setdefault(name, self._stores[name])
            self._stores.built.setdefault(name, host._stores[name])
        return host._stores[name]

    def _build_files(self, _: str) -> "Files":
        files: Files = platform_part("backend").build_files(self)
        return files

    def _build_handler(self, queue: str) -> Handler:
        with hosting(self):
            set_up_django(self.config, self.root)
            federation, context_data = import_consumer(self.root, queue, self.queue_configs[queue])
        from fedify_netlify.invocation.processor import Processor

        processor = Processor(federation, context_data, [self._hosting], self.queues[queue])
        return pipeline_of(self, queue, processor).handle

    async def _hosting(self, attempt: "Attempt", call_next: "Next") -> "Outcome":
        with hosting(self):
            return await call_next(attempt)

    def _build_federation(self, queue: str) -> "Federation":
        from fedify_netlify.config.federations import build_federation

        return build_federation(self, queue)


hosted_site: ContextVar[Site | None] = ContextVar("hosted_site", default=None)
"""The Site whose handler is being imported, or is running. `load()` gives a view of it."""


def view_of(host: Site) -> Site:
    """It has the host's stores and queues, and leaves them open. Its federations are its own.

    Code that registers tasks may run twice: in a factory, or when a failed import is tried again.
    """
    view = Site(host.config, host.root, path=host.path)
    view.runtime, view._stores, view._queues = host.runtime, host._stores, host._queues
    view._files, view._borrows = host._files, True
    return view


@contextmanager
def hosting(site: Site) -> Iterator[None]:
    mark = hosted_site.set(site)
    try:
        yield
    finally:
        hosted_site.reset(mark)


class InConsumer(Protocol):
    """Calls `operation(site, queue, *arguments)` where that queue's code may be imported."""

    def __call__(
        self, operation: Callable[..., Awaitable[T]], site: Site, queue: str, *arguments: object
    ) -> Awaitable[T]: ...


def in_this_process(
    operation: Callable[..., Awaitable[T]], site: Site, queue: str, *arguments: object
) -> Awaitable[T]:
    return operation(site, queue, *arguments)


def pipeline_of(site: Site, queue: str, processor: "Processor") -> "Pipeline":
    config = site.queue_configs[queue]
    pipeline: Pipeline = part_of(config, "backend").build_pipeline(site, queue, config, processor)
    return pipeline


class _Declared(Mapping[str, T], Generic[T]):
    """Builds each object at its first use, so that an unused back end need not be installed."""

    def __init__(
        self,
        kind: str,
        names: Mapping[str, object],
        build: Callable[[str], T],
        *,
        keep: bool = True,
    ) -> None:
        self._keep = keep
        self.built: dict[str, T] = {}
        self._kind = kind
        self._names = names
        self._build = build

    def __getitem__(self, name: str) -> T:
        if name not in self._names:
            meant = nearest(str(name), self._names)
            hint = f"did you mean {meant!r}?" if meant else f"it has {list(self._names)}"
            raise KeyError(f"The YAML declares no {self._kind} {name!r}: {hint}")
        if not self._keep:
            return self._build(name)
        if name not in self.built:
            self.built.setdefault(name, self._build(name))
        return self.built[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
