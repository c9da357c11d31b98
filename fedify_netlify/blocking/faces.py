"""Finds the typed blocking class of each of the package's objects."""

from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from fedify_netlify.concurrency.blocking import A, Blocking, Facade, HasBlockingForm

_NAMES = {
    "actors": "Actor",
    "cloudflare": "WorkersD1KvStore WorkersKvStore WorkersMessageQueue",
    "contracts": "AtomicKvStore CasKvStore KvStore MemoryKvStore MessageQueue",
    "federation": "Federation",
    "netlify": "AsyncWorkloadsClient BlobStore NetlifyBlobsKvStore NetlifyMessageQueue "
    "create_netlify_queue_handler get_deploy_store get_store",
    "postgres": "PostgresKvStore",
    "site": "Site load",
}
MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

# By the id of the async object, which its face keeps alive.
_faces: "WeakValueDictionary[int, Face[Any]]" = WeakValueDictionary()


class Face(Blocking[A]):
    """A blocking class that users can name. Attributes that it only annotates are adapted too."""

    def __init__(self, asynchronous: A) -> None:
        self._face(asynchronous)

    def _face(self, asynchronous: A) -> None:
        self.asynchronous = asynchronous
        _faces[id(asynchronous)] = self

    @classmethod
    def _adapt(cls, value: Any) -> Any:
        return wrap(value)


def wrap(value: Any) -> Any:
    """The face of one of the package's objects. Anything else is returned as it is."""
    if isinstance(value, HasBlockingForm):
        return value.blocking
    if isinstance(value, Facade) or not hasattr(value, "aclose"):
        return value
    if (known := _faces.get(id(value))) is not None:
        return known
    own = [kind for kind in type(value).__mro__ if kind.__module__.startswith("fedify_netlify.")]
    for name in (kind.__name__ for kind in own if kind.__name__ in MODULE_OF):
        face = object.__new__(getattr(import_module(f"{__package__}.{MODULE_OF[name]}"), name))
        face._face(value)
        return face
    return Face(value) if own else value
