"""Lets a test's stand-in, which has only `send`, take the place of the router's client."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Protocol

from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient, Submission
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.event import RouterEvent


class Sender(Protocol):
    @property
    def send(self) -> Callable[..., Any]:
        """Takes and returns what `AsyncWorkloadsClient.send` does. It may be a plain function."""


def as_client(client: AsyncWorkloadsClient | Sender) -> AsyncWorkloadsClient:
    if isinstance(client, AsyncWorkloadsClient):
        return client
    if not callable(getattr(client, "send", None)):
        raise TypeError(
            "client is an AsyncWorkloadsClient, or a stand-in with its send(), not "
            f"{type(client).__name__}."
        )
    return _StandIn(client)


class _StandIn(AsyncWorkloadsClient):
    def __init__(self, sender: Sender) -> None:
        super().__init__(base_url="https://stand-in.invalid", api_key="unused")
        self._sender = sender

    async def deliver(self, events: list[RouterEvent]) -> Submission:
        [event] = events
        options: dict[str, Any] = {"data": parse(stringify(event.data))}
        if due := given(event.delay_until, None):
            # Rounded, so that a test sees the delay that it gave.
            options["delay"] = timedelta(
                seconds=round(max(due - self.runtime.now_ms(), 0) / 1000, 1)
            )
        if (priority := given(event.priority, None)) is not None:
            options["priority"] = priority
        result = self._sender.send(event.event_name, **options)
        if inspect.isawaitable(result):
            result = await result
        if not hasattr(result, "send_status"):
            reason = "a stand-in's send() must return an object with a send_status"
            return Submission("unknown", f"{reason}, not {type(result).__name__}")
        event.event_id = getattr(result, "event_id", event.event_id)
        if result.send_status == "succeeded":
            return Submission("succeeded")
        reason = getattr(result, "reason", None) or f"send() gave {result.send_status!r}"
        return Submission("unknown" if result.send_status == "unknown" else "refused", reason)
