"""Enqueues a task at most once for each key and period, under the marker that Fedify uses."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.kv import ABSENT, MAX_UPDATE_TRIES, CasKvStore, KvKey, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import Commitments
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import ContentionError
from fedify_netlify.generated.models.deduplication_marker import DeduplicationMarker, KeyHolder

logger = get_logger()

_PREFIX = ("_fedify", "taskDeduplication")
# A marker lasts only this long until its task is sent, in case its producer is killed.
_UNCONFIRMED_TTL = timedelta(seconds=45)


class Deduplication:
    def __init__(self, kv: KvStore | None, ttl: timedelta, runtime: Runtime) -> None:
        self._kv = kv
        self._ttl = ttl
        self._runtime = runtime
        # A caller that is cancelled between the steps must not leave a marker with no task.
        self._sending = Commitments("An enqueue with a deduplication key")

    async def once(
        self,
        task: str,
        deduplication_key: str,
        message_id: str,
        send: Callable[[], Awaitable[None]],
    ) -> str:
        """Calls `send` unless the task has used the key. Gives the id of its holder."""
        if not isinstance(self._kv, CasKvStore):
            raise TypeError(
                "A deduplication key needs a store with compare-and-set (cas). Set "
                "`deduplication: {store: NAME}` for the queue in the YAML, or pass one as kv."
            )
        key = self._kv.check_key((*_PREFIX, deduplication_key))
        marker = _Marker(self._kv, key, task, message_id, self._runtime)
        return await self._sending.keep(self._mark_and_send(marker, send))

    async def finish(self) -> None:
        await self._sending.finish()

    async def _mark_and_send(self, marker: "_Marker", send: Callable[[], Awaitable[None]]) -> str:
        name = marker.key[-1]
        try:
            if (holder := await marker.hold(min(self._ttl, _UNCONFIRMED_TTL))) != marker.id:
                return holder
            await send()
        except Exception as error:
            # Also when the outcome is unknown: a task that runs twice is better than a lost one.
            try:
                await marker.hold(None)
            except Exception as failure:
                note = f"The deduplication key {name!r} may stay taken for a minute"
                logger.error("%s: %s", note, failure)
                error.add_note(f"{note}. To free it, delete {list(marker.key)!r} from the store.")
            raise
        if self._ttl > _UNCONFIRMED_TTL:
            # The task is sent, so no failure here may tell the caller otherwise.
            try:
                await marker.hold(self._ttl)
            except Exception as failure:
                logger.error("The deduplication key %r holds for only a minute: %s", name, failure)
        return marker.id


class _Marker:
    """A key's entry, as one enqueue last saw it."""

    def __init__(self, kv: CasKvStore, key: KvKey, task: str, id: str, runtime: Runtime) -> None:
        self.key, self.id = key, id
        self._kv, self._task, self._runtime = kv, task, runtime
        self._stored: Any = ABSENT

    async def hold(self, lifetime: timedelta | None) -> str:
        """Takes the key, renews it or, with None, frees it. Gives the id of whoever holds it."""
        for _ in range(MAX_UPDATE_TRIES):
            now = self._runtime.now_ms()
            if self._stored is not ABSENT and not isinstance(self._stored, dict):
                return str(self._stored)
            holders = {task: each for task, each in self._holders().items() if each.until > now}
            if (holder := holders.pop(self._task, None)) and holder.id != self.id:
                return holder.id
            if lifetime:
                holders[self._task] = KeyHolder(id=self.id, until=now + milliseconds(lifetime))
            last = max((each.until for each in holders.values()), default=None)
            new = DeduplicationMarker(tasks=holders).to_wire() if holders else ABSENT
            ttl = None if last is None else timedelta(milliseconds=last - now)
            if await self._kv.cas(self.key, self._stored, new, ttl=ttl):
                self._stored = new
                return self.id
            self._stored = await self._kv.strong().get(self.key, ABSENT)
        raise ContentionError(f"Others kept changing the deduplication key {self.key[-1]!r}.")

    def _holders(self) -> dict[str, KeyHolder]:
        if self._stored is ABSENT:
            return {}
        return read_stored(DeduplicationMarker, self._stored, "A deduplication marker").tasks


def check_deduplication_key(deduplication_key: object) -> None:
    if not isinstance(deduplication_key, str):
        raise TypeError(f"deduplication_key is a string, not {type(deduplication_key).__name__}.")
    if not deduplication_key:
        raise ValueError("deduplication_key must not be empty.")
