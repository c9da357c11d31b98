"""Looks at and calls the user's functions, async or plain."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from fedify_netlify.concurrency.bridge import ThreadPerCall
from fedify_netlify.text.secrets import safe_traceback

on_user_code = contextvars.ContextVar[Callable[[], None] | None]("on_user_code", default=None)
"""A host may set it, to hear when a message has got that far."""


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """It evaluates no annotation, since one may name what is imported for type checkers alone."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many positional arguments."""
    try:
        signature_of(function).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


def is_async(function: Callable[..., Any]) -> bool:
    """Also under a plain decorator that used `functools.wraps`."""
    parts = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, parts))


async def call_user(
    function: Callable[..., Any], *arguments: Any, executor: Executor | None = None
) -> Any:
    """Awaits an async function, and runs a plain one on a thread.

    A thread cannot be cancelled. Its caller therefore waits for it whatever happens, and gets
    its real outcome, so that nothing else is started in the belief that it has stopped.
    """
    if tell_the_host := on_user_code.get():
        tell_the_host()
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        # Not the loop's own pool: slow tasks would fill it, and starve its DNS look-ups.
        thread = asyncio.get_running_loop().run_in_executor(
            executor or ThreadPerCall(),
            contextvars.copy_context().run,
            _call_plain,
            function,
            arguments,
        )
        interrupted = False
        while not thread.done():
            try:
                await asyncio.wait([thread])
            except asyncio.CancelledError:
                interrupted = True
        result = thread.result()
        if interrupted and asyncio.iscoroutine(result):
            result.close()
            raise asyncio.CancelledError
    return await result if inspect.isawaitable(result) else result


def _call_plain(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except (SystemExit, KeyboardInterrupt, StopIteration) as error:
        # None can cross into a task: the first two stop the loop, the last hangs the future.
        raise RuntimeError(f"the handler raised {error!r}") from error


def user_traceback(error: BaseException, message: object) -> str:
    """It begins at the user's function, since our way there is the same every time."""
    start = step = error.__traceback__
    while step and str(step.tb_frame.f_globals.get("__name__")).startswith("fedify_netlify."):
        is_call, step = step.tb_frame.f_globals is globals(), step.tb_next
        if is_call and step:
            start = step
    return safe_traceback(error, message, start)


def check_name(name: object, example: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A name is needed here, as in {example}.")
    if not name:
        raise ValueError(f"The name must not be empty, as in {example}.")
