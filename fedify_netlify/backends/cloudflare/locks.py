"""Best-effort ordering locks in Workers KV, shared with @fedify/cfworkers."""

import math
from datetime import timedelta

from fedify_netlify.backends.cloudflare.kv import WorkersKvStore
from fedify_netlify.backends.cloudflare.namespace import SHORTEST_TTL_SECONDS, check_name


class OrderingLocks:
    """A lock is read and then written, and has no owner, so two consumers can both take it."""

    def __init__(self, kv: WorkersKvStore, prefix: str, ttl: timedelta) -> None:
        self.seconds = max(math.ceil(ttl.total_seconds()), SHORTEST_TTL_SECONDS)
        self._kv = kv
        self._prefix = prefix

    def name(self, ordering_key: str) -> str:
        """Raises ValueError if Workers KV cannot hold the lock."""
        name = self._prefix + ordering_key
        check_name(name, "an ordering key with its prefix")
        try:
            name.encode()
        except UnicodeEncodeError:
            raise ValueError("An ordering key must not hold a lone surrogate.") from None
        return name

    async def acquire(self, ordering_key: str) -> bool:
        if await self._kv.namespace.read([self.name(ordering_key)]):
            return False
        await self.renew(ordering_key)
        return True

    async def renew(self, ordering_key: str) -> None:
        now = str(self._kv.client.runtime.now_ms())
        await self._kv.namespace.write(self.name(ordering_key), now, seconds=self.seconds)

    async def release(self, ordering_key: str) -> None:
        await self._kv.namespace.remove(self.name(ordering_key))
