"""What a handler takes and gives. Hosts only carry the verdict out."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.consumer_call import ConsumerCall, ConsumerVerdict
from fedify_netlify.text.printing import printable
from fedify_netlify.text.secrets import guarded

# Of the time that a host waits, the end is kept for writing down what happened.
BOOKKEEPING_SECONDS = 2.0

SECRET_HEADERS = "authorization|cookie|token|secret|api-key|^x-nf-(identity|access)-info$"
"""Also a pattern of JavaScript's. Netlify Identity's header holds an operator's token."""
_SECRET_HEADER = re.compile(SECRET_HEADERS)


@dataclass(frozen=True)
class WorkloadEvent:
    """One delivery of an event. `attempt` starts at 0."""

    event_name: str
    event_id: str
    event_data: Any = field(repr=False)
    attempt: int = 0
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    event_chain: tuple[str, ...] = ()
    deploy_context: str | None = None
    timeout: timedelta | None = None
    """How long the host will wait for the verdict."""
    deploy_url: str | None = None
    takes: Literal["all", "short", "long"] = "all"
    """Which messages the host's function is for. A queue with long tasks has two functions."""

    def __post_init__(self) -> None:
        named = {name.lower(): value for name, value in self.headers.items()}
        safe = {name: value for name, value in named.items() if not _SECRET_HEADER.search(name)}
        object.__setattr__(self, "headers", safe)
        data = self.event_data
        message = data.get("message") if isinstance(data, dict) else None
        if isinstance(message, dict) and "keys" in message:
            # Factories get the event, and may well log its data.
            object.__setattr__(self, "event_data", {**data, "message": guarded(message)})


class Position(NamedTuple):
    """A message's place in its ordering key."""

    key: str
    sequence: int


WaitKind = Literal["snooze", "timer", "event", "retry", "limit", "turn", "trouble"]
"""What a suspended message waits for. Code goes by this, and a reason is only ever shown."""


@dataclass(frozen=True)
class Verdict:
    """A sleep lasts `delay` and uses no attempt. A retry's `delay` replaces the backoff."""

    kind: Literal["done", "sleep", "retry", "dead-letter"]
    reason: str | None = None
    delay: timedelta | None = None
    waits_for: WaitKind | None = field(default=None, compare=False, repr=False)


DONE = Verdict("done")

Handler = Callable[[WorkloadEvent], Awaitable[Verdict]]

current_event: ContextVar[WorkloadEvent | None] = ContextVar("current_event", default=None)
"""The event whose message the user's code is processing."""


def event_from_call(body: object) -> WorkloadEvent:
    """Reads what an exported function sent. Raises ValueError."""
    call = ConsumerCall.from_wire(body)
    timeout_ms = given(call.timeout_ms, None)
    return WorkloadEvent(
        call.event_name,
        call.event_id,
        given(call.event_data, None),
        call.attempt,
        given(call.headers, {}),
        tuple(given(call.event_chain, ())),
        given(call.deploy_context, None),
        None if timeout_ms is None else timedelta(milliseconds=timeout_ms),
        given(call.deploy_url, None),
        given(call.takes, "all"),
    )


def verdict_to_wire(verdict: Verdict) -> dict[str, Any]:
    # Netlify ignores a delay of 0.
    delay_ms = None if verdict.delay is None else max(1, milliseconds(verdict.delay))
    # The function logs it.
    reason = verdict.reason and printable(verdict.reason)
    return ConsumerVerdict.model_construct(
        verdict=verdict.kind, reason=or_missing(reason), delay_ms=or_missing(delay_ms)
    ).to_wire()
