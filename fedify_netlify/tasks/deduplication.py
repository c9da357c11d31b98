"""Enqueues at most once for each key and period, with the marker that Fedify uses."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

from fedify_netlify.core.kv import ABSENT, CasKvStore, KvKey, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import detach
from fedify_netlify.core.messages import new_id

logger = get_logger()

_PREFIX = ("_fedify", "taskDeduplication")


class Deduplication:
    def __init__(self, kv: KvStore | None, ttl: timedelta) -> None:
        self._kv = kv
        self._ttl = ttl

    async def once(self, deduplication_key: str, send: Callable[[], Awaitable[None]]) -> bool:
        """Calls `send` unless the key is taken, and says whether it did."""
        if not isinstance(self._kv, CasKvStore):
            raise TypeError(
                "A deduplication key needs a store with compare-and-set (cas). Set "
                "`deduplication: {store: NAME}` for the queue in the YAML, or pass one as kv."
            )
        key = self._kv.check_key((*_PREFIX, deduplication_key))
        # A caller that is cancelled between the two steps must not leave a marker with no task.
        return await asyncio.shield(detach(self._mark_and_send(self._kv, key, send)))

    async def _mark_and_send(
        self, kv: CasKvStore, key: KvKey, send: Callable[[], Awaitable[None]]
    ) -> bool:
        token = new_id()
        try:
            if not await kv.cas(key, ABSENT, token, ttl=self._ttl):
                return False
            await send()
        except Exception as error:
            # Also when the outcome is unknown: a task that runs twice is better than a lost one.
            try:
                await kv.cas(key, token, ABSENT)
            except Exception as failure:
                note = f"The deduplication key {key[-1]!r} may stay taken until it expires"
                logger.error("%s: %s", note, failure)
                error.add_note(f"{note}. To free it, delete {list(key)!r} from the store.")
            raise
        return True


def check_deduplication_key(deduplication_key: object) -> None:
    if not isinstance(deduplication_key, str):
        raise TypeError(f"deduplication_key is a string, not {type(deduplication_key).__name__}.")
    if not deduplication_key:
        raise ValueError("deduplication_key must not be empty.")
