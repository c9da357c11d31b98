"""Marks the parameters that take any iterable, which a blocking caller must read itself.

Such an iterable may hold a database cursor, or block on the loop that would be reading it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Batches(NamedTuple):
    parameters: tuple[str, ...] = ()
    in_parts: bool = False
    """Whether an iterator may be given a part at a time, so that memory stays bounded."""


def takes_batches(*parameters: str, in_parts: bool = False) -> Callable[[F], F]:
    def mark(method: F) -> F:
        vars(method)["_batches"] = Batches(parameters, in_parts)
        return method

    return mark


def batches_of(method: Callable[..., Any]) -> Batches:
    return getattr(method, "_batches", Batches())
