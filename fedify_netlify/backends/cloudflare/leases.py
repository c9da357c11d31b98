"""Pulls messages over HTTP, and says what became of each."""

import asyncio
from datetime import timedelta

from fedify_netlify.backends.cloudflare.client import answer
from fedify_netlify.backends.cloudflare.queue import (
    MAX_BATCH_MESSAGES,
    WorkersMessageQueue,
    delay_seconds,
)
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.clients.cloudflare_queues import QueuesApi
from fedify_netlify.generated.models.cloudflare import (
    LeaseAck,
    LeaseRetry,
    PulledMessage,
    QueueConsumer,
    QueuePull,
    QueueSettlement,
)
from fedify_netlify.text.logs import get_logger

logger = get_logger()

LONGEST_LEASE = timedelta(hours=12)

# A short wait lets one request settle several messages, which spares the rate limit.
_GATHERING_SECONDS = 0.05


class Leases:
    """Belongs to one event loop. A message that is never settled returns when its lease ends."""

    def __init__(self, queue: WorkersMessageQueue, duration: timedelta) -> None:
        self._queue = queue
        self._duration = duration
        self._api = QueuesApi(queue.client.send_repeatable)
        self._unsent: list[LeaseAck | LeaseRetry] = []
        self._sending: asyncio.Task[None] | None = None

    async def consumers(self) -> list[QueueConsumer]:
        return answer(await self._api.list_consumers(**self._where())).result

    async def pull(self, count: int) -> list[PulledMessage]:
        """Up to `count` messages, oldest first."""
        body = QueuePull(
            batch_size=min(count, MAX_BATCH_MESSAGES),
            visibility_timeout_ms=milliseconds(self._duration),
        )
        pulled = answer(await self._api.pull_messages(**self._where(), body=body)).result
        messages = given(pulled.messages, None) or []
        return sorted(messages, key=lambda message: given(message.timestamp_ms, 0))

    def acknowledge(self, lease_id: str) -> None:
        self._settle(LeaseAck(lease_id=lease_id))

    def retry(self, lease_id: str, delay: timedelta) -> None:
        self._settle(LeaseRetry(lease_id=lease_id, delay_seconds=delay_seconds(delay)))

    async def flush(self) -> None:
        if self._sending:
            await self._sending

    def _settle(self, outcome: LeaseAck | LeaseRetry) -> None:
        self._unsent.append(outcome)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.ensure_future(self._send_all())

    async def _send_all(self) -> None:
        await asyncio.sleep(_GATHERING_SECONDS)
        while batch := self._unsent[:MAX_BATCH_MESSAGES]:
            del self._unsent[:MAX_BATCH_MESSAGES]
            body = QueueSettlement(
                acks=[outcome for outcome in batch if isinstance(outcome, LeaseAck)],
                retries=[outcome for outcome in batch if isinstance(outcome, LeaseRetry)],
            )
            try:
                reply = await self._api.settle_messages(**self._where(), body=body)
                report = given(answer(reply).result, None)
            except FedifyNetlifyError as error:
                logger.error("%d messages may run again, unsettled: %s", len(batch), error)
                continue
            if report and (warnings := given(report.warnings, None)):
                logger.warning("Cloudflare did not settle every message: %.400s", warnings)

    def _where(self) -> dict[str, str]:
        return {"account_id": self._queue.client.account_id, "queue_id": self._queue.queue_id}
