# Written by `fedify-netlify generate` from schemas/export_report.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictStr


class ExportedFilesReport(Model):
    """
    What `export --json` prints. Paths start at the project's root.
    """

    changed: Annotated[list[StrictStr], Field(description='Written, or under --check out of date.')]
    unchanged: Annotated[list[StrictStr], Field(description='Up to date.')]
    stale: Annotated[
        list[StrictStr], Field(description='Exported earlier, no longer in the YAML, and kept.')
    ]
    removed: Annotated[list[StrictStr], Field(description='Deleted by --remove-stale.')]
    diff: Annotated[StrictStr, Field(description='The changes, as a unified diff.')]
