# Written by `fedify-netlify generate` from schemas/ordering_record.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr, StringConstraints
from pydantic_core import MISSING
from typing_extensions import TypeAliasType

RanItemItem = TypeAliasType("RanItemItem", Annotated[StrictInt, Field(ge=1, le=9007199254740991)])


RanItem = TypeAliasType("RanItem", Annotated[list[RanItemItem], Field(max_length=2, min_length=2)])


class Death(Model):
    sequence: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    reason: StrictStr
    attempts: Annotated[
        StrictInt | MISSING, Field(description='Attempts used, under whichever events.', ge=1)
    ] = MISSING


class Claim(Model):
    """
    The right to run the head.
    """

    token: StrictStr
    event_id: Annotated[
        StrictStr,
        Field(
            alias='eventId',
            description="The event whose invocation holds it, which need not be the head's own.",
        ),
    ]
    expires_at: Annotated[StrictInt, Field(alias='expiresAt')]
    attempt: Annotated[StrictInt, Field(ge=0)]
    last: Annotated[StrictBool, Field(description='If this run is cut short, the message is dead.')]


class Head(Model):
    """
    The message whose turn it is, once it has been started.
    """

    sequence: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    failures: Annotated[StrictInt, Field(description='Attempts used.', ge=0)]
    claim: Claim | MISSING = MISSING
    error: Annotated[StrictStr | MISSING, Field(description='Why the last attempt failed.')] = (
        MISSING
    )
    retry_at: Annotated[
        StrictInt | MISSING, Field(alias='retryAt', description='When its backoff ends.')
    ] = MISSING
    expected_by: Annotated[
        StrictInt | MISSING,
        Field(
            alias='expectedBy',
            description='An event carries the message, and should be back by then.',
        ),
    ] = MISSING
    digest: Annotated[
        StrictStr | MISSING,
        Field(description='Of the message, to tell a duplicate from a reused sequence.'),
    ] = MISSING
    parked: Annotated[
        StrictBool | MISSING,
        Field(description="No event carries it. Its job or its task's limit will send one."),
    ] = MISSING


class Watchdog(Model):
    """
    Written by 0.1.0 and 0.2.0: the event that slept on for the key, after its own message was parked.
    """

    event_id: Annotated[StrictStr, Field(alias='eventId')]


class ParkedMessage(Model):
    """
    A message that arrived before its turn.
    """

    version: Literal[1]
    event_id: Annotated[StrictStr, Field(alias='eventId')]
    event_name: Annotated[StrictStr, Field(alias='eventName')]
    event_data: Annotated[
        Any,
        Field(
            alias='eventData',
            description='The envelope. It is stored as JSON text, which every store can hold unchanged.',
        ),
    ]
    event_chain: Annotated[list[StrictStr], Field(alias='eventChain')]
    parked_at: Annotated[StrictInt, Field(alias='parkedAt')]
    context: Annotated[
        StrictStr | MISSING,
        Field(description='The deploy context that parked it, unless that is production.'),
    ] = MISSING


class HandOver(Model):
    sequence: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    token: StrictStr
    sent_at: Annotated[StrictInt, Field(alias='sentAt')]


class DueNote(Model):
    """
    When a run of sequences is due, inclusive. Written only with a gap timeout, for messages that are delayed or whose send is in doubt.
    """

    version: Literal[1]
    first: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    last: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    due_at: Annotated[StrictInt, Field(alias='dueAt')]


class GapRecord(Model):
    """
    A run of sequences, inclusive, that the gap timeout released.
    """

    version: Literal[1]
    event_name: Annotated[StrictStr, Field(alias='eventName')]
    ordering_key: Annotated[StrictStr, Field(alias='orderingKey')]
    first: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    last: Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
    due_at: Annotated[StrictInt, Field(alias='dueAt')]
    released_at: Annotated[StrictInt, Field(alias='releasedAt')]


class OrderingRecord(Model):
    """
    What Python consumers keep of one ordering key, beside the shared state. Times are epoch milliseconds.
    """

    version: Literal[1]
    event_name: Annotated[StrictStr, Field(alias='eventName')]
    ordering_key: Annotated[StrictStr, Field(alias='orderingKey')]
    ran: Annotated[
        list[RanItem],
        Field(
            description='The latest ranges of sequences that ran to success, inclusive and ascending.'
        ),
    ]
    deaths: Annotated[list[Death], Field(description='The latest sequences that failed for good.')]
    fingerprints: Annotated[
        dict[Annotated[str, StringConstraints(pattern=r'^[1-9][0-9]*$', strict=True)], StrictStr]
        | MISSING,
        Field(
            description='The digests of the latest messages that ran, by sequence, to tell a duplicate from a reused sequence. A digest is the first 12 hex digits of the SHA-256 of JSON.stringify(message).'
        ),
    ] = MISSING
    head: Head | MISSING = MISSING
    watchdog: Watchdog | MISSING = MISSING
    hand_overs: Annotated[
        list[HandOver] | MISSING,
        Field(
            alias='handOvers',
            description='The latest parked messages that were sent as new events, so that none is sent twice at once.',
        ),
    ] = MISSING
    stragglers: Annotated[
        list[StrictStr] | MISSING,
        Field(
            description='The latest events that may return long after their message has run, such as those whose claim expired.'
        ),
    ] = MISSING
    outran: Annotated[
        StrictInt | MISSING,
        Field(
            description='While this is the last sequence that finished, the shared state may be two behind it instead of one.',
            ge=1,
            le=9007199254740991,
        ),
    ] = MISSING
