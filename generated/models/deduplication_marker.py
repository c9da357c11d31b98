# Written by `fedify-netlify generate` from schemas/deduplication_marker.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class KeyHolder(Model):
    """
    The enqueue that has the key for one task.
    """

    id: Annotated[StrictStr, Field(description='That of its message, and so of its job.')]
    until: Annotated[StrictInt, Field(description='Epoch milliseconds.')]


class DeduplicationMarker(Model):
    """
    Who has taken a deduplication key. Fedify, 0.1.0 and 0.2.0 write a string in its place, which holds the key for every task.
    """

    tasks: Annotated[dict[str, KeyHolder], Field(description="By the task's name.")]
