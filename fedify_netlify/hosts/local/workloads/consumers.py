"""What the local platform does with each event name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic_core import MISSING

from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.config import Site
from fedify_netlify.core.events import DONE, Handler, Verdict, WorkloadEvent
from fedify_netlify.generated.models.config import (
    PythonConsumer,
    RemoteConsumer,
)
from fedify_netlify.invocation.policy import RetryPolicy


@dataclass(frozen=True)
class Consumer:
    """Stands for one workload function. Without a handler, its events wait."""

    queue: str
    function: str
    handler: Handler | None
    policy: RetryPolicy
    background: bool = False
    takes: Callable[[Any], bool] | None = None
    """The event filter."""


async def _drop(event: WorkloadEvent) -> Verdict:
    return DONE


# Netlify keeps a delayed event that nothing listens to until it is due, and `doctor` relies on it.
DOCTORS_EVENTS = Consumer("doctor", "doctor", _drop, RetryPolicy.checked(0, ["1s"]))


def consumers_of(site: Site, handler_of: Callable[[str], Handler]) -> dict[str, Consumer]:
    """By event name in lower case."""
    consumers = {}
    for name, queue in netlify_settings.netlify_queues(site).items():
        in_python = isinstance(queue.consumer, (RemoteConsumer, PythonConsumer))
        consumers[queue.event.lower()] = usual = Consumer(
            name,
            netlify_settings.function_name(name, queue),
            handler_of(name) if in_python else None,
            RetryPolicy.of(queue),
            queue.background,
            None if queue.filter is MISSING else partial(netlify_settings.takes_event, queue),
        )
        if usual.handler and long_tasks.may_have_them(queue):
            if long_tasks.names_of(queue):
                handler = partial(_as_function, usual.handler, "short")
                consumers[queue.event.lower()] = replace(usual, handler=handler)
            # Also once no task is long, since `export` keeps the function for the events that wait.
            consumers[queue.event.lower() + long_tasks.EVENT_ENDING] = replace(
                usual,
                function=long_tasks.function_name(name, queue),
                handler=partial(_as_function, usual.handler, "long"),
                background=True,
                takes=None,
            )
    return consumers


async def _as_function(
    handler: Handler, takes: Literal["short", "long"], event: WorkloadEvent
) -> Verdict:
    name = event.event_name.removesuffix(long_tasks.EVENT_ENDING)
    return await handler(replace(event, event_name=name, takes=takes))
