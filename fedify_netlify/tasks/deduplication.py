"""Enqueues at most once for each key and period, with the marker that Fedify uses."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

from fedify_netlify.core.kv import ABSENT, CasKvStore, KvKey, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import Commitments
from fedify_netlify.core.messages import new_id

logger = get_logger()

_PREFIX = ("_fedify", "taskDeduplication")
# A marker lasts only this long until its task is sent, in case its producer is killed.
_UNCONFIRMED_TTL = timedelta(seconds=45)


class Deduplication:
    def __init__(self, kv: KvStore | None, ttl: timedelta) -> None:
        self._kv = kv
        self._ttl = ttl
        # A caller that is cancelled between the steps must not leave a marker with no task.
        self._sending = Commitments("An enqueue with a deduplication key")

    async def once(
        self, deduplication_key: str, send: Callable[[], Awaitable[None]], token: str = ""
    ) -> bool:
        """Calls `send` unless the key is taken, and says whether it did. `token` is the mark."""
        if not isinstance(self._kv, CasKvStore):
            raise TypeError(
                "A deduplication key needs a store with compare-and-set (cas). Set "
                "`deduplication: {store: NAME}` for the queue in the YAML, or pass one as kv."
            )
        key = self._kv.check_key((*_PREFIX, deduplication_key))
        return await self._sending.keep(self._mark_and_send(self._kv, key, send, token or new_id()))

    async def holder(self, deduplication_key: str) -> str | None:
        """The token that has taken the key."""
        token = self._kv and await self._kv.strong().get((*_PREFIX, deduplication_key))
        return token if isinstance(token, str) else None

    async def finish(self) -> None:
        await self._sending.finish()

    async def _mark_and_send(
        self, kv: CasKvStore, key: KvKey, send: Callable[[], Awaitable[None]], token: str
    ) -> bool:
        try:
            if not await kv.cas(key, ABSENT, token, ttl=min(self._ttl, _UNCONFIRMED_TTL)):
                return False
            await send()
        except Exception as error:
            # Also when the outcome is unknown: a task that runs twice is better than a lost one.
            try:
                await kv.cas(key, token, ABSENT)
            except Exception as failure:
                note = f"The deduplication key {key[-1]!r} may stay taken for a minute"
                logger.error("%s: %s", note, failure)
                error.add_note(f"{note}. To free it, delete {list(key)!r} from the store.")
            raise
        if self._ttl > _UNCONFIRMED_TTL:
            await self._confirm(kv, key, token)
        return True

    async def _confirm(self, kv: CasKvStore, key: KvKey, token: str) -> None:
        """The task is sent, so no failure here may tell the caller otherwise."""
        try:
            # A slow send outlasts its marker.
            if not await kv.cas(key, token, token, ttl=self._ttl):
                await kv.cas(key, ABSENT, token, ttl=self._ttl)
        except Exception as failure:
            logger.error("The deduplication key %r holds for only a minute: %s", key[-1], failure)


def check_deduplication_key(deduplication_key: object) -> None:
    if not isinstance(deduplication_key, str):
        raise TypeError(f"deduplication_key is a string, not {type(deduplication_key).__name__}.")
    if not deduplication_key:
        raise ValueError("deduplication_key must not be empty.")
