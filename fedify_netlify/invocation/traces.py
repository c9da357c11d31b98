"""The trace that a message belongs to. OpenTelemetry is used once the application has loaded it."""

import asyncio
import sys
from collections.abc import Mapping
from contextvars import ContextVar

from fedify_netlify.concurrency.loops import detach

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


def flush_spans() -> None:
    """For a host whose process is about to be frozen, before it waits for detached work."""
    if not is_traced():
        return
    from opentelemetry import trace

    from fedify_netlify.concurrency.bridge import ThreadPerCall

    async def flush() -> None:
        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            await asyncio.wrap_future(ThreadPerCall().submit(force_flush))

    detach(flush())
