"""The trace that a message belongs to. OpenTelemetry is used once the application has loaded it."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar

from fedify_netlify.concurrency.loops import detach
from fedify_netlify.invocation import sentry

_PROVIDERS = {
    "opentelemetry.trace": "get_tracer_provider",
    "opentelemetry.metrics": "get_meter_provider",
    "opentelemetry._logs": "get_logger_provider",
}

received_trace: ContextVar[Mapping[str, str] | None] = ContextVar("received_trace", default=None)
"""That of the running message. A process that records nothing still passes it on."""


def is_traced() -> bool:
    """No provider can have been set without this import, which is too slow to make in vain."""
    return "opentelemetry.trace" in sys.modules


def current_trace() -> dict[str, str]:
    """The `traceContext` of a message that is enqueued now."""
    if not is_traced():
        return dict(received_trace.get() or {})
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier


def flush_telemetry() -> None:
    """For a host whose process is about to be frozen, before it waits for detached work."""
    flushes: list[Callable[[], object] | None] = [sentry.flush] if sentry.is_in_use() else []
    for name, getter in _PROVIDERS.items():
        if provider_of := getattr(sys.modules.get(name), getter, None):
            flushes.append(getattr(provider_of(), "force_flush", None))
    for flush in filter(None, flushes):
        detach(_on_a_thread(flush))


async def _on_a_thread(flush: Callable[[], object]) -> None:
    from fedify_netlify.concurrency.bridge import ThreadPerCall

    await asyncio.wrap_future(ThreadPerCall().submit(flush))
