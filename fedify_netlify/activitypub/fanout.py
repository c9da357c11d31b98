"""Turns a fanout message into one outbox message for each inbox, each enqueued once.

A run that fails or runs out of time writes down which inboxes are done, and its retry goes on
from there. It is retried as itself, never as a new message for the rest, which would fall behind
the later messages of its ordering key.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.fanout_progress import EnqueuedInboxes
from fedify_netlify.activitypub.recipients import synchronization_headers
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import detach
from fedify_netlify.core.messages import first_attempt, new_id, write_message
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.traces import current_trace
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import DoNotRetry, NetlifyMessageQueueSendError
from fedify_netlify.generated.models.message import FanoutMessage, OutboxMessage

logger = get_logger()

# Inboxes under way at once. A cancelled run finishes these, so that it knows their fate.
_WAVE = 100
# A killed process repeats about this much of its work.
_SAVE_EVERY_SECONDS = 2


def outbox_message(fanout: FanoutMessage, inbox: str, runtime: Runtime) -> dict[str, Any]:
    entry = fanout.inboxes[inbox]
    collection = given(fanout.collection_sync, None)
    message = write_message(
        OutboxMessage,
        type="outbox",
        id=new_id(),
        base_url=fanout.base_url,
        keys=fanout.keys,
        activity=fanout.activity,
        activity_id=fanout.activity_id,
        activity_type=fanout.activity_type,
        inbox=inbox,
        shared_inbox=entry.shared_inbox,
        actor_ids=entry.actor_ids,
        **first_attempt(runtime),
        headers=synchronization_headers(collection, entry.actor_ids) if collection else {},
        ordering_key=or_missing(_ordering_key(fanout, inbox)),
        portable_inbox=entry.portable_inbox,
        gateway_inboxes=entry.gateway_inboxes,
        trace_context=current_trace() or fanout.trace_context,
    )
    # What a later Fedify adds may matter to the worker that takes this message.
    for unknown in (entry.model_extra, fanout.model_extra):
        message |= {name: value for name, value in (unknown or {}).items() if name not in message}
    return message


async def fan_out(
    fanout: FanoutMessage, queue: MessageQueue, kv: KvStore, runtime: Runtime
) -> None:
    progress = await EnqueuedInboxes.load(kv, fanout)
    await _Run(fanout, queue, progress, runtime).enqueue_all()
    await progress.discard()


class _Run:
    def __init__(
        self,
        fanout: FanoutMessage,
        queue: MessageQueue,
        progress: EnqueuedInboxes,
        runtime: Runtime,
    ) -> None:
        self._fanout = fanout
        self._queue = queue
        self._progress = progress
        self._runtime = runtime
        self._failure: Exception | None = None
        # Inboxes whose message the queue will never take. They do not hold up the others.
        self._rejected: dict[str, Exception] = {}

    async def enqueue_all(self) -> None:
        waiting = self._progress.waiting()
        saved_at = self._runtime.clock.now()
        for start in range(0, len(waiting), _WAVE):
            if self._runtime.clock.now() - saved_at >= _SAVE_EVERY_SECONDS:
                await self._progress.save()
                saved_at = self._runtime.clock.now()
            wave = detach(self._enqueue_wave(waiting[start : start + _WAVE]))
            try:
                await asyncio.shield(wave)
            except asyncio.CancelledError:
                await wave
                await self._progress.save()
                raise
            if self._failure:
                await self._progress.save()
                raise self._failure
        if self._rejected:
            await self._progress.save()
            inbox, error = next(iter(self._rejected.items()))
            raise DoNotRetry(
                f"{len(self._rejected)} of {len(self._fanout.inboxes)} inboxes could not be "
                f"enqueued, such as {inbox[:80]!r}: {error}"
            )

    async def _enqueue_wave(self, inboxes: Iterable[str]) -> None:
        by_key: dict[str | None, dict[str, dict[str, Any]]] = {}
        for inbox in inboxes:
            try:
                message = outbox_message(self._fanout, inbox, self._runtime)
            except ValueError as error:
                self._rejected[inbox] = error
                continue
            by_key.setdefault(message.get("orderingKey"), {})[inbox] = message
        await asyncio.gather(*[self._enqueue(key, batch) for key, batch in by_key.items()])

    async def _enqueue(self, key: str | None, batch: dict[str, dict[str, Any]]) -> None:
        inboxes = list(batch)
        try:
            await self._queue.enqueue_many(list(batch.values()), ordering_key=key)
        except (TypeError, ValueError) as error:
            # A queue checks a list before it sends any of it.
            if len(batch) == 1:
                self._rejected[inboxes[0]] = error
            else:
                await asyncio.gather(*[self._enqueue(key, {i: batch[i]}) for i in inboxes])
        except Exception as error:
            self._failure = self._failure or error
            acknowledged: Sequence[int] = getattr(error, "acknowledged", ())
            self._progress.enqueued.update(inboxes[position] for position in acknowledged)
            if isinstance(error, NetlifyMessageQueueSendError) and error.unknown:
                await self._release(error)
        else:
            self._progress.enqueued.update(inboxes)

    async def _release(self, error: NetlifyMessageQueueSendError) -> None:
        """The retry sends these again, so their key must not wait for the copies in doubt."""
        skip = getattr(self._queue, "skip_ordering_sequence", None)
        if skip is None:
            return
        try:
            for sequence in error.reserved_sequences:
                await skip(error.ordering_key, sequence)
        except Exception as failure:
            logger.error("%s Skipping it failed too: %s", error, failure)


def _ordering_key(fanout: FanoutMessage, inbox: str) -> str | None:
    if fanout.ordering_key is MISSING:
        return None
    origin = origin_of_id(given(fanout.inboxes[inbox].portable_inbox, inbox))
    # A malformed inbox has no origin. Its message becomes a dead letter of its own.
    return f"{fanout.ordering_key}\n{origin}" if origin else None
