"""A fan-out's own try at the inboxes of one server."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.activitypub.delivery.circuits import read_instant
from fedify_netlify.activitypub.delivery.outbox import PermanentFailure
from fedify_netlify.errors import DoNotRetry, RetryAfter
from fedify_netlify.generated.models.delivery_records import FirstTry
from fedify_netlify.generated.models.message import OutboxMessage
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.text.printing import printable

# The longest that one server keeps a fan-out, and with it the key's next activity, waiting.
PATIENCE = timedelta(seconds=3)
_INBOXES_AT_ONCE = 8
_FRESH_SECONDS = 10
_REASON_LENGTH = 300


@dataclass(frozen=True)
class FailedTry:
    """Why an inbox needs a message of its own, and how long its server's messages wait."""

    inbox: str
    error: Exception | None = None
    delay: timedelta | None = None
    is_slow: bool = False


async def try_server(
    inboxes: Sequence[str],
    post: Callable[[str], Awaitable[PermanentFailure | None]],
    settle: Callable[[str, PermanentFailure | None], None],
    timeout: timedelta,
) -> list[FailedTry]:
    """Calls `settle` for each inbox that is finished with. It starts none after one that is not."""
    waiting = iter(inboxes)
    failed: list[FailedTry] = []
    loop = asyncio.get_running_loop()
    patience = PATIENCE.total_seconds()
    last_start = loop.time() + patience / 2

    async def work() -> None:
        for inbox in waiting:
            if failed or loop.time() > last_start:
                return
            try:
                async with asyncio.timeout(patience):
                    settle(inbox, await post(inbox))
            except TimeoutError:
                # The server may still act on that request, and nothing newer may get there first.
                failed.append(FailedTry(inbox, delay=timeout, is_slow=True))
            except RetryAfter as asked:
                failed.append(FailedTry(inbox, delay=asked.delay))
            except Exception as error:
                failed.append(FailedTry(inbox, error))

    width = min(_INBOXES_AT_ONCE, len(inboxes))
    await (work() if width == 1 else asyncio.gather(*[work() for _ in range(width)]))
    return failed


def first_try_members(error: Exception | None) -> dict[str, Any]:
    """Makes a fan-out's failed try the first attempt of the inbox's message."""
    if not isinstance(error, DeliveryError) or isinstance(error, DoNotRetry):
        return {}
    return FirstTry(first_try_error=printable(error)[:_REASON_LENGTH]).to_wire()


def first_try_error(message: OutboxMessage, now: float) -> DeliveryError | None:
    """For a first attempt, which then leaves the server its backoff instead of posting again."""
    reason = (message.model_extra or {}).get("firstTryError")
    if not isinstance(reason, str) or message.circuit_held is not MISSING:
        return None
    # A retried dead letter is at its first attempt too.
    is_fresh = now - read_instant(message.started).timestamp() < _FRESH_SECONDS
    return DeliveryError(reason) if is_fresh else None
