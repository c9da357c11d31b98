"""What a Cloudflare queue takes, for those who check a message before it is sent."""

from fedify_netlify.backends.cloudflare.queue import WorkersMessageQueue
from fedify_netlify.generated.models.config import CloudflareQueueConfig

# Its wrapping has longer names than an envelope.
_WRAPPING_BYTES = 28


def event_name(config: CloudflareQueueConfig) -> str | None:
    return None


def takes_envelope(config: CloudflareQueueConfig, envelope: object) -> bool:
    return True


def takes_ordering_key(config: CloudflareQueueConfig) -> bool:
    return True


def max_envelope_bytes(config: CloudflareQueueConfig) -> int:
    return WorkersMessageQueue.max_message_bytes - _WRAPPING_BYTES


def max_task_bytes(config: CloudflareQueueConfig) -> dict[str, int]:
    return {}


def check_ordering_key(queue: WorkersMessageQueue, key: str) -> None:
    if queue.locks:
        queue.locks.name(key)
