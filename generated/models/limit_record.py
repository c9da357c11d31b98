# Written by `fedify-netlify generate` from schemas/limit_record.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class Starts(Model):
    """
    Runs that stop counting at the same time.
    """

    until: StrictInt
    count: Annotated[StrictInt, Field(ge=1)]


class Holder(Model):
    """
    A run. It counts as killed once its time has passed.
    """

    token: StrictStr
    until: StrictInt


class WakeUp(Model):
    """
    A waiter on its way. It is called again once its time has passed.
    """

    place: StrictStr
    token: Annotated[StrictStr, Field(description='Of whoever sends its event.')]
    until: StrictInt


class Waiter(Model):
    """
    A throttled message, whose event has ended.
    """

    version: Literal[1]
    envelope: Annotated[
        StrictStr, Field(description='As JSON text, which every store can hold unchanged.')
    ]
    event_chain: Annotated[list[StrictStr], Field(alias='eventChain')]
    attempts: Annotated[StrictInt, Field(description='How many it has used.', ge=0)]
    context: Annotated[
        StrictStr | MISSING,
        Field(description='The deploy context that parked it, unless that is production.'),
    ] = MISSING
    key: Annotated[
        StrictStr | MISSING,
        Field(description="A digest of the value of the limit's key, if it has one."),
    ] = MISSING


class Ticket(Model):
    """
    The member `throttled` of an envelope that a line sends. 0.2.0 also sent some with no place, which only looked at the line.
    """

    task: StrictStr
    store: Annotated[
        StrictStr, Field(description='Where the line is, which a deploy may since have changed.')
    ]
    place: StrictStr | MISSING = MISSING
    attempts: Annotated[
        StrictInt | MISSING,
        Field(description='How many the message had used before this event.', ge=0),
    ] = MISSING
    key: Annotated[
        StrictStr | MISSING,
        Field(description="A digest of the value of the limit's key, if it has one."),
    ] = MISSING


class LimitRecord(Model):
    """
    Who uses a task's rate and concurrency, and who is next. Times are epoch milliseconds.
    """

    version: Literal[1]
    starts: Annotated[
        list[Starts],
        Field(description='The starts that still count against the rate, earliest first.'),
    ]
    holders: Annotated[
        list[Holder], Field(description='The runs that count against the concurrency.')
    ]
    calls: Annotated[list[WakeUp], Field(description='The waiters that have been given an event.')]
    upcoming: Annotated[
        list[StrictStr], Field(description='The next places of the line, to spare listing it.')
    ]
    has_waiters: Annotated[
        StrictBool | MISSING,
        Field(
            alias='hasWaiters',
            description='Runs may be parked, so the line is worth listing. The sweep clears it.',
        ),
    ] = MISSING
