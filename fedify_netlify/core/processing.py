"""Runs the user's code for one message, and says how it ended."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.facades import unwrap
from fedify_netlify.core.secrets import describe_error, guarded, safe_traceback
from fedify_netlify.errors import DoNotRetry, EventChainError, RetryAfter

logger = logging.getLogger("fedify_netlify")


@dataclass(frozen=True)
class Failure:
    reason: str
    permanent: bool = False
    retry_after: timedelta | None = None
    timed_out: bool = False


class Processor:
    """`federation` has `process_queued_task`, or is a factory called with each event."""

    def __init__(self, federation: Any, context_data: Any = None) -> None:
        if not callable(federation) and not hasattr(federation, "process_queued_task"):
            raise TypeError(
                "federation must have a process_queued_task method, or be a function that "
                "returns such an object."
            )
        self._federation = federation
        self._context_data = context_data

    async def run(
        self, event: WorkloadEvent, message: Mapping[str, Any], seconds: float
    ) -> Failure | None:
        """Cancels the user's code after `seconds`, and returns only once it has really stopped."""
        work = asyncio.ensure_future(self._attempt(event, message))
        try:
            _, unfinished = await asyncio.wait([work], timeout=max(seconds, 0))
            work.cancel()
            await asyncio.wait([work])
        except asyncio.CancelledError:
            work.cancel()
            raise
        if not work.cancelled():
            return work.result()
        if unfinished:
            return Failure(f"the handler was cancelled after {seconds:.3g} s", timed_out=True)
        return Failure("the handler was cancelled")

    async def _attempt(self, event: WorkloadEvent, message: Mapping[str, Any]) -> Failure | None:
        current_event.set(event)
        try:
            federation = self._federation
            if inspect.isclass(federation) or not hasattr(federation, "process_queued_task"):
                federation = await _resolve(federation, event)
            federation = unwrap(federation)
            context_data = self._context_data
            if callable(context_data):
                context_data = await _resolve(context_data, event)
            await call_user(federation.process_queued_task, context_data, guarded(message))
        except (DoNotRetry, EventChainError) as error:
            return Failure(describe_error(error, message), permanent=True)
        except RetryAfter as error:
            return Failure(describe_error(error, message), retry_after=error.delay)
        except (Exception, SystemExit) as error:
            logger.warning(
                "Event %s failed on attempt %d:\n%s",
                event.event_id,
                event.attempt + 1,
                safe_traceback(error, message),
            )
            return Failure(describe_error(error, message))
        return None


async def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Awaits an async function, and runs a plain one on a thread.

    A thread cannot be cancelled. Its caller therefore waits for it whatever happens, and gets
    its real outcome, so that nothing else is started in the belief that it has stopped.
    """
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        from fedify_netlify.core.bridge import ThreadPerCall

        # Not the loop's own pool: slow tasks would fill it, and starve its DNS look-ups.
        thread = asyncio.get_running_loop().run_in_executor(
            ThreadPerCall(), contextvars.copy_context().run, _call_plain, function, arguments
        )
        interrupted = False
        while not thread.done():
            try:
                await asyncio.wait([thread])
            except asyncio.CancelledError:
                interrupted = True
        result = thread.result()
        if interrupted and inspect.iscoroutine(result):
            result.close()
            raise asyncio.CancelledError
    return await result if inspect.isawaitable(result) else result


def _call_plain(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except (SystemExit, StopIteration) as error:
        # Neither can cross into a task: the first stops the loop, the second hangs the future.
        raise RuntimeError(f"the handler raised {error!r}") from error


async def _resolve(factory: Callable[..., Any], event: WorkloadEvent) -> Any:
    """Calls a factory with the event, or with nothing if it takes nothing."""
    try:
        takes_event = bool(inspect.signature(factory).parameters)
    except ValueError:
        takes_event = False
    result = factory(event) if takes_event else factory()
    return await result if inspect.isawaitable(result) else result
