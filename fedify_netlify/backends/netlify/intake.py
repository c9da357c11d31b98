"""What a Netlify queue takes, for those who check a message before it is sent."""

from typing import TYPE_CHECKING

from pydantic_core import MISSING

from fedify_netlify.backends.netlify import limits, long_tasks
from fedify_netlify.backends.netlify.settings import takes_event
from fedify_netlify.generated.models.config import NetlifyQueueConfig

if TYPE_CHECKING:
    from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue

MAX_ENVELOPE_BYTES = limits.MAX_EVENT_BYTES


def event_name(config: NetlifyQueueConfig) -> str | None:
    return config.event


def takes_envelope(config: NetlifyQueueConfig, envelope: object) -> bool:
    return takes_event(config, envelope)


def takes_ordering_key(config: NetlifyQueueConfig) -> bool:
    return config.ordering is not MISSING


def max_envelope_bytes(config: NetlifyQueueConfig) -> int:
    return limits.MAX_BACKGROUND_EVENT_BYTES if config.background else MAX_ENVELOPE_BYTES


def max_task_bytes(config: NetlifyQueueConfig) -> dict[str, int]:
    """For the tasks whose envelopes must be smaller."""
    return dict.fromkeys(long_tasks.names_of(config), long_tasks.MAX_ENVELOPE_BYTES)


def check_ordering_key(queue: "NetlifyMessageQueue", key: str) -> None:
    queue.driver.ledger(key)
