"""Imports the code of a queue's consumer."""

from pathlib import Path
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api.settings import QueueConfig
from fedify_netlify.errors import ConfigError
from fedify_netlify.invocation.importing import import_object


def import_consumer(root: Path, name: str, queue: QueueConfig) -> tuple[Any, Any]:
    """The federation or its factory, and the context data or its function."""
    consumer: Any = queue.consumer
    if not hasattr(consumer, "handler"):
        raise ConfigError(f"The queue {name!r} has no consumer that runs Python.")
    federation = import_object(root, consumer.handler)
    if not callable(federation) and not hasattr(federation, "process_queued_task"):
        raise ConfigError(
            f"The handler {consumer.handler} has no process_queued_task and is no factory."
        )
    if consumer.context_data is MISSING:
        return federation, None
    return federation, import_object(root, consumer.context_data)
