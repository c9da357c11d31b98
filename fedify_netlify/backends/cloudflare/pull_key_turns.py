"""Runs the pulled messages of one ordering key one at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fedify_netlify.backends.cloudflare.locks import OrderingLocks
from fedify_netlify.core.runtime import Clock
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# How long a leased message waits here behind others of its key.
PATIENCE_SECONDS = 30.0


@dataclass
class _Line:
    front: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0
    renewing: "asyncio.Task[None] | None" = None


class KeyTurns:
    """A line of messages takes the shared lock once: Workers KV allows a key one write a second."""

    def __init__(self, locks: OrderingLocks | None, clock: Clock) -> None:
        self._locks = locks
        self._clock = clock
        self._lines: dict[str, _Line] = {}

    @asynccontextmanager
    async def take(self, key: str) -> AsyncIterator[bool]:
        """Gives False if the turn has not come."""
        line = self._lines.setdefault(key, _Line())
        line.length += 1
        at_front = False
        try:
            at_front = await _reach_front(line)
            yield at_front and await self._hold(key, line)
        finally:
            if at_front:
                line.front.release()
            if line.length == 1 and line.renewing:
                async with line.front:
                    await self._let_go(key, line)
            line.length -= 1
            if not line.length:
                del self._lines[key]

    async def _hold(self, key: str, line: _Line) -> bool:
        if self._locks is None or line.renewing:
            return True
        try:
            if await self._locks.acquire(key):
                line.renewing = asyncio.ensure_future(self._renew(self._locks, key))
        except FedifyNetlifyError as error:
            logger.error("Could not take the lock of %r: %s", key, error)
        return line.renewing is not None

    async def _renew(self, locks: OrderingLocks, key: str) -> None:
        while True:
            await self._clock.sleep(locks.seconds / 3)
            try:
                await locks.renew(key)
            except FedifyNetlifyError as error:
                logger.error("Could not renew the lock of %r: %s", key, error)

    async def _let_go(self, key: str, line: _Line) -> None:
        renewing, line.renewing = line.renewing, None
        if renewing and self._locks:
            renewing.cancel()
            try:
                await self._locks.release(key)
            except FedifyNetlifyError as error:
                logger.error("The lock of %r stays until it expires: %s", key, error)


async def _reach_front(line: _Line) -> bool:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await line.front.acquire()
    except TimeoutError:
        return False
