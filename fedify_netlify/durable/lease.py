"""The right to run something, which ends by itself if its holder is killed.

A key's claim, a job's lease and a limit's permit all last for their invocation and a margin. So
only code that goes on for longer needs any renewal.
"""

import asyncio
import math
import threading
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.text.logs import get_logger

logger = get_logger()

MARGIN_SECONDS = 15
"""For clocks that disagree, and for a renewal to arrive."""
RENEWAL_SECONDS = 2.0
_ANSWER_SECONDS = 0.25
# For code that has no deadline.
_FIRST_TERM_SECONDS = 60

Renew = Callable[[], Coroutine[Any, Any, None]]


class Lease:
    """For code that is cancelled at `deadline`, by the event loop's clock."""

    def __init__(self, runtime: Runtime, deadline: float, *, is_covered: bool = False) -> None:
        """`is_covered` says that another lease keeps rivals away while the loop is blocked."""
        self._is_covered = is_covered
        self.token = uuid.uuid4().hex[:16]
        self._runtime = runtime
        self._time = asyncio.get_running_loop().time
        self._end = deadline if math.isfinite(deadline) else self._time() + _FIRST_TERM_SECONDS

    def expiry(self) -> int:
        """What to store, when it is taken and at each renewal."""
        return self._runtime.now_ms() + int((self._seconds_left() + MARGIN_SECONDS) * 1000)

    @contextmanager
    def kept(self, store: Callable[[], Awaitable[object]], kv: KvStore) -> Iterator[None]:
        """Calls `store` to write a new expiry, for as long as the code outlives its deadline.

        That is a plain function's thread, or a coroutine that ignores being cancelled or blocks the
        loop. For the last, another thread makes the call.
        """

        async def renew() -> None:
            try:
                await store()
            except FedifyNetlifyError as error:
                logger.error("Could not renew the lease of code that is still running: %s", error)

        async def keep() -> None:
            await asyncio.sleep(self._seconds_left())
            while True:
                await asyncio.sleep(RENEWAL_SECONDS)
                await renew()

        keeping = asyncio.ensure_future(keep())
        try:
            beside = beside_the_loop(renew, self._seconds_left(), kv.aclose)
            with nullcontext() if self._is_covered else beside:
                yield
        finally:
            keeping.cancel()

    def _seconds_left(self) -> float:
        return max(self._end - self._time(), 0)


@contextmanager
def beside_the_loop(
    renew: Renew, after: float, disconnect: Callable[[], Awaitable[None]]
) -> Iterator[None]:
    """A thread renews only while the loop does not answer, since that takes new connections."""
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
