# Written by `fedify-netlify generate` from schemas/ordering_state.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt
from typing_extensions import TypeAliasType

CancelledSequence = TypeAliasType(
    "CancelledSequence", Annotated[StrictInt, Field(ge=1, le=9007199254740991)]
)


class OrderingState(Model):
    """
    The state of one ordering key, shared with @fedify/netlify. Its writers drop any other member.
    """

    next_sequence: Annotated[
        StrictInt,
        Field(
            alias='nextSequence',
            description='The next sequence to reserve.',
            ge=1,
            le=9007199254740991,
        ),
    ]
    completed_sequence: Annotated[
        StrictInt,
        Field(
            alias='completedSequence',
            description='Every sequence up to this one is finished or released.',
            ge=0,
            le=9007199254740991,
        ),
    ]
    cancelled_sequences: Annotated[
        list[CancelledSequence],
        Field(
            alias='cancelledSequences',
            description='Released sequences beyond the next one to run, ascending.',
        ),
    ]
