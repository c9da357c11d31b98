"""Runs the user's code for one message, through the middleware and within its time."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fedify_netlify.core.blocking import unwrap
from fedify_netlify.core.bridge import WouldHangError
from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.secrets import describe_error, guarded
from fedify_netlify.invocation.django_care import with_fresh_connections
from fedify_netlify.invocation.exits import contain_exits, end_if_forked, is_interrupt
from fedify_netlify.invocation.outcomes import (
    Concluded,
    Failure,
    Outcome,
    Result,
    Suspension,
    outcome_of,
)
from fedify_netlify.invocation.policy import NO_RETRIES, RetryPolicy
from fedify_netlify.invocation.tracing import traced
from fedify_netlify.invocation.user_code import accepts, call_user, user_traceback

logger = get_logger()


@dataclass(frozen=True)
class Attempt:
    """One try at one message. All that is known of it is here, and not with the invocation.

    A parked message can run within another event's invocation. `event` is then still its own.
    """

    event: WorkloadEvent
    message: Mapping[str, Any] = field(repr=False)
    deadline: float
    """When its code is cancelled, by the event loop's clock."""
    policy: RetryPolicy = NO_RETRIES
    carried: int = 0
    """Of the event's attempts, those that earlier events had used."""
    cue: Callable[[], Awaitable[Suspension | None]] | None = field(default=None, repr=False)
    """Under a rate, a job awaits this between its own requests and the user's code."""

    @property
    def retries(self) -> int:
        return self.policy.retries_of(self.message)

    def is_fatal(self, failure: Failure) -> bool:
        return failure.permanent or self.event.attempt >= self.retries


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)

Code = Callable[[Attempt], Awaitable[Any]]
Next = Callable[[Attempt], Awaitable[Outcome]]
Middleware = Callable[[Attempt, Next], Awaitable[Outcome]]
"""Runs around the user's code, in a context of the attempt's own. What it raises is a failure."""


class Processor:
    """`federation` has `process_queued_task`, or is a factory called with each event."""

    def __init__(
        self, federation: Any, context_data: Any = None, middleware: Sequence[Middleware] = ()
    ) -> None:
        if not callable(federation) and not hasattr(federation, "process_queued_task"):
            raise TypeError(
                "federation must have a process_queued_task method, or be a function that "
                "returns such an object."
            )
        self._federation = federation
        self._context_data = context_data
        self._middleware = tuple(middleware)
        self._blocking_factories: list[Callable[..., Any]] = []

    async def run(self, attempt: Attempt, runtime: Runtime) -> Outcome:
        """The host's middleware comes first. Returns only once the code has really stopped."""
        contain_exits(asyncio.get_running_loop())
        middleware = (*runtime.middleware, *self._middleware, _observed)
        return await asyncio.ensure_future(run_through(middleware, self._call, attempt))

    async def reprieve(self, attempt: Attempt, reason: str) -> Result | Suspension | None:
        """Tells the federation of a message that dies without having run in this invocation.

        It is no dead letter if its job has ended by another event, and waits if that is unknown.
        """
        data = partial(self._own_context_data, attempt.event)
        return await self._ask("_review_death", attempt, data, reason)

    async def hold_back(self, attempt: Attempt) -> Result | Suspension | None:
        """Tells the federation of a message that a limit keeps waiting. None if it is to wait."""
        return await self._ask("_review_wait", attempt)

    async def _ask(self, method: str, attempt: Attempt, *more: Any) -> Result | Suspension | None:
        async def ask() -> Result | Suspension | None:
            current_event.set(attempt.event)
            federation = unwrap(await self._own_federation(attempt.event))
            if not hasattr(federation, method):
                return None
            outcome = await getattr(federation, method)(attempt, *more)
            return outcome if isinstance(outcome, Result | Suspension) else None

        try:
            return await asyncio.ensure_future(ask())
        except Exception as error:
            cause = describe_error(error, attempt.message)
            logger.error("Could not look for the job of %s: %s", attempt.event.event_id, cause)
            return None

    async def _call(self, attempt: Attempt) -> Any:
        current_event.set(attempt.event)
        current_attempt.set(attempt)
        process = unwrap(await self._own_federation(attempt.event)).process_queued_task
        context_data = await self._own_context_data(attempt.event)
        return await call_user(process, context_data, guarded(attempt.message))

    async def _own_federation(self, event: WorkloadEvent) -> Any:
        federation = self._federation
        if inspect.isclass(federation) or not hasattr(federation, "process_queued_task"):
            return await self._resolve(federation, event)
        return federation

    async def _own_context_data(self, event: WorkloadEvent) -> Any:
        data = self._context_data
        return await self._resolve(data, event) if callable(data) else data

    async def _resolve(self, factory: Callable[..., Any], event: WorkloadEvent) -> Any:
        """Calls a factory with the event, or with nothing if it takes nothing.

        It runs on the loop, to whose thread a session or connection that it makes may be bound.
        Only one that turns out to make blocking calls moves to a thread.
        """
        arguments = (event,) if accepts(factory, 1) else ()
        if factory not in self._blocking_factories:
            try:
                made = factory(*arguments)
            except WouldHangError:
                self._blocking_factories.append(factory)
            else:
                return await made if inspect.isawaitable(made) else made
        return await call_user(factory, *arguments)


async def _observed(attempt: Attempt, call_next: Next) -> Outcome:
    """Innermost, so that a message that only waits at a gate gets no span."""
    run = partial(with_fresh_connections, partial(call_next, attempt))
    return await traced(attempt.message, attempt.event.attempt, run)


async def run_through(middleware: Sequence[Middleware], code: Code, attempt: Attempt) -> Outcome:
    """The first middleware is the outermost."""
    step: Next = partial(_within_deadline, code)
    for layer in reversed(middleware):
        step = partial(_through, layer, step)
    return await step(attempt)


async def _within_deadline(code: Code, attempt: Attempt) -> Outcome:
    seconds = max(attempt.deadline - asyncio.get_running_loop().time(), 0)
    work = asyncio.ensure_future(_outcome_of(code, attempt))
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


async def _outcome_of(code: Code, attempt: Attempt) -> Outcome:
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
    if not isinstance(failure, Failure) or isinstance(error, Concluded):
        return failure
    was_asked_for = failure.permanent or failure.retry_after is not None
    if not was_asked_for or failure.error is not error:
        details = user_traceback(error, attempt.message)
        logger.warning(
            "Event %s failed on attempt %d:\n%s", event.event_id, event.attempt + 1, details
        )
    return failure
