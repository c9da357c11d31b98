"""What became of each thing that an operation was given."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fedify_netlify.errors import FedifyNetlifyError

T = TypeVar("T")


class RefusedError(FedifyNetlifyError):
    """The operation would be unsafe, or names something that is not there. Nothing was changed."""


@dataclass
class BulkOutcome(Generic[T]):
    """Each item is in exactly one member at every moment, so it stays true after a cancellation.

    `refused` and `unconfirmed` give the reason for each. `error` is what ended the work early.
    """

    done: list[T] = field(default_factory=list)
    refused: dict[T, str] = field(default_factory=dict)
    unconfirmed: dict[T, str] = field(default_factory=dict)
    error: str | None = None
    _untouched: dict[T, None] = field(default_factory=dict, repr=False)

    @property
    def untouched(self) -> list[T]:
        return list(self._untouched)

    @property
    def complete(self) -> bool:
        return not (self.refused or self.unconfirmed or self._untouched or self.error)


def note_untouched(outcome: BulkOutcome[T], item: T) -> None:
    outcome.unconfirmed.pop(item, None)
    outcome._untouched[item] = None


def note_unconfirmed(outcome: BulkOutcome[T], item: T, reason: str) -> None:
    outcome._untouched.pop(item, None)
    outcome.unconfirmed[item] = reason


def note_refused(outcome: BulkOutcome[T], item: T, reason: str) -> None:
    _forget(outcome, item)
    outcome.refused[item] = reason


def note_done(outcome: BulkOutcome[T], item: T) -> None:
    _forget(outcome, item)
    outcome.done.append(item)


@contextmanager
def working_on(outcome: BulkOutcome[T], items: Iterable[T]) -> Iterator[None]:
    """An error goes into the outcome, beside the counts."""
    for item in items:
        note_untouched(outcome, item)
    try:
        yield
    except FedifyNetlifyError as error:
        outcome.error = str(error)


def _forget(outcome: BulkOutcome[T], item: T) -> None:
    outcome._untouched.pop(item, None)
    outcome.unconfirmed.pop(item, None)
