"""Keeps the messages that the pull consumer gave up, whole and with no expiry."""

from collections.abc import AsyncIterator
from typing import Any

from fedify_netlify.backends.cloudflare.wrapper import decode_pulled
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX, KvStore
from fedify_netlify.core.wire import read_stored
from fedify_netlify.generated.models.cloudflare_formats import CloudflareDeadLetter


class DeadLetters:
    def __init__(self, kv: KvStore, queue_id: str) -> None:
        self._kv = kv
        self._prefix = (*OWN_PREFIX, "cloudflare-dead-letter", queue_id)

    async def keep(
        self, message_id: str, pulled: Any, *, reason: str, attempt: int, now_ms: int
    ) -> None:
        """`pulled` is the body as it came."""

        async def write(**body: Any) -> None:
            letter = CloudflareDeadLetter.model_construct(
                version=1, id=message_id, reason=reason, attempt=attempt, died_at=now_ms, **body
            )
            await self._kv.set((*self._prefix, message_id), letter)

        try:
            await write(body=decode_pulled(pulled))
        except ValueError:
            # It is not JSON, or not JSON that this store holds: PostgreSQL has no NUL.
            raw = pulled if isinstance(pulled, str) else stringify(pulled)
            await write(raw_body=raw)

    async def get(self, message_id: str) -> CloudflareDeadLetter | None:
        value = await self._kv.strong().get((*self._prefix, message_id), ABSENT)
        return None if value is ABSENT else _read(message_id, value)

    async def delete(self, message_id: str) -> None:
        await self._kv.delete((*self._prefix, message_id))

    async def __aiter__(self) -> AsyncIterator[CloudflareDeadLetter]:
        async for entry in self._kv.strong().list(self._prefix):
            yield _read(entry.key[-1], entry.value)


def _read(message_id: str, value: object) -> CloudflareDeadLetter:
    return read_stored(CloudflareDeadLetter, value, f"The dead letter {message_id}")
