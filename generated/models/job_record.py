# Written by `fedify-netlify generate` from schemas/job_record.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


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
    event: Annotated[
        StrictInt | MISSING,
        Field(description="The `wakeAt` of the event that holds it, unless that is the job's own."),
    ] = MISSING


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


class HistoryEntry(Model):
    """
    An entry of a job's history. Entries with the same kind, name, number and digest are of one call: a wait has one for its beginning, and one for its end.
    """

    kind: Annotated[
        Literal['step', 'sleep', 'event', 'timer'],
        Field(description="A timer is asyncio's own sleep or timeout."),
    ]
    name: StrictStr
    number: Annotated[
        StrictInt,
        Field(
            description="Counts the job's calls. In an entry without `place`, it counts those of its kind and name.",
            ge=1,
        ),
    ]
    digest: Annotated[
        StrictStr,
        Field(
            description="Of a step's function name and arguments, and after a dot, of what the function holds. For a sleep or timer, its length."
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
        Field(
            description="A step's result or exception, or an event's data. In devalue's flattened form, where an object with `__python__` names a type that JavaScript lacks."
        ),
    ] = MISSING
    place: Annotated[
        StrictStr | MISSING,
        Field(
            description='Where the code made the call: the number of the call that its branch last heard from, the branches begun since, and its count there. 0.2.0 wrote none.'
        ),
    ] = MISSING
    code: Annotated[
        StrictStr | MISSING, Field(description='A digest of the code that made the call.')
    ] = MISSING
    before: Annotated[
        StrictInt | MISSING,
        Field(
            description='It was handed to the code ahead of the entry with this index, as when a deploy adds a step.',
            ge=0,
        ),
    ] = MISSING
    outcome: Annotated[
        Literal['failed', 'cancelled', 'unkept', 'refused', 'forgotten', 'rerun'] | MISSING,
        Field(
            description="Absent for a call that ended well. `unkept` is a step whose value could not be stored, and `refused` an event of the wrong type. The last two strike out the call's earlier entries: for a retry, or at an operator's word."
        ),
    ] = MISSING
    reason: Annotated[
        StrictStr | MISSING, Field(description='Why it failed, was not kept or was refused.')
    ] = MISSING
    changes: Annotated[
        StrictStr | MISSING,
        Field(
            description="What a step changed in the job's data, in the same form: for each change its path, a digest of what it replaced, `set`, `remove` or `lost`, and the value."
        ),
    ] = MISSING
    count: Annotated[
        StrictInt | MISSING,
        Field(
            description='Counts the calls of its kind and name, in the order in which the code made them.',
            ge=1,
        ),
    ] = MISSING
    subject: Annotated[
        StrictStr | MISSING,
        Field(description="A digest of the names, numbers and keys that a step's function held."),
    ] = MISSING


class StoredEvent(Model):
    """
    What `job.send` sent.
    """

    name: StrictStr
    data: Annotated[StrictStr, Field(description="In devalue's flattened form.")]
    sent_at: Annotated[StrictInt, Field(alias='sentAt', description='Epoch milliseconds.')]


class HistoryPage(Model):
    """
    Earlier entries of a job's history.
    """

    version: Literal[1]
    steps: list[HistoryEntry]


class CallersId(Model):
    """
    The job that holds an id which its caller chose.
    """

    job: StrictStr
    taken_at: Annotated[StrictInt, Field(alias='takenAt')]


class Burst(Model):
    """
    A debounced task's latest payload, and the job that is to run it.
    """

    job: StrictStr
    data: StrictStr
    data_of: Annotated[
        StrictStr | MISSING,
        Field(alias='dataOf', description='The id of the message that `data` came with.'),
    ] = MISSING
    first_at: Annotated[StrictInt, Field(alias='firstAt')]
    last_at: Annotated[StrictInt, Field(alias='lastAt')]
    taken: Annotated[
        StrictBool | MISSING,
        Field(description='Its job has begun, so the next payload needs another.'),
    ] = MISSING
    queued_until: Annotated[
        StrictInt | MISSING,
        Field(
            alias='queuedUntil',
            description='Its job has been sent, and does not begin before this. 0 once it has been cancelled.',
        ),
    ] = MISSING
    joiners: Annotated[
        list[StrictStr] | MISSING,
        Field(
            description='The latest 16 jobs whose payloads it has taken in, so that a repeated step adds none twice.'
        ),
    ] = MISSING


Place = TypeAliasType("Place", Annotated[StrictInt, Field(ge=0)])


class PlannedChunk(Model):
    """
    Items that one job runs.
    """

    places: Annotated[list[Place], Field(description="Among the plan's items.")]
    line: Annotated[
        StrictStr | MISSING,
        Field(description='Names the limit that they share. Its chunks run one after another.'),
    ] = MISSING


class Chunk(Model):
    """
    The `chunk` member of the message of a job that runs several of a map's children.
    """

    task: StrictStr
    ids: list[StrictStr]
    payloads: Annotated[list[StrictStr], Field(description="In devalue's flattened form.")]
    after: Annotated[
        StrictStr | MISSING, Field(description='The chunk whose end it waits for.')
    ] = MISSING


DetachedItem = TypeAliasType("DetachedItem", Annotated[StrictInt, Field(ge=0)])


class ChunkReport(Model):
    """
    What became of a chunk's children, in one invocation or in all. They are known by their places in it.
    """

    results: Annotated[
        dict[str, StrictStr], Field(description='Of those that are done, as stored.')
    ]
    detached: Annotated[
        list[DetachedItem], Field(description='Those of which only their own records tell.')
    ]
    resume_at: Annotated[
        StrictInt | MISSING,
        Field(
            alias='resumeAt',
            description='When their rate may let the rest start, or 0 if that is too soon to sleep for.',
        ),
    ] = MISSING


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
    expects: Annotated[
        dict[str, dict[str, Any]] | MISSING,
        Field(
            description='For each of `waitingFor` that has a type, its JSON Schema, or only a `title` if that is over 2 KB. For at most 8.'
        ),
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
        list[HistoryEntry],
        Field(description='The entries of its history that follow those in its pages.'),
    ]
    pages: Annotated[StrictInt, Field(description='How many pages hold the earlier entries.', ge=0)]
    step_count: Annotated[StrictInt, Field(alias='stepCount', ge=0)]
    events: Annotated[list[StoredEvent], Field(description='Sent to it, and not yet waited for.')]
    received: Annotated[
        list[StrictStr],
        Field(
            description='The ids of the latest 16 events, so that a repeated write adds none twice.'
        ),
    ]
    sleeps: Annotated[StrictInt, Field(description='How often its events have slept.', ge=0)]
    event_away: Annotated[
        StrictBool,
        Field(alias='eventAway', description='The event that it was enqueued as may still come.'),
    ]
    forgiven: Annotated[
        StrictInt | MISSING,
        Field(
            description='How many of `failures` came before its latest step returned, and so no longer count.',
            ge=0,
        ),
    ] = MISSING
    unkept: Annotated[
        StrictStr | MISSING, Field(description='Why a job that is done has no result.')
    ] = MISSING
    sleepers: Annotated[
        dict[str, StrictInt] | MISSING,
        Field(
            description='When up to 8 of its sleeping events wake, by their `wakeAt`, or by 0 for its own.'
        ),
    ] = MISSING
    indexed: Annotated[
        Literal['waiting', 'failed', 'cancelled'] | MISSING,
        Field(description='The state under which the index lists it.'),
    ] = MISSING
    letter: Annotated[
        StrictStr | MISSING,
        Field(
            description='The id of the event that became its dead letter. Empty for a child that failed in its chunk, until its own event has come.'
        ),
    ] = MISSING
    watchers: Annotated[
        list[StrictStr] | MISSING,
        Field(description='The jobs that wait for it, and are to be told of its end.'),
    ] = MISSING


class ChildPlan(Model):
    """
    The result of a step with which a job begins up to 1,000 children. Their ids follow from it, and then those of their chunks.
    """

    children_at: Annotated[StrictInt, Field(alias='childrenAt')]
    seed: StrictStr
    items: Annotated[StrictStr, Field(description='A digest of each payload, with spaces between.')]
    total: Annotated[StrictInt, Field(description='The items of the whole map.')]
    chunks: Annotated[
        list[PlannedChunk], Field(description='An item that is in none gets an event of its own.')
    ]
