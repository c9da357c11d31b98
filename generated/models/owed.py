# Written by `fedify-netlify generate` from schemas/owed.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class OwedEvent(Model):
    """
    What it takes to send an event again.
    """

    event_id: Annotated[StrictStr, Field(alias='eventId')]
    envelope: Annotated[StrictStr, Field(description='As JSON text, which no store rewrites.')]
    priority: StrictInt | MISSING = MISSING


class QueueSweep(Model):
    """
    What the last sweep of one queue found. Losing it costs only requests.
    """

    looks: Annotated[
        dict[str, StrictInt],
        Field(
            description="When each note that it has read is next worth reading, by the note's name."
        ),
    ]
    clean_at: Annotated[
        StrictInt, Field(alias='cleanAt', description='When what has expired is next removed.')
    ]
    backlog: Annotated[StrictInt | MISSING, Field(description='How many events were owed.')] = (
        MISSING
    )
    growing: Annotated[
        StrictInt | MISSING, Field(description='For how many sweeps that number has grown.')
    ] = MISSING
    told_at: Annotated[
        StrictInt | MISSING,
        Field(alias='toldAt', description='When an alert last told of a lasting trouble.'),
    ] = MISSING


class Gap(Model):
    key: StrictStr
    sequence: StrictInt


class Booking(Model):
    """
    Says that a sweep is owed. It lies among the notes, named `sweep-` and its time.
    """

    version: Literal[1]
    sent: Annotated[StrictBool, Field(description='Whether the router has taken its event.')]


class Note(Model):
    """
    Events that are owed. One event's note is named by its id, and a batch's by a name of its own. It is removed when its events have ended.
    """

    version: Literal[1]
    due_at: Annotated[
        StrictInt,
        Field(
            alias='dueAt',
            description='When the events should reach their consumer, in epoch milliseconds.',
        ),
    ]
    events: Annotated[
        list[OwedEvent],
        Field(description='Empty in a receipt, which says that its event has ended.'),
    ]
    batch: Annotated[
        StrictStr | MISSING,
        Field(description='In a receipt, the batch whose note must not send the event again.'),
    ] = MISSING
    dead_task: Annotated[
        StrictStr | MISSING,
        Field(
            alias='deadTask',
            description="In the receipt of a dead letter that is yet to be reported: its task's name, or its message's type.",
        ),
    ] = MISSING
    notice: Annotated[
        OwedEvent | MISSING,
        Field(
            description='In the receipt of an event that died with no verdict: the notice that tells its job. Until that has run, the receipt stands for a job that has no record.'
        ),
    ] = MISSING
    letter: Annotated[
        OwedEvent | MISSING,
        Field(
            description="In the receipt of a job's dead letter, until a sweep has seen that Netlify holds it."
        ),
    ] = MISSING
    resent: Annotated[
        StrictBool | MISSING,
        Field(description='Whether a sweep has sent `letter` again, only to be a dead letter.'),
    ] = MISSING
    troubled_since: Annotated[
        StrictInt | MISSING,
        Field(
            alias='troubledSince',
            description='Since when its event has waited because its code cannot be loaded or a store fails, in epoch milliseconds.',
        ),
    ] = MISSING


class SweepRecord(Model):
    """
    The site's one record of its sweeps.
    """

    version: Literal[1]
    fired_at: Annotated[
        StrictInt | MISSING,
        Field(
            alias='firedAt',
            description='When the scheduled function last ran, in epoch milliseconds.',
        ),
    ] = MISSING
    queues: Annotated[dict[str, QueueSweep], Field(description='By event name, in lower case.')]


class SweepRequest(Model):
    """
    The data of an event that asks a queue's consumer to sweep. The scheduled function sends one, and so does whoever books a sweep.
    """

    sweep: Literal[True]
    missed: Annotated[
        list[StrictStr] | MISSING, Field(description='The tasks whose schedule had missed a slot.')
    ] = MISSING
    at: Annotated[
        StrictInt | MISSING,
        Field(
            description='The time that it was booked for, in epoch milliseconds. It then looks only at what is parked.'
        ),
    ] = MISSING
    after: Annotated[
        StrictStr | MISSING,
        Field(
            description='It goes on with a sweep that ran out of time after the key or line of this name.'
        ),
    ] = MISSING
    idle: Annotated[
        StrictBool | MISSING,
        Field(
            description='Nothing is expected to fall due, and it looks only in case something was changed from outside.'
        ),
    ] = MISSING
    gaps: Annotated[
        list[Gap] | MISSING,
        Field(
            description='The first few keys that wait for a sequence which no timeout will release.'
        ),
    ] = MISSING
