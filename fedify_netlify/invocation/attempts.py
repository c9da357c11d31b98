"""Runs the user's code for one message, through the middleware and within its time."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fedify_netlify.core.blocking import unwrap
from fedify_netlify.core.bridge import WouldHangError
from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.secrets import guarded, safe_traceback
from fedify_netlify.invocation.django_care import with_fresh_connections
from fedify_netlify.invocation.exits import contain_exits, end_if_forked, is_interrupt
from fedify_netlify.invocation.outcomes import (
    Failure,
    Outcome,
    Result,
    Snooze,
    failure_of,
    outcome_of,
)
from fedify_netlify.invocation.tracing import traced
from fedify_netlify.invocation.user_code import accepts, call_user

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
        step: Next = partial(_through, _observed, self._within_deadline)
        for middleware in reversed((*runtime.middleware, *self._middleware)):
            step = partial(_through, middleware, step)
        return await asyncio.ensure_future(step(attempt))

    async def _within_deadline(self, attempt: Attempt) -> Outcome:
        seconds = max(attempt.deadline - asyncio.get_running_loop().time(), 0)
        work = asyncio.ensure_future(self._call(attempt))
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
        return Failure("the handler was cancelled" + f" after {seconds:.3g} s" * bool(unfinished))

    async def _call(self, attempt: Attempt) -> Outcome:
        event, process_id = attempt.event, os.getpid()
        current_event.set(event)
        try:
            federation, context_data = self._federation, self._context_data
            if inspect.isclass(federation) or not hasattr(federation, "process_queued_task"):
                federation = await self._resolve(federation, event)
            if callable(context_data):
                context_data = await self._resolve(context_data, event)
            process = unwrap(federation).process_queued_task
            value = await call_user(process, context_data, guarded(attempt.message))
        except BaseException as error:
            end_if_forked(process_id, error)
            if is_interrupt(error):
                raise
            if isinstance(error, Snooze):
                return outcome_of(error, attempt.message)
            return _logged_failure(error, attempt)
        end_if_forked(process_id)
        return Result(value)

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


async def _through(middleware: Middleware, call_next: Next, attempt: Attempt) -> Outcome:
    try:
        return await middleware(attempt, call_next)
    except Exception as error:
        return _logged_failure(error, attempt)


def _logged_failure(error: BaseException, attempt: Attempt) -> Failure:
    failure, event = failure_of(error, attempt.message), attempt.event
    was_asked_for = failure.permanent or failure.retry_after is not None
    if not was_asked_for or failure.error is not error:
        details = safe_traceback(error, attempt.message)
        logger.warning(
            "Event %s failed on attempt %d:\n%s", event.event_id, event.attempt + 1, details
        )
    return failure
