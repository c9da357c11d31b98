# Written by `fedify-netlify generate` from schemas/validate_report.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr


class ReportedProblem(Model):
    """
    One thing that is wrong with a record or a file.
    """

    file: Annotated[StrictStr, Field(description="The file's path, or <stdin>.")]
    line: Annotated[StrictInt, Field(description='The line on which the record starts.')]
    path: Annotated[StrictStr, Field(description='The place in the record, or $ for all of it.')]
    cause: Annotated[
        StrictStr, Field(description='What is wrong. It quotes names, and never content.')
    ]


class ValidateReport(Model):
    """
    What `validate --json` prints.
    """

    problems: Annotated[
        list[ReportedProblem], Field(description='In the order in which they were found.')
    ]
    files: Annotated[StrictInt, Field(description='Files that were read.')]
    records: Annotated[StrictInt, Field(description='Records that were read.')]
    bad_records: Annotated[StrictInt, Field(description='Records with at least one problem.')]
    ok: Annotated[StrictBool, Field(description='There are records, and no problem.')]
