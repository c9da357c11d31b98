# Written by `fedify-netlify generate` from schemas/fanout_progress.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictStr


class FanoutProgress(Model):
    """
    How far an unfinished fanout message got, so that its retry repeats no inbox.
    """

    version: Literal[1]
    enqueued: Annotated[
        StrictStr,
        Field(
            description='A digit for each inbox URL, in code point order: 1 if it is delivered to, or its outbox message is enqueued.',
            pattern='^[01]*$',
        ),
    ]
