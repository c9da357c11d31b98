"""Every error that the package raises, and the two that a handler may raise."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from fedify_netlify._duration_text import Duration, as_timedelta

__all__ = [
    "AuthenticationError",
    "ChildFailedError",
    "ConfigError",
    "ConfigProblem",
    "ContentionError",
    "DeployContextError",
    "DoNotRetry",
    "EventChainError",
    "FedifyNetlifyError",
    "JobCancelledError",
    "JobFailedError",
    "JobNotFoundError",
    "JobTimeoutError",
    "MissingCredentialsError",
    "NetlifyMessageQueueSendError",
    "OutcomeUnknownError",
    "PayloadTooLargeError",
    "ReservationInDoubtError",
    "RetryAfter",
    "ServiceError",
    "StoredFormatError",
]


class FedifyNetlifyError(Exception):
    """The root of this package's errors."""


@dataclass(frozen=True)
class ConfigProblem:
    """One mistake in a configuration file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class ConfigError(FedifyNetlifyError):
    """The configuration is missing or wrong. `problems` lists the mistakes that have a place."""

    def __init__(self, message: str = "", problems: Sequence[ConfigProblem] = ()) -> None:
        super().__init__(message or "\n".join(map(str, problems)))
        self.problems = tuple(problems)


class MissingCredentialsError(FedifyNetlifyError):
    """An environment variable that this call needs is unset or unreadable."""


class ServiceError(FedifyNetlifyError):
    """A back end refused a request, or could not be reached (`status` is then None)."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AuthenticationError(ServiceError):
    """A back end refused the credentials."""


class OutcomeUnknownError(FedifyNetlifyError):
    """A write may or may not have been applied. Read the entry before repeating it."""


class ContentionError(FedifyNetlifyError):
    """Other writers kept winning a compare-and-set. Nothing was changed."""


class StoredFormatError(FedifyNetlifyError):
    """Stored data, or a back end's answer, does not have the expected shape."""


class PayloadTooLargeError(FedifyNetlifyError, ValueError):
    """A message or value is over the back end's limit. It was not sent."""


class DeployContextError(FedifyNetlifyError):
    """This deploy context may not use the queue, or may not write to the store."""


class EventChainError(FedifyNetlifyError):
    """Events have been sending each other without delay for too many generations."""


class NetlifyMessageQueueSendError(FedifyNetlifyError):
    """The router did not acknowledge one or more messages.

    `acknowledged`, `refused` and `unknown` hold positions in the input. A refused message will
    never run and its sequence is released, so send it again. An unknown one may still run, and
    its sequence stays reserved. `reserved_sequences` lists all that stay so; `ordering_sequence`
    is the first of those, or else the first that was released. `event_id` is that of the first
    event to fail, if any was sent, and `__cause__` is its failure.
    """

    def __init__(
        self,
        message: str,
        *,
        ordering_key: str | None = None,
        ordering_sequence: int | None = None,
        reserved_sequences: Sequence[int] = (),
        acknowledged: Sequence[int] = (),
        refused: Sequence[int] = (),
        unknown: Sequence[int] = (),
        event_name: str | None = None,
        event_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.event_name = event_name
        self.event_id = event_id
        self.ordering_key = ordering_key
        self.ordering_sequence = ordering_sequence
        self.reserved_sequences = tuple(reserved_sequences)
        self.acknowledged = tuple(acknowledged)
        self.refused = tuple(refused)
        self.unknown = tuple(unknown)


class ReservationInDoubtError(NetlifyMessageQueueSendError, OutcomeUnknownError):
    """Sequences may have been reserved, by this call or by a rival. Their messages are unsent."""


class JobNotFoundError(FedifyNetlifyError, LookupError):
    """No job has this id, or its record has passed `keep`."""


class JobFailedError(FedifyNetlifyError):
    """The job has failed for good, so it has no result. Its status has the traceback."""


class JobCancelledError(FedifyNetlifyError):
    """The job was cancelled, so it has no result."""


class JobTimeoutError(FedifyNetlifyError, TimeoutError):
    """The job did not end in the time given to `result`. It goes on."""


class DoNotRetry(FedifyNetlifyError):
    """Raise it in a handler to make the message a dead letter at once."""


class ChildFailedError(JobFailedError, DoNotRetry):
    """A child job has failed, was cancelled, or has no result to give. `job_id` is the child's."""

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class RetryAfter(FedifyNetlifyError):
    """Raise it in a handler to retry after `delay` instead of the backoff. It uses an attempt."""

    def __init__(self, delay: Duration, message: str = "") -> None:
        delay = as_timedelta(delay, "delay")
        if delay < timedelta(0):
            raise ValueError("delay must not be negative.")
        super().__init__(delay, message)
        self.delay = delay

    def __str__(self) -> str:
        return self.args[1] or f"the handler asked for a retry in {self.delay.total_seconds():g} s"
