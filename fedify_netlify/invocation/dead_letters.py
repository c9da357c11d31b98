"""Records why an event died."""

from datetime import timedelta

from fedify_netlify.core import key_prefixes
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.kv import ABSENT, KvKey, KvStore
from fedify_netlify.core.wire import read_stored
from fedify_netlify.generated.models.dead_letter import DeadLetterReason
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# As long as Netlify keeps the dead letter itself.
RETENTION = timedelta(days=30)


def reason_key(event_id: str) -> KvKey:
    return (*key_prefixes.DEAD_LETTERS, event_id)


async def record_reason(kv: KvStore, event: WorkloadEvent, reason: str, now_ms: int) -> None:
    """Never raises: the dead letter matters more than its reason."""
    record = DeadLetterReason.model_construct(
        version=1, event_name=event.event_name, reason=reason, attempt=event.attempt, died_at=now_ms
    )
    try:
        await kv.set(reason_key(event.event_id), record, ttl=RETENTION)
    except Exception as error:
        logger.error("Could not record why event %s died: %s", event.event_id, error)


async def read_reason(kv: KvStore, event_id: str) -> DeadLetterReason | None:
    value = await kv.get(reason_key(event_id), ABSENT)
    if value is ABSENT:
        return None
    return read_stored(DeadLetterReason, value, f"The reason for dead letter {event_id}")
