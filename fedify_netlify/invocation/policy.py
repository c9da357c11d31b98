"""What follows an outcome. Every host and back end asks here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from fedify_netlify.core import settings
from fedify_netlify.core.durations import Backoff, Duration, as_timedelta
from fedify_netlify.core.events import DONE, Verdict
from fedify_netlify.invocation.outcomes import Failure, Outcome, Suspension


@dataclass(frozen=True)
class RetryPolicy:
    """Attempts count from 0."""

    max_retries: int
    backoff: Backoff

    @classmethod
    def checked(cls, max_retries: int, backoff: Sequence[Duration]) -> "RetryPolicy":
        """From a caller's arguments."""
        if not isinstance(max_retries, int) or isinstance(max_retries, bool) or max_retries < 0:
            raise ValueError("max_retries is an integer from 0.")
        if isinstance(backoff, str) or not backoff:
            raise ValueError("backoff is a list of one or more durations.")
        return cls(max_retries, Backoff(tuple(as_timedelta(d, "backoff") for d in backoff)))

    @classmethod
    def of(cls, queue: settings.QueueConfig) -> "RetryPolicy":
        return cls(settings.max_retries(queue), settings.backoff(queue))

    def is_last(self, attempt: int) -> bool:
        return attempt >= self.max_retries

    def is_fatal(self, failure: Failure, attempt: int) -> bool:
        """Whether it makes the message a dead letter."""
        return failure.permanent or self.is_last(attempt)

    def wait_after(self, attempt: int, asked_for: timedelta | None = None) -> timedelta:
        return self.backoff.before(attempt + 1) if asked_for is None else asked_for

    def verdict(self, outcome: Outcome, attempt: int) -> Verdict:
        """A retry has a delay only if one was asked for: the platform knows the backoff."""
        if isinstance(outcome, Suspension):
            return Verdict("sleep", outcome.reason, outcome.delay)
        if not isinstance(outcome, Failure):
            return DONE
        if self.is_fatal(outcome, attempt):
            return Verdict("dead-letter", outcome.reason)
        return Verdict("retry", outcome.reason, outcome.retry_after)
