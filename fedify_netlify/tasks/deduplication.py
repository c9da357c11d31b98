"""Enqueues a task at most once for each key and period, under the marker that Fedify uses."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from fedify_netlify.concurrency.loops import Commitments
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.kv import CasKvStore, KvKey, KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.durable.record import SeenRecord
from fedify_netlify.generated.models.deduplication_marker import DeduplicationMarker, KeyHolder
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# A marker lasts only this long until its task is sent, in case its producer is killed.
UNCONFIRMED_TTL = timedelta(seconds=45)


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
        key = self._kv.check_key((*key_prefixes.TASK_DEDUPLICATION, deduplication_key))
        marker = _Marker(self._kv, key, task, message_id, self._runtime)
        return await self._sending.keep(self._mark_and_send(marker, send))

    async def finish(self) -> None:
        await self._sending.finish()

    async def _mark_and_send(self, marker: "_Marker", send: Callable[[], Awaitable[None]]) -> str:
        name = marker.key[-1]
        try:
            if (holder := await marker.hold(min(self._ttl, UNCONFIRMED_TTL))) != marker.id:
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
        if self._ttl > UNCONFIRMED_TTL:
            # The task is sent, so no failure here may tell the caller otherwise.
            try:
                await marker.hold(self._ttl)
            except Exception as failure:
                logger.error("The deduplication key %r holds for only a minute: %s", name, failure)
        return marker.id


class _Marker(SeenRecord[DeduplicationMarker | str]):
    """A key's entry. Fedify's is only text, and holds the key for every task."""

    def __init__(self, kv: CasKvStore, key: KvKey, task: str, id: str, runtime: Runtime) -> None:
        super().__init__(kv, key, runtime)
        self.id, self._task, self._now = id, task, runtime.now_ms

    async def hold(self, lifetime: timedelta | None) -> str:
        """Takes the key, renews it or, with None, frees it. Gives the id of whoever holds it."""

        def take(marker: DeduplicationMarker | str | None) -> DeduplicationMarker | str | None:
            if self._holder_in(marker) != self.id:
                return marker
            holders = self._holders_in(marker)
            holders.pop(self._task, None)
            if lifetime:
                until = self._now() + milliseconds(lifetime)
                holders[self._task] = KeyHolder(id=self.id, until=until)
            return DeduplicationMarker(tasks=holders) if holders else None

        return self._holder_in(await self.change(take))

    def decode(self, stored: Any) -> DeduplicationMarker | str:
        if not isinstance(stored, dict):
            return str(stored)
        return read_stored(DeduplicationMarker, stored, "A deduplication marker")

    def lifetime(self, record: DeduplicationMarker | str) -> timedelta:
        last = max((holder.until for holder in self._holders_in(record).values()), default=0)
        return timedelta(milliseconds=max(1, last - self._now()))

    def _holder_in(self, marker: DeduplicationMarker | str | None) -> str:
        """A key that is free counts as this enqueue's."""
        holder = self._holders_in(marker).get(self._task)
        return marker if isinstance(marker, str) else holder.id if holder else self.id

    def _holders_in(self, marker: DeduplicationMarker | str | None) -> dict[str, KeyHolder]:
        tasks = marker.tasks if isinstance(marker, DeduplicationMarker) else {}
        return {task: holder for task, holder in tasks.items() if holder.until > self._now()}


def check_deduplication_key(deduplication_key: object) -> None:
    if not isinstance(deduplication_key, str):
        raise TypeError(f"deduplication_key is a string, not {type(deduplication_key).__name__}.")
    if not deduplication_key:
        raise ValueError("deduplication_key must not be empty.")
