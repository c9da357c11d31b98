"""A queue's `asyncWorkloadConfig`."""

import textwrap

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.typescript import literal
from fedify_netlify.backends.netlify import limits, long_tasks
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.generated.models.config import NetlifyQueueConfig
from fedify_netlify.generated.models.workload_config import AsyncWorkloadConfig

_SOURCE_MEMBERS = ("backoffSchedule", "eventFilter")


def workload_config(queue: NetlifyQueueConfig, *, is_long: bool = False) -> AsyncWorkloadConfig:
    delays = [milliseconds(delay) for delay in settings.backoff(queue).delays]
    # Netlify numbers retries from 1.
    waits = textwrap.fill(literal(delays), 90, subsequent_indent="      ")
    schedule = (
        f"(retry) => {{\n    const waitsMs = {waits};\n"
        "    return waitsMs[Math.min(Math.max(retry, 1), waitsMs.length) - 1]!;\n  }"
    )
    return AsyncWorkloadConfig.from_wire(
        {
            "events": [queue.event + long_tasks.EVENT_ENDING * is_long],
            "maxRetries": settings.most_retries(queue),
            "backoffSchedule": schedule,
            **({} if is_long else _event_filter(queue)),
        }
    )


def _event_filter(queue: NetlifyQueueConfig) -> dict[str, str]:
    """The same rule as `netlify_settings.takes_event`."""
    conditions = []
    if left_out := netlify_settings.left_out_types(queue):
        conditions.append(f"!{literal(left_out)}.includes(eventData?.message?.type)")
    if queue.filter is not MISSING and queue.filter.task is not MISSING:
        named = f"{literal(queue.filter.task)}.includes(eventData.message.taskName)"
        conditions.append(f'(eventData?.message?.type !== "task" ||\n      {named})')
    both = " &&\n    ".join(conditions)
    return {"eventFilter": f"({{ eventData }}) =>\n    {both}"} if conditions else {}


def render_pending_limit() -> str:
    """Netlify's scheduler imports each workload's file, and so runs this."""
    return (
        "// With its default limit, too many events due at once stop the scheduler for good.\n"
        f'process.env.AWL_PENDING_UPPER_LIMIT ||= "{limits.PENDING_LIMIT}";'
    )


def render_workload_config(queue: NetlifyQueueConfig, *, is_long: bool = False) -> str:
    """Self-contained and inline, since Netlify is not known to follow a re-export."""
    members = [
        f"{name}: {value if name in _SOURCE_MEMBERS else literal(value)}"
        for name, value in workload_config(queue, is_long=is_long).to_wire().items()
    ]
    # Never `status: "disabled"`: any deploy may be published, so each event is judged by itself.
    body = "".join(f"  {member},\n" for member in members)
    return f"export const asyncWorkloadConfig: AsyncWorkloadConfig = {{\n{body}}};"
