# Written by `fedify-netlify generate` from schemas/workload_config.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import ConfigDict, Field, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType

Event = TypeAliasType("Event", Annotated[StrictStr, Field(min_length=1)])


class AsyncWorkloadConfig(Model):
    """
    The asyncWorkloadConfig export of a function file. Functions appear as their source text.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    name: StrictStr | MISSING = MISSING
    events: Annotated[list[Event], Field(min_length=1)]
    status: Literal['disabled'] | MISSING = MISSING
    max_retries: Annotated[
        StrictInt | MISSING, Field(alias='maxRetries', description='4 if left out.', ge=0)
    ] = MISSING
    backoff_schedule: Annotated[
        StrictStr | MISSING,
        Field(
            alias='backoffSchedule',
            description="A function from the retry's number, starting at 1, to milliseconds.",
        ),
    ] = MISSING
    event_filter: Annotated[
        StrictStr | MISSING,
        Field(
            alias='eventFilter',
            description='A function from an event to whether this workload takes it.',
        ),
    ] = MISSING
