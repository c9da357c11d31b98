"""Keeps a lease for code that outlives its time, so that no other run can overtake it.

A key's claim, a job's lease and a limit's permit all last for their invocation and a margin. So
only code that goes on for longer needs any renewal.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

MARGIN_SECONDS = 15
"""For clocks that disagree, and for a renewal to arrive."""
RENEWAL_SECONDS = 2.0
_ANSWER_SECONDS = 0.25

Renew = Callable[[], Coroutine[Any, Any, None]]


@contextmanager
def on_the_loop(renew: Renew, after: float) -> Iterator[None]:
    """For a plain function's thread, or a coroutine that ignores being cancelled."""

    async def keep() -> None:
        await asyncio.sleep(after)
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            await renew()

    task = asyncio.ensure_future(keep())
    try:
        yield
    finally:
        task.cancel()


@contextmanager
def beside_the_loop(
    renew: Renew, after: float, disconnect: Callable[[], Awaitable[None]]
) -> Iterator[None]:
    """For a coroutine that blocks the loop: a thread renews whenever the loop does not answer.

    Only then, since that takes connections of its own.
    """
    loop, over = asyncio.get_running_loop(), threading.Event()

    def is_blocked() -> bool:
        answer = threading.Event()
        loop.call_soon_threadsafe(answer.set)
        return not answer.wait(_ANSWER_SECONDS)

    async def renew_and_disconnect() -> None:
        await renew()
        with suppress(Exception):
            await disconnect()

    def keep() -> None:
        over.wait(after)
        # The error of a loop that was closed under its tasks.
        with suppress(RuntimeError):
            while not over.wait(RENEWAL_SECONDS):
                if is_blocked():
                    asyncio.run(renew_and_disconnect())

    threading.Thread(target=keep, name="fedify-netlify-lease", daemon=True).start()
    try:
        yield
    finally:
        over.set()
