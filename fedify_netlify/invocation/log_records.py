"""Puts the running task's name, job id and attempt on every log record."""

import logging
from functools import cache
from typing import TYPE_CHECKING, Any

from fedify_netlify.text.printing import printable

if TYPE_CHECKING:
    from fedify_netlify.invocation.attempts import Attempt

# With a prefix, since logging refuses an `extra` that has the name of a record's attribute.
_ATTRIBUTES = ("fedify_task", "fedify_job_id", "fedify_attempt")
_MOST_CHARACTERS = 200


@cache
def describe_tasks_in_records() -> None:
    """By logging's own hook, which reaches every logger and handler. An earlier factory stays."""
    # Not above, since an app's function uses this module and starts without pydantic.
    from fedify_netlify.invocation.attempts import current_attempt

    make_record = logging.getLogRecordFactory()

    def make_described_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        vars(record).update(zip(_ATTRIBUTES, _running_task(current_attempt.get()), strict=True))
        return record

    logging.setLogRecordFactory(make_described_record)


class _TaskFormatter(logging.Formatter):
    """For a host's own handlers. It starts a task's message with what the record says of it."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        task, job_id, attempt = (getattr(record, name, None) for name in _ATTRIBUTES)
        if task is not None:
            # `format` makes this anew for each handler.
            record.message = f"[{task} {job_id} attempt {attempt}] {record.message}"
        return super().formatMessage(record)


def with_task_facts(
    handler: logging.Handler, line_format: str, date_format: str | None = None
) -> logging.Handler:
    handler.setFormatter(_TaskFormatter(line_format, date_format))
    return handler


def _running_task(attempt: "Attempt | None") -> tuple[str | None, str | None, int | None]:
    if attempt is None or attempt.message.get("type") != "task":
        return None, None, None
    message, job = attempt.message, attempt.job
    earlier = message.get("attempt")
    number = (earlier if type(earlier) is int else 0) + (job.attempt if job else attempt.number)
    job_id = job.job_id if job else message.get("id") or attempt.event.event_id
    # Both come from the event, and must not pose as a line of the log.
    name, job_id = (printable(str(t)[:_MOST_CHARACTERS]) for t in (message.get("taskName"), job_id))
    return name, job_id, number + 1
