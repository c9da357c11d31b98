# Written by `fedify-netlify generate` from schemas/blob_metadata.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool
from pydantic_core import MISSING


class BlobMetadata(Model):
    """
    The metadata of a blob that holds a store entry.
    """

    expire_in: Annotated[
        float | None | MISSING,
        Field(
            alias='expireIn',
            description='Epoch milliseconds at which the entry expires, despite the name.',
        ),
    ] = MISSING
    tombstone: Annotated[
        StrictBool | MISSING, Field(description='The entry was deleted by compare-and-set.')
    ] = MISSING
