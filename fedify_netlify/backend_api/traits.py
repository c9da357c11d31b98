"""What a back end says about a store or queue of the YAML, before anything is built.

A contradiction can work nowhere, and `load()` refuses it. A failure may do for a test but fails
once deployed, and a doubt works though probably not as meant: `check` reports those two.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

from fedify_netlify.backend_api.parts import SiteView, part_of, parts_of_all
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.text.hints import Flaw

C = TypeVar("C")

# The sections of a queue whose store needs compare-and-set.
CAS_SECTIONS = ("ordering", "limits", "jobs", "deduplication")


class FedifyStore(NamedTuple):
    """A TypeScript function that gives the store. `once(...)` around it keeps the first."""

    source: str
    imports: tuple[str, ...]


class ProducerStore(NamedTuple):
    """A store for the exported producer: a call of `opener`, which the module `file` exports."""

    file: str
    module: str
    """That file's text."""
    opener: str
    arguments: str


class Traits(Generic[C]):
    """Of one store or queue. The path of each flaw is relative to that entry of the YAML."""

    exported_folder: str | None = None
    """Where `export` looks for files that `exported_files` once gave and now does not."""

    def __init__(self, site: SiteConfig, name: str, config: C) -> None:
        self.site = site
        self.name = name
        self.config = config

    def contradictions(self) -> Iterable[Flaw]:
        return ()

    def failures(self) -> Iterable[Flaw]:
        return ()

    def doubts(self) -> Iterable[Flaw]:
        return ()

    def exported_files(self, site: SiteView) -> dict[str, str]:
        """By path from the project's root."""
        return {}


class StoreTraits(Traits[C]):
    has_cas = True
    is_shared = True
    """Whether other processes see its entries."""
    has_web_url = True
    is_local_without_url = False
    """Whether `dev` keeps it on this machine when the YAML gives no address."""
    packages: tuple[str, ...] = ()
    """What `build` packs for it."""
    extra: str | None = None
    """The extra of this package that installs those."""
    class_name: str | None = None
    """Code that names it gets those packed, though the YAML has no such store."""

    def loss(self) -> str | None:
        """How it can lose entries, in words that follow its name."""
        return None

    def in_fedify(self) -> FedifyStore | None:
        """None if a `fedify` consumer cannot reach it."""
        return None

    def in_producer(self) -> ProducerStore | None:
        """None if the exported TypeScript cannot keep ordering state or ids in it."""
        return None


class QueueTraits(Traits[C]):
    longest_backoff: timedelta
    longest_backoff_in_words: str
    longest_delay = timedelta.max
    keeps_turns = True
    """Whether a message that waits keeps the others of its ordering key behind it."""
    lateness_note = ""
    """Why a retry can come later than its wait, if it can."""
    takes_site_events = False
    """Whether the site's own functions can enqueue its scheduled and triggered tasks."""

    @property
    def is_pulled(self) -> bool:
        """Whether `worker` runs its back end's `pull_consumer` for it."""
        return False

    @property
    def is_deployed(self) -> bool:
        return True

    @property
    def function(self) -> str | None:
        """The name of the site's function that consumes it, if one does."""
        return None

    @property
    def longest_run(self) -> timedelta | None:
        """The most time that one invocation can give a task, if it is known."""
        return None

    @property
    def longer_run_advice(self) -> str:
        return "split longer work into steps"

    @property
    def event_name(self) -> str | None:
        return None

    @property
    def takes_ordering_keys(self) -> bool:
        return True

    @property
    def max_envelope_bytes(self) -> int:
        raise NotImplementedError

    @property
    def max_task_bytes(self) -> dict[str, int]:
        """For the tasks whose envelopes must be smaller."""
        return {}

    @property
    def has_filter(self) -> bool:
        return False

    def takes_envelope(self, envelope: object) -> bool:
        return True

    def check_ordering_key(self, queue: Any, key: str) -> None:
        """Raises ValueError if the queue that was built from this cannot hold the key."""

    def retry_window(self, backoff: timedelta) -> tuple[timedelta, timedelta]:
        """The shortest and the longest real wait."""
        return backoff, backoff

    def unfit_store(self, section: str, store: StoreTraits[Any]) -> str | None:
        """Why that section cannot name that store."""
        if section in CAS_SECTIONS and not store.has_cas:
            advice = "use a netlify-blobs, postgres or cloudflare-d1 store"
            return f"{section} needs compare-and-set, which {store.name!r} lacks: {advice}"
        return None


def store_traits(site: SiteConfig) -> dict[str, StoreTraits[Any]]:
    return _traits(site, given(site.stores, {}))


def queue_traits(site: SiteConfig) -> dict[str, QueueTraits[Any]]:
    return _traits(site, given(site.queues, {}))


def store_kinds() -> list[type[StoreTraits[Any]]]:
    return [kind for kind in _kinds() if issubclass(kind, StoreTraits)]


def exported_folders() -> set[str]:
    return {kind.exported_folder for kind in _kinds() if kind.exported_folder}


def unexpanded(config: object, key: str) -> Iterator[Flaw]:
    if "${" in (setting(config, key) or ""):
        yield (key,), "${NAME} is read only in addresses: write the value itself here"


def _kinds() -> list[type[Traits[Any]]]:
    return [kind for module in parts_of_all("config") for kind in module.TRAITS.values()]


def _traits(site: SiteConfig, configs: dict[str, Any]) -> dict[str, Any]:
    return {
        name: part_of(config, "config").TRAITS[config.type](site, name, config)
        for name, config in configs.items()
    }
