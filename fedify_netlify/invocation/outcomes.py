"""The three ways in which an attempt can end."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from fedify_netlify.core.durations import Duration, as_timedelta, format_duration
from fedify_netlify.core.events import WaitKind
from fedify_netlify.errors import DoNotRetry, EventChainError, FedifyNetlifyError, RetryAfter
from fedify_netlify.text.secrets import describe_error


@dataclass(frozen=True)
class Result:
    value: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class Failure:
    """It uses an attempt. `error` is what the user's code raised, if it raised."""

    reason: str
    permanent: bool = False
    retry_after: timedelta | None = None
    error: BaseException | None = field(default=None, repr=False, compare=False)
    timed_out: bool = field(default=False, compare=False)
    is_untidy: bool = field(default=False, compare=False)
    """For a last one: its job may not be at rest, and must be told of its death once more."""


@dataclass(frozen=True)
class Suspension:
    """The message runs again later, and keeps its attempts."""

    kind: WaitKind
    reason: str
    delay: timedelta | None = None
    """How long it waits. None is a short while that grows with each repeat."""
    is_parked: bool = False
    """Its event ends, since its job or its limit will send another. It keeps its turn."""


Outcome = Result | Failure | Suspension


class Snooze(FedifyNetlifyError):
    """Raise it in a task to run it again after `delay`. It uses no attempt."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = as_timedelta(delay, "delay")
        if not timedelta(0) <= self.delay < timedelta(days=365):
            raise ValueError("delay is from zero to under a year.")

    def __str__(self) -> str:
        return f"it snoozes for {format_duration(self.delay)}"


def outcome_of(error: BaseException, message: object) -> Outcome:
    """In a group, any failure outranks Snooze."""
    causes = leaves_of(error)
    snoozes = [cause for cause in causes if isinstance(cause, Snooze)]
    if len(snoozes) < len(causes):
        return failure_of(error, message)
    longest = max(snoozes, key=lambda snooze: snooze.delay)
    return Suspension("snooze", str(longest), longest.delay)


def failure_of(error: BaseException, message: object) -> Failure:
    """In a group, as a TaskGroup raises, DoNotRetry outranks RetryAfter, and that all others."""
    causes = leaves_of(error)
    for cause in causes:
        if isinstance(cause, (DoNotRetry, EventChainError)):
            return Failure(describe_error(cause, message), permanent=True, error=cause)
    if waits := [cause for cause in causes if isinstance(cause, RetryAfter)]:
        longest = max(waits, key=lambda wait: wait.delay)
        return Failure(describe_error(longest, message), retry_after=longest.delay, error=longest)
    return Failure(describe_error(causes[0], message), error=error)


def leaves_of(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves_of(member)]
    return [error]
