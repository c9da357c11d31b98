"""Finds the typed blocking class of each of the package's objects."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec
from weakref import WeakValueDictionary

from fedify_netlify._lazy import lazy_names
from fedify_netlify.blocking.homes import HOMES
from fedify_netlify.concurrency.blocking import A, Blocking, Facade, HasBlockingForm

P = ParamSpec("P")

_class_named = lazy_names(__name__, HOMES)
# By the id of the async object, which its face keeps alive.
_faces: "WeakValueDictionary[int, Face[Any]]" = WeakValueDictionary()


class Face(Blocking[A]):
    """The typed blocking form of one class. Attributes that it only annotates are adapted too."""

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
    for kind in own:
        with suppress(AttributeError):
            face = object.__new__(_class_named(kind.__name__))
            face._face(value)
            return face
    return Face(value) if own else value


def constructor_of(
    kind: Callable[P, Any],
) -> Callable[[Callable[[Any], None]], Callable[Concatenate[Any, P], None]]:
    """Makes an empty `__init__` build the async object, with that one's arguments and types."""

    @functools.wraps(kind.__init__)
    def construct(self: Face[Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._face(kind(*args, **kwargs))

    return lambda _: construct
