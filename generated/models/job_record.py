# Written by `fedify-netlify generate` from schemas/job_record.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class JobTurn(Model):
    """
    The place in an ordering key that the job still holds.
    """

    key: StrictStr
    sequence: Annotated[StrictInt, Field(ge=1)]


class JobLease(Model):
    """
    The right to run the job.
    """

    token: StrictStr
    expires_at: Annotated[StrictInt, Field(alias='expiresAt', description='Epoch milliseconds.')]
    last: Annotated[
        StrictBool, Field(description='If this run is killed, Netlify sends the job no more.')
    ]


class StoredProgress(Model):
    """
    What `ctx.progress` last said.
    """

    done: float
    total: float | MISSING = MISSING
    message: StrictStr | MISSING = MISSING


class StoredRun(Model):
    """
    One stretch of running, within one invocation.
    """

    attempt: Annotated[StrictInt, Field(ge=0)]
    started_at: Annotated[StrictInt, Field(alias='startedAt', description='Epoch milliseconds.')]
    ended_at: Annotated[
        StrictInt | MISSING, Field(alias='endedAt', description='Epoch milliseconds.')
    ] = MISSING
    outcome: Literal['done', 'failed', 'suspended', 'cancelled'] | MISSING = MISSING
    error: StrictStr | MISSING = MISSING
    error_type: Annotated[
        StrictStr | MISSING,
        Field(alias='errorType', description="The exception's class, with its module."),
    ] = MISSING
    traceback: Annotated[
        StrictStr | MISSING, Field(description='Kept for the latest 3 failures.')
    ] = MISSING


class StoredStep(Model):
    """
    A step that has returned, or a wait that has begun.
    """

    kind: Literal['step', 'sleep', 'event']
    name: StrictStr
    number: Annotated[StrictInt, Field(description='1 for the first of its kind and name.', ge=1)]
    digest: Annotated[
        StrictStr,
        Field(
            description="Of a step's function name and arguments. After a dot, of what a function without arguments holds."
        ),
    ]
    started_at: Annotated[StrictInt, Field(alias='startedAt', description='Epoch milliseconds.')]
    ended_at: Annotated[
        StrictInt | MISSING, Field(alias='endedAt', description='Epoch milliseconds.')
    ] = MISSING
    until: Annotated[StrictInt | MISSING, Field(description='When a wait ends at the latest.')] = (
        MISSING
    )
    value: Annotated[
        StrictStr | MISSING,
        Field(description="A step's result, or an event's data. In devalue's flattened form."),
    ] = MISSING


class StoredEvent(Model):
    """
    What `job.send` sent.
    """

    name: StrictStr
    data: Annotated[StrictStr, Field(description="In devalue's flattened form.")]
    sent_at: Annotated[StrictInt, Field(alias='sentAt', description='Epoch milliseconds.')]


class JournalPage(Model):
    """
    Earlier steps of a job. A later entry for the same step replaces an earlier one.
    """

    version: Literal[1]
    steps: list[StoredStep]


class JobRecord(Model):
    """
    All that is known of one job. It has no expiry until the job ends.
    """

    version: Literal[1]
    id: StrictStr
    message: Annotated[dict[str, Any], Field(description="Fedify's task message.")]
    state: Literal['queued', 'running', 'waiting', 'done', 'failed', 'cancelled']
    enqueued_at: Annotated[StrictInt, Field(alias='enqueuedAt', description='Epoch milliseconds.')]
    started_at: Annotated[
        StrictInt | MISSING, Field(alias='startedAt', description='Epoch milliseconds.')
    ] = MISSING
    finished_at: Annotated[
        StrictInt | MISSING, Field(alias='finishedAt', description='Epoch milliseconds.')
    ] = MISSING
    kept_until: Annotated[
        StrictInt | MISSING,
        Field(
            alias='keptUntil',
            description='After this, only consumers see the record: a sleeping event or a dead letter may still need it.',
        ),
    ] = MISSING
    due_at: Annotated[
        StrictInt | MISSING,
        Field(alias='dueAt', description='When a queued or waiting job runs at the latest.'),
    ] = MISSING
    waiting_for: Annotated[
        list[StrictStr] | MISSING,
        Field(alias='waitingFor', description='The names of the events that would end its wait.'),
    ] = MISSING
    turn: JobTurn | MISSING = MISSING
    lease: JobLease | MISSING = MISSING
    cancelling: Annotated[
        StrictBool | MISSING,
        Field(description='It was cancelled while it ran, and has not yet stopped.'),
    ] = MISSING
    failures: Annotated[StrictInt, Field(description='The attempts that it has used up.', ge=0)]
    failed_in: Annotated[
        StrictInt | MISSING,
        Field(
            alias='failedIn',
            description='The `wakeAt` of the wake-up that is its dead letter, or 0 for its own event.',
        ),
    ] = MISSING
    result: Annotated[StrictStr | MISSING, Field(description="In devalue's flattened form.")] = (
        MISSING
    )
    progress: StoredProgress | MISSING = MISSING
    runs: Annotated[list[StoredRun], Field(description='The latest 20.')]
    steps: Annotated[
        list[StoredStep], Field(description='The steps that follow those in its pages.')
    ]
    pages: Annotated[StrictInt, Field(description='How many pages hold its earlier steps.', ge=0)]
    step_count: Annotated[StrictInt, Field(alias='stepCount', ge=0)]
    events: Annotated[list[StoredEvent], Field(description='Sent to it, and not yet waited for.')]
    received: Annotated[
        list[StrictStr],
        Field(
            description='The ids of the latest 16 events, so that a repeated write adds none twice.'
        ),
    ]
    alarms: Annotated[
        list[StrictInt], Field(description='When its next 8 delayed wake-ups are due.')
    ]
    sleeps: Annotated[StrictInt, Field(description='How often its own event has slept.', ge=0)]
    event_away: Annotated[
        StrictBool,
        Field(alias='eventAway', description='Its own event has yet to see that it has ended.'),
    ]
    own_alarm: Annotated[
        StrictInt | MISSING, Field(alias='ownAlarm', description='When its own event wakes.')
    ] = MISSING
