# Written by `fedify-netlify generate` from schemas/dev_reload.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class ReloadState(Model):
    """
    What one run of `dev` passes to the next, in FEDIFY_NETLIFY_RELOAD.
    """

    socket: Annotated[
        StrictInt, Field(description="The listener's descriptor. Requests queue there in between.")
    ]
    skipped: Annotated[float, Field(description='The seconds by which the clock is ahead.')]
    suspects: Annotated[
        list[StrictStr],
        Field(description='The files that have changed since the code last worked.'),
    ]
    slots_since: Annotated[
        float | None, Field(description='Later slots of schedules have not run.')
    ]
    skipping_until: Annotated[
        StrictInt | None, Field(description='Where a skip that is under way ends, in milliseconds.')
    ]
