"""How the rest of the package reaches a back end without knowing which one it is.

A store or queue of `type: NAME` or `type: NAME-KIND` belongs to backends/NAME. Each part of a
back end is one module there, imported only when it is needed:

- `backend` builds its objects: `build_store`, or `build_queue` and `build_pipeline`.
- `config` has `TRAITS`: for each of its types, a subclass of those in traits.py here.
- `admin` inspects, mends and tries a queue.
- `pull_consumer` runs a queue that a worker pulls from.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, get_args

from fedify_netlify.core.events import Handler
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.generated.models.config import QueueConfig, SiteConfig, StoreConfig


class SiteView(Protocol):
    """A Site, for the layers below the one that builds it."""

    config: SiteConfig
    root: Path
    path: Path | None
    runtime: Runtime
    store_configs: Mapping[str, StoreConfig]
    queue_configs: Mapping[str, QueueConfig]

    @property
    def stores(self) -> Mapping[str, CasKvStore]: ...

    @property
    def queues(self) -> Mapping[str, Any]: ...

    def handler(self, queue: str) -> Handler: ...


def part_of(config: StoreConfig | QueueConfig, part: str) -> ModuleType:
    return _part(config.type, part)


def platform_part(part: str) -> ModuleType:
    """Of the back end that runs the site itself. A queue that names no type is one of its own."""
    types = (model.model_fields["type"] for model in _models(QueueConfig))
    return _part(next(field.default for field in types if not field.is_required()), part)


def parts_of_all(part: str) -> set[ModuleType]:
    """Of every back end that the YAML could name."""
    models = (*_models(StoreConfig), *_models(QueueConfig))
    return {_part(get_args(model.model_fields["type"].annotation)[0], part) for model in models}


def _models(alias: Any) -> tuple[Any, ...]:
    return get_args(get_args(alias.__value__)[0])


def _part(type_name: str, part: str) -> ModuleType:
    return import_module(f"fedify_netlify.backends.{type_name.partition('-')[0]}.{part}")
