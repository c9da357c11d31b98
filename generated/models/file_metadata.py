# Written by `fedify-netlify generate` from schemas/file_metadata.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class FileMetadata(Model):
    """
    The metadata of a blob in the store fedify-netlify-files. Its key is `f.` and the file's name in unpadded base64url.
    """

    content_type: Annotated[StrictStr, Field(alias='contentType')]
    size: Annotated[StrictInt, Field(description='In bytes.', ge=0)]
    modified_at: Annotated[
        StrictInt, Field(alias='modifiedAt', description='In milliseconds since the epoch.')
    ]
