# Written by `fedify-netlify generate` from schemas/envelope.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class OpaqueMessage(Model):
    """
    A Fedify message. Members other than type are passed on untouched.
    """

    type: Literal['fanout', 'inbox', 'outbox', 'task']


class Envelope(Model):
    """
    The data of a queue event, as a consumer checks it. message.schema.json describes the message in full.
    """

    message: OpaqueMessage
    ordering_key: Annotated[
        StrictStr | MISSING,
        Field(
            alias='orderingKey',
            description='Messages of one key run one at a time, in sequence order.',
            min_length=1,
        ),
    ] = MISSING
    ordering_sequence: Annotated[
        StrictInt | MISSING,
        Field(
            alias='orderingSequence',
            description="The message's place in its key.",
            ge=1,
            le=9007199254740991,
        ),
    ] = MISSING
    batch: Annotated[
        StrictStr | MISSING,
        Field(
            description='The note that this event shares with others, which the sweep goes by. Only a Python consumer gets it.'
        ),
    ] = MISSING
    noted: Annotated[
        StrictBool | MISSING,
        Field(
            description='Its event has a note of its own, which its consumer settles whatever the YAML then says.'
        ),
    ] = MISSING
    died: Annotated[
        StrictInt | MISSING,
        Field(
            description="Makes it a notice that Netlify gave the message's event up with no verdict, and counts such notices."
        ),
    ] = MISSING
    remade: Annotated[
        StrictInt | MISSING,
        Field(
            description='How often it has been sent in place of a dead letter that Netlify lost.'
        ),
    ] = MISSING
