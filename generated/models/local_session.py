# Written by `fedify-netlify generate` from schemas/local_session.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictStr


class LocalSession(Model):
    """
    How to reach a running `fedify-netlify dev`. It is kept in .fedify-netlify/dev.json while that runs.
    """

    version: Literal[1]
    environ: Annotated[
        dict[str, StrictStr], Field(description='The variables that point a process at it.')
    ]
