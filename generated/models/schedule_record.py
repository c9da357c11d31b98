# Written by `fedify-netlify generate` from schemas/schedule_record.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class ScheduleRecord(Model):
    """
    A schedule's latest run, which the next one overwrites. It takes under 300 bytes beside its cron expression, and expires after 400 days.
    """

    version: Literal[1]
    schedule: Annotated[
        StrictStr, Field(description='The cron expression and the time zone, with a space between.')
    ]
    slot: Annotated[
        StrictInt, Field(description='The time that it was due, in milliseconds since the epoch.')
    ]
    at: Annotated[StrictInt, Field(description='When the function took the slot, likewise.')]
    message_id: Annotated[
        StrictStr | MISSING,
        Field(
            alias='messageId',
            description="The id of the task's message. Until it is there, this record is a claim that lasts a minute.",
        ),
    ] = MISSING
    claim_id: Annotated[
        StrictStr | MISSING,
        Field(alias='claimId', description="Tells one firing's claim from another's."),
    ] = MISSING
