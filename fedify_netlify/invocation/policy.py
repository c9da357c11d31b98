"""What follows an outcome. Every host and back end asks here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from fedify_netlify.backend_api import settings
from fedify_netlify.core.durations import Backoff, Duration, as_timedelta
from fedify_netlify.core.events import DONE, Verdict, WaitKind
from fedify_netlify.invocation.outcomes import Failure, Outcome, Suspension


@dataclass(frozen=True, repr=False)
class RetryPolicy:
    """Attempts count from 0."""

    max_retries: int
    """The platform's limit: the most that any message gets."""
    backoff: Backoff
    task_retries: Mapping[str, int] = field(default_factory=dict)
    other_retries: int | None = None
    """For any other message, if that is less than the most."""

    @classmethod
    def checked(
        cls,
        max_retries: int,
        backoff: Sequence[Duration],
        task_retries: Mapping[str, int] | None = None,
    ) -> "RetryPolicy":
        """From a caller's arguments."""
        if not isinstance(max_retries, int) or isinstance(max_retries, bool) or max_retries < 0:
            raise ValueError("max_retries is an integer from 0.")
        if isinstance(backoff, str) or not backoff:
            raise ValueError("backoff is a list of one or more durations.")
        own = dict(task_retries or {})
        if not all(type(count) is int and 0 <= count <= max_retries for count in own.values()):
            raise ValueError("task_retries has an integer from 0 to max_retries for each task.")
        return cls(max_retries, Backoff(tuple(as_timedelta(d, "backoff") for d in backoff)), own)

    @classmethod
    def of(cls, queue: settings.QueueConfig) -> "RetryPolicy":
        most, usual = settings.most_retries(queue), settings.max_retries(queue)
        return cls(most, settings.backoff(queue), settings.task_retries(queue), usual)

    def retries_of(self, message: Mapping[str, object]) -> int:
        name = message.get("taskName") if message.get("type") == "task" else None
        if isinstance(name, str) and name in self.task_retries:
            return self.task_retries[name]
        return self.max_retries if self.other_retries is None else self.other_retries

    def is_last(self, attempt: int) -> bool:
        return attempt >= self.max_retries

    def is_fatal(self, failure: Failure, attempt: int) -> bool:
        """Whether it makes the message a dead letter."""
        return failure.permanent or self.is_last(attempt)

    def wait_after(self, attempt: int, asked_for: timedelta | None = None) -> timedelta:
        return self.backoff.before(attempt + 1) if asked_for is None else asked_for

    def verdict(self, outcome: Outcome, attempt: int) -> Verdict:
        """A retry has a delay only if one was asked for: the platform knows the backoff."""
        if isinstance(outcome, Suspension) and outcome.is_parked:
            return Verdict("done", outcome.reason, waits_for=outcome.kind)
        if isinstance(outcome, Suspension):
            return Verdict("sleep", outcome.reason, outcome.delay, outcome.kind)
        if not isinstance(outcome, Failure):
            return DONE
        if self.is_fatal(outcome, attempt):
            trouble: WaitKind | None = "trouble" if outcome.is_untidy else None
            return Verdict("dead-letter", outcome.reason, waits_for=trouble)
        return Verdict("retry", outcome.reason, outcome.retry_after)


NO_RETRIES = RetryPolicy(0, Backoff((timedelta(0),)))
