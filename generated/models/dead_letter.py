# Written by `fedify-netlify generate` from schemas/dead_letter.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class DeadLetterReason(Model):
    """
    Why a Python consumer gave an event up. Netlify keeps no error text.
    """

    version: Literal[1]
    event_name: Annotated[StrictStr, Field(alias='eventName')]
    reason: StrictStr
    attempt: Annotated[StrictInt, Field(ge=0)]
    died_at: Annotated[StrictInt, Field(alias='diedAt', description='Epoch milliseconds.')]
