"""Cuts items into batches, and marks the parameters that take any iterable of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def in_batches(
    items: Iterable[T], size_of: Callable[[T], int], *, most_items: int, most_size: int
) -> Iterator[list[T]]:
    """In order. An item that is over `most_size` by itself is a batch of its own."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and total + size > most_size:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
        if len(batch) == most_items:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class Batches(NamedTuple):
    parameters: tuple[str, ...] = ()
    in_parts: bool = False
    """Whether an iterator may be given a part at a time, so that memory stays bounded."""


def takes_batches(*parameters: str, in_parts: bool = False) -> Callable[[F], F]:
    """A blocking caller reads these itself: one may hold a database cursor, or block the loop."""

    def mark(method: F) -> F:
        vars(method)["_batches"] = Batches(parameters, in_parts)
        return method

    return mark


def batches_of(method: Callable[..., Any]) -> Batches:
    return getattr(method, "_batches", Batches())
