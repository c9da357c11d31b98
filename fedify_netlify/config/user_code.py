"""Imports what the YAML names as `module:name`."""

import sys
import traceback
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.settings import QueueConfig
from fedify_netlify.errors import ConfigError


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


def import_object(root: Path, reference: str) -> Any:
    module_name, _, attributes = reference.partition(":")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        module = import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise ConfigError(f"{reference}: there is no module {module_name} in {root}.") from None
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(str(root))]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise ConfigError(
            f"{reference}: importing {module_name} failed{place}: {type(error).__name__}: {error}"
        ) from error
    try:
        return reduce(getattr, attributes.split("."), module)
    except AttributeError:
        raise ConfigError(f"{reference}: {module_name} has no {attributes}.") from None
