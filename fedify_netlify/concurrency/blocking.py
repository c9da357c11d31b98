"""The one adapter from an async object to its blocking form.

`fedify_netlify.blocking` and a plain task's `ctx` both use it. A new async method needs no code
here, and one line in its class under blocking/ so that type checkers see it.
"""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from pydantic import BaseModel

from fedify_netlify.concurrency import bridge
from fedify_netlify.core.batches import batches_of
from fedify_netlify.core.kv import KvStore

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")

_PART_ITEMS = 1000


class Facade(Generic[A]):
    asynchronous: A
    """The async object that does the work. The two share all their state."""


class HasBlockingForm:
    """An object whose blocking form is written out, since it is generic."""

    @property
    def blocking(self) -> Any:
        raise NotImplementedError


AnyStore = KvStore | Facade[KvStore]
"""A store, async or blocking."""


def unwrap(value: Any) -> Any:
    """The async object behind a blocking one. Anything else is returned as it is."""
    return value.asynchronous if isinstance(value, Facade) else value


class Blocking(Facade[A]):
    """Has every public attribute of the async object, each in its blocking form."""

    def __init__(self, asynchronous: A) -> None:
        self.asynchronous = asynchronous

    def __repr__(self) -> str:
        return f"<blocking {repr(self.asynchronous).strip('<>')}>"

    def close(self) -> None:
        """Closes connections. New ones are opened if the object is used again."""
        bridge.wait(unwrap(self).aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @classmethod
    def _adapt(cls, value: Any) -> Any:
        """The blocking form of what an async object gives. Only those with I/O have `aclose`."""
        if isinstance(value, HasBlockingForm):
            return value.blocking
        return Blocking(value) if hasattr(value, "aclose") else value

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_") or name in ("aclose", "asynchronous"):
                raise AttributeError(f"A blocking {type(self).__name__} has no {name!r}.")
            value = getattr(self.asynchronous, name)
            if inspect.ismethod(value):
                return blocking_form(value.__func__, name).__get__(self)
            # A Site builds each of these only when it is asked for.
            if name in ("stores", "queues", "actors"):
                return AdaptedMapping(value, self._adapt)
            return self._adapt(value)


class AdaptedMapping(Mapping[str, Any]):
    """Converts each member when it is asked for."""

    def __init__(self, members: Mapping[str, Any], convert: Callable[[Any], Any]) -> None:
        self._members = members
        self._convert = convert

    def __getitem__(self, name: str) -> Any:
        return self._convert(self._members[name])

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@overload
def blocking_form(
    method: Callable[Concatenate[Any, P], Awaitable[T]], name: str = ""
) -> Callable[Concatenate[Any, P], T]: ...
@overload
def blocking_form(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]], name: str = ""
) -> Callable[Concatenate[Any, P], Iterator[T]]: ...
@overload
def blocking_form(
    method: Callable[Concatenate[Any, P], T], name: str = ""
) -> Callable[Concatenate[Any, P], T]: ...
def blocking_form(method: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    """A method for a Blocking class, with the signature, types and docstring of `method`."""
    name, (batches, in_parts) = name or method.__name__, batches_of(method)

    @functools.wraps(method)
    def call(self: Blocking[Any], /, *args: Any, **kwargs: Any) -> Any:
        # Looked up on the object, which may be of a subclass.
        bound = getattr(self.asynchronous, name)
        if not batches:
            return _call(self, bound, args, kwargs)
        given = inspect.signature(bound).bind(*args, **kwargs)

        def call_with(**read: list[Any]) -> Any:
            given.arguments.update(read)
            return _call(self, bound, given.args, given.kwargs)

        # They are read here, and never on the loop.
        items = {key: given.arguments[key] for key in batches if is_batch(given.arguments.get(key))}
        for key, batch in items.items():
            if in_parts and not hasattr(batch, "__len__"):
                return _send_in_parts(iter(batch), lambda part, key=key: call_with(**{key: part}))  # type: ignore[misc]
        return call_with(**{key: list(batch) for key, batch in items.items()})

    return call


def _call(
    owner: Blocking[Any], method: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]
) -> Any:
    def begin() -> Any:
        return method(*map(unwrap, args), **{name: unwrap(value) for name, value in kwargs.items()})

    if inspect.iscoroutinefunction(method):
        return owner._adapt(bridge.wait(begin, owner.asynchronous))
    result = begin()
    if isinstance(result, AsyncIterator):
        return bridge.iterate(result, owner.asynchronous)
    if inspect.isawaitable(result):
        return owner._adapt(bridge.wait(lambda: result, owner.asynchronous))
    return owner._adapt(result)


def is_batch(items: object) -> bool:
    """Anything else goes on as it is, for the async method to refuse in its own words."""
    return isinstance(items, Iterable) and not isinstance(items, (Mapping, BaseModel, str, bytes))


def _send_in_parts(items: Iterator[Any], send: Callable[[Any], Any]) -> None:
    sent = 0
    try:
        while True:
            part = list(islice(items, _PART_ITEMS))
            if part or not sent:
                send(part)
            if len(part) < _PART_ITEMS:
                return
            sent += len(part)
    except Exception as error:
        if sent:
            _count_from_the_start(error, sent)
        raise


def _count_from_the_start(error: Exception, sent: int) -> None:
    """A send error holds positions in the part that failed, and callers want them in the whole."""
    fates = vars(error)
    for fate in {"acknowledged", "refused", "unknown"} & fates.keys():
        fates[fate] = tuple(sent + place for place in fates[fate])
    if "acknowledged" in fates:
        fates["acknowledged"] = (*range(sent), *fates["acknowledged"])
    error.add_note(f"An earlier part of the iterator, {sent} messages, was enqueued whole.")
