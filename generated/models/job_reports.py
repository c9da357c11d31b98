# Written by `fedify-netlify generate` from schemas/job_reports.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import AwareDatetime, Field, StrictBool, StrictInt, StrictStr


class ReportedProgress(Model):
    """
    What `ctx.progress` last said.
    """

    done: float
    total: float | None
    message: StrictStr | None


class JobSummary(Model):
    """
    `jobs list` prints an array of these.
    """

    id: StrictStr
    queue: StrictStr
    task: StrictStr
    payload_start: Annotated[
        StrictStr,
        Field(
            description='The first 120 characters of its payload as JSON, with secrets hidden. Empty for none, and for one of over 50 KB.'
        ),
    ]
    state: Literal['queued', 'running', 'waiting', 'done', 'failed', 'cancelled']
    ordering_key: StrictStr | None
    attempts: StrictInt
    steps: StrictInt
    progress: ReportedProgress | None
    error: StrictStr | None
    waiting_for: list[StrictStr]
    cancelling: StrictBool
    enqueued_at: AwareDatetime
    started_at: AwareDatetime | None
    finished_at: AwareDatetime | None
    due_at: AwareDatetime | None


class TimelineEntry(Model):
    """
    A stretch of an attempt, named by its number from 1, an operator's retry, or a step, sleep or wait for an event.
    """

    kind: Literal['attempt', 'retry', 'step', 'sleep', 'event']
    name: StrictStr
    started_at: AwareDatetime
    ended_at: AwareDatetime | None
    until: AwareDatetime | None
    outcome: Annotated[
        StrictStr | None,
        Field(
            description='done, failed, suspended, cancelled or timed-out; unkept for a step whose value could not be stored, and refused for an event of the wrong type. Null while it is under way.'
        ),
    ]
    value: Annotated[Any, Field(description="A step's result, or an event's data.")]
    error: StrictStr | None
    traceback: StrictStr | None


class UnreadEvent(Model):
    """
    Sent to a job, which has not waited for it.
    """

    name: StrictStr
    data: Annotated[Any, Field(description='Decoded, as JSON.')]
    sent_at: AwareDatetime


class JobDetails(JobSummary):
    """
    `jobs show` prints an array of these. Private keys are redacted, unless --reveal is given.
    """

    traceback: StrictStr | None
    payload: Annotated[Any, Field(description='Decoded, as JSON.')]
    result: Annotated[Any, Field(description='Decoded, as JSON.')]
    timeline: list[TimelineEntry]
    expects: Annotated[
        dict[str, dict[str, Any]],
        Field(description='For each event of `waiting_for` that has a type, its JSON Schema.'),
    ]
    unread_events: list[UnreadEvent]
    parent: Annotated[
        StrictStr | None,
        Field(description='The id of the job that started it with `ctx.call` or `ctx.map`.'),
    ]
    children: Annotated[
        dict[str, StrictInt], Field(description='How many of its children are in each state.')
    ]


class JobPage(Model):
    """
    Jobs, newest first.
    """

    jobs: list[JobSummary]
    cursor: Annotated[
        StrictStr | None, Field(description='For the next page, if there may be one.')
    ]


class CancelledJob(Model):
    """
    `jobs cancel` prints an array of these.
    """

    id: StrictStr
    cancelled: StrictBool
    state: Literal['queued', 'running', 'waiting', 'done', 'failed', 'cancelled']


class TaskDescription(Model):
    """
    A task that can be enqueued.
    """

    queue: StrictStr
    name: StrictStr
    takes_payload: StrictBool
    payload_schema: Annotated[
        dict[str, Any] | None,
        Field(description="A JSON Schema, from the YAML or the payload's annotation."),
    ]


class RetriedJob(Model):
    """
    `jobs retry` prints an array of these.
    """

    id: StrictStr
    retried: StrictBool
    state: Literal['queued', 'running', 'waiting', 'done', 'failed', 'cancelled']


class SentEvent(Model):
    """
    `jobs send` prints this.
    """

    id: StrictStr
    sent: StrictBool
    state: Literal['queued', 'running', 'waiting', 'done', 'failed', 'cancelled']
