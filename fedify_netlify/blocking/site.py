"""The runtime objects of one configuration, blocking."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fedify_netlify import config as original
from fedify_netlify.backend_api.settings import QueueConfig, StoreConfig
from fedify_netlify.blocking.contracts import CasKvStore
from fedify_netlify.blocking.faces import Face, constructor_of, wrap
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import AdaptedMapping
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.generated.models.config import SiteConfig

if TYPE_CHECKING:
    from fedify_netlify.blocking.actors import Actor
    from fedify_netlify.blocking.federation import Federation
    from fedify_netlify.blocking.netlify import Files, NetlifyMessageQueue


class Site(Face[original.Site]):
    """The stores and queues that the YAML declares. `with site:` closes their connections."""

    config: SiteConfig
    root: Path
    path: Path | None
    runtime: Runtime
    store_configs: Mapping[str, StoreConfig]
    queue_configs: Mapping[str, QueueConfig]

    @constructor_of(original.Site)
    def __init__(self) -> None: ...

    @property
    def stores(self) -> Mapping[str, CasKvStore]:
        return AdaptedMapping(self.asynchronous.stores, wrap)

    @property
    def queues(self) -> Mapping[str, "NetlifyMessageQueue"]:
        return AdaptedMapping(self.asynchronous.queues, wrap)

    @property
    def files(self) -> "Files":
        """Uploads and results, kept in Blobs."""
        files: Files = wrap(self.asynchronous.files)
        return files

    @property
    def actors(self) -> Mapping[str, "Actor"]:
        return AdaptedMapping(self.asynchronous.actors, wrap)

    def federation(self, queue: str) -> "Federation":
        """The federation bound to a queue: the same object on every call."""
        federation: Federation = wrap(self.asynchronous.federation(queue))
        return federation

    def handler(self, queue: str) -> Callable[[WorkloadEvent], Verdict]:
        """The handler of a queue's Python consumer. It imports the user's module."""
        handle = self.asynchronous.handler(queue)
        return lambda event: bridge.wait(lambda: handle(event), self.asynchronous)


def load(path: str | os.PathLike[str] | None = None, *, runtime: Runtime | None = None) -> Site:
    """Reads `path`, or fedify-netlify.yaml here or in config/. It needs no credentials."""
    site: Site = wrap(original.load(path, runtime=runtime))
    return site
