"""Gives each attempt the span that Fedify's worker would, within the producer's trace."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fedify_netlify.errors import DoNotRetry
from fedify_netlify.invocation.outcomes import Failure, Outcome
from fedify_netlify.invocation.traces import is_traced, received_trace

_REASON = "_failure_reason"
_SPAN_NAMES = {
    "task": "fedify.task",
    "inbox": "activitypub.inbox",
    "outbox": "activitypub.outbox",
    "fanout": "activitypub.fanout",
}


async def traced(
    message: Mapping[str, Any], attempt: int, run: Callable[[], Awaitable[Outcome]]
) -> Outcome:
    carrier = _carrier(message)
    received_trace.set(carrier)
    if not is_traced():
        return await run()
    from opentelemetry import context, propagate, trace

    # From an empty context: the host's own span, if it has one, is not the message's parent.
    mark = context.attach(propagate.extract(carrier, context.Context()))
    try:
        with trace.get_tracer("fedify-netlify").start_as_current_span(
            _SPAN_NAMES[message["type"]],
            kind=trace.SpanKind.CONSUMER,
            attributes=_attributes(message, attempt),
            # An error's own text may hold a private key. A failure's reason does not.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            outcome = await run()
            if isinstance(outcome, Failure):
                span.set_status(trace.StatusCode.ERROR, outcome.reason)
                if message["type"] == "task":
                    span.set_attribute(
                        "fedify.task.failure_reason", getattr(outcome.error, _REASON, "handler")
                    )
            return outcome
    finally:
        context.detach(mark)


def _carrier(message: Mapping[str, Any]) -> dict[str, str]:
    members = message.get("traceContext")
    pairs = members.items() if isinstance(members, Mapping) else ()
    return {name: value for name, value in pairs if isinstance(value, str)}


def _attributes(message: Mapping[str, Any], attempt: int) -> dict[str, Any]:
    earlier = message.get("attempt")
    attempt += earlier if isinstance(earlier, int) else 0
    named: dict[str, Any] = {
        "activitypub.activity.type": message.get("activityType"),
        "activitypub.activity.id": message.get("activityId"),
    }
    match message["type"]:
        case "task":
            named = {"fedify.task.name": message.get("taskName"), "fedify.task.attempt": attempt}
        case "inbox":
            named = {"activitypub.shared_inbox": message.get("identifier") is None}
        case "outbox":
            named["activitypub.activity.retries"] = attempt
    return {name: value for name, value in named.items() if isinstance(value, (str, int))}


def refusal(failure_reason: str, text: str) -> DoNotRetry:
    """For a task that cannot start, with Fedify's word for why."""
    error = DoNotRetry(text)
    vars(error)[_REASON] = failure_reason
    return error
