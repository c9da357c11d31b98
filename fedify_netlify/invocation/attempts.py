"""One try at one message, and the layers that it passes on its way to the user's code."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedify_netlify.core.events import Position, WorkloadEvent
from fedify_netlify.invocation import sentry
from fedify_netlify.invocation.exits import end_if_forked, is_interrupt
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result, Suspension, outcome_of
from fedify_netlify.invocation.policy import NO_RETRIES, RetryPolicy
from fedify_netlify.invocation.user_code import user_traceback
from fedify_netlify.text.logs import get_logger

logger = get_logger()

LATE = Suspension("limit", "its process was too busy for it to start within its task's rate")


@dataclass(frozen=True, repr=False)
class Attempt:
    """All that is known of a try is here, and not with the invocation.

    A parked message can run within another event's invocation. `event` is then still its own.
    """

    event: WorkloadEvent
    message: Mapping[str, Any]
    deadline: float
    """When its code is cancelled, by the event loop's clock."""
    policy: RetryPolicy = NO_RETRIES
    number: int = 0
    """How many tries have failed before it, under whichever events. The platform counts only those
    of one event, so a stage that keeps the message's own count puts that here."""
    position: Position | None = None
    timeout: float = math.inf
    """The seconds that its code may take, from when it starts."""
    is_late: Callable[[], bool] = bool
    """Is asked just before the code starts. If so, the outcome is LATE."""
    job: Any = None
    """The run of its job, over whose history the code goes."""
    pipeline: Any = None
    """The one that it came through, which can run other messages in the same invocation."""
    inline: Any = None
    """For a child that runs in its chunk's invocation, and has no event: its job's entry."""
    replaces_copy: bool = False
    """For a wake-up: its message's own event has left only a parked copy, which this one ends."""

    @property
    def retries(self) -> int:
        return self.policy.retries_of(self.message)

    def is_fatal(self, failure: Failure) -> bool:
        return failure.permanent or self.number >= self.retries


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)

Code = Callable[[Attempt], Awaitable[Any]]
Next = Callable[[Attempt], Awaitable[Outcome]]
Middleware = Callable[[Attempt, Next], Awaitable[Outcome]]
"""Runs around the user's code, in a context of the attempt's own. What it raises is a failure."""


class Stage:
    """A part of the pipeline that keeps state about one message: its job, or its permit.

    Every stage may turn the message away before any of them begins to run it. So a job that is not
    due takes no permit, and one that gets no permit takes no lease.
    """

    async def admit(self, attempt: Attempt, call_next: Next) -> Outcome:
        return await call_next(attempt)

    async def run(self, attempt: Attempt, call_next: Next) -> Outcome:
        return await call_next(attempt)

    async def park(self, attempt: Attempt) -> Outcome | None:
        """The message waits for its turn, and its event ends. A suspension keeps the event."""
        return None

    async def drop(self, attempt: Attempt) -> Outcome | None:
        """The event ends, since the message has run by another. A suspension keeps the event."""
        return None

    async def bury(self, attempt: Attempt, reason: str, *, is_unseen: bool) -> Outcome | None:
        """The event dies without having run. An outcome means that the message does not.

        `is_unseen` says that the platform has given it up already.
        """
        return None


def layers_of(stages: Sequence[Stage]) -> list[Middleware]:
    return [*(stage.admit for stage in stages), *(stage.run for stage in stages)]


def through(middleware: Sequence[Middleware], last: Next) -> Next:
    """The first middleware is the outermost."""
    for layer in reversed(middleware):
        last = partial(_through, layer, last)
    return last


async def within_deadline(code: Code, attempt: Attempt) -> Outcome:
    """Returns only once the code has really stopped."""
    seconds = min(max(attempt.deadline - asyncio.get_running_loop().time(), 0), attempt.timeout)
    work = asyncio.ensure_future(outcome_of_code(code, attempt))
    try:
        _, unfinished = await asyncio.wait([work], timeout=seconds)
        if unfinished:
            work.cancel()
            await asyncio.wait([work])
    except asyncio.CancelledError:
        work.cancel()
        raise
    if not work.cancelled():
        return work.result()
    reason = "the handler was cancelled" + f" after {seconds:.3g} s" * bool(unfinished)
    return Failure(reason, timed_out=bool(unfinished))


async def outcome_of_code(code: Code, attempt: Attempt) -> Outcome:
    if attempt.is_late():
        return LATE
    process_id = os.getpid()
    try:
        value = await code(attempt)
    except BaseException as error:
        end_if_forked(process_id, error)
        if is_interrupt(error):
            raise
        return _logged_outcome(error, attempt)
    end_if_forked(process_id)
    return Result(value)


async def _through(middleware: Middleware, call_next: Next, attempt: Attempt) -> Outcome:
    try:
        return await middleware(attempt, call_next)
    except Exception as error:
        return _logged_outcome(error, attempt)


def _logged_outcome(error: BaseException, attempt: Attempt) -> Outcome:
    failure, event = outcome_of(error, attempt.message), attempt.event
    if not isinstance(failure, Failure):
        return failure
    was_asked_for = failure.permanent or failure.retry_after is not None
    if not was_asked_for or failure.error is not error:
        sentry.report(error)
        details = user_traceback(error, attempt.message)
        logger.warning(
            "Event %s failed on attempt %d:\n%s", event.event_id, attempt.number + 1, details
        )
    return failure
