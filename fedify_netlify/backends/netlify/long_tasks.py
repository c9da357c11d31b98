"""Which tasks outlast a queue's function, and the background function that runs them.

Every sender sends to the queue's own event name. Its function hands a long task's event on under a
second name, with the same id and data, so notes, turns and jobs see one event. An `eventFilter`
would spare that invocation, but Netlify applies it to retries too, and so would drop each waiting
event whose task's `timeout` had changed.
"""

from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.backends.netlify import limits
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.events import BOOKKEEPING_SECONDS
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    NetlifyQueueConfig,
    PythonConsumer,
    RemoteConsumer,
)

EVENT_ENDING = "#long-tasks"
# Room for what a wake-up or a limit adds to the envelope.
MAX_ENVELOPE_BYTES = limits.MAX_BACKGROUND_EVENT_BYTES - 2_000


def longest_run(*, background: bool) -> timedelta:
    limit = limits.BACKGROUND_TIMEOUT if background else limits.FUNCTION_TIMEOUT
    return limit - limits.FUNCTION_RESERVE - timedelta(seconds=BOOKKEEPING_SECONDS)


def may_have_them(queue: NetlifyQueueConfig) -> bool:
    return isinstance(queue.consumer, PythonConsumer | RemoteConsumer) and not queue.background


def names_of(queue: NetlifyQueueConfig) -> frozenset[str]:
    tasks = given(queue.tasks, {}) if may_have_them(queue) else {}
    usual = longest_run(background=False)
    return frozenset(
        name
        for name, task in tasks.items()
        if task.timeout is not MISSING and parse_duration(task.timeout) > usual
    )


def function_name(name: str, queue: NetlifyQueueConfig) -> str:
    """Not the name that `background: true` gives, whose events may still wait."""
    return f"{given(queue.function, name)}-long-tasks-background"
