"""The three ways in which an attempt can end."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from fedify_netlify.core.secrets import describe_error
from fedify_netlify.errors import DoNotRetry, EventChainError, RetryAfter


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


@dataclass(frozen=True)
class Suspension:
    """The message runs again later, and keeps its attempts."""

    reason: str
    delay: timedelta | None = None


Outcome = Result | Failure | Suspension


def failure_of(error: BaseException, message: object) -> Failure:
    """In a group, as a TaskGroup raises, DoNotRetry outranks RetryAfter, and that all others."""
    causes = _leaves(error)
    for cause in causes:
        if isinstance(cause, (DoNotRetry, EventChainError)):
            return Failure(describe_error(cause, message), permanent=True, error=cause)
    if waits := [cause for cause in causes if isinstance(cause, RetryAfter)]:
        longest = max(waits, key=lambda wait: wait.delay)
        return Failure(describe_error(longest, message), retry_after=longest.delay, error=longest)
    return Failure(describe_error(causes[0], message), error=error)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]
