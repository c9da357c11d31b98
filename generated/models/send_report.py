# Written by `fedify-netlify generate` from schemas/send_report.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class RecordPlace(Model):
    """
    Where a record is in the file.
    """

    record: Annotated[StrictInt, Field(description="The record's number in the file, from 1.")]
    line: Annotated[StrictInt, Field(description='The line on which the record starts.')]


class RecordProblem(Model):
    """
    What is wrong with a record.
    """

    record: Annotated[StrictInt, Field(description="The record's number in the file, from 1.")]
    line: Annotated[StrictInt, Field(description='The line on which the record starts.')]
    error: Annotated[StrictStr, Field(description='Each place in the record, and its cause.')]


class SentFile(Model):
    """
    The file passed its check, and sending began.
    """

    sent: Annotated[StrictInt, Field(description='Messages that the queue accepted.')]
    unknown: Annotated[
        list[RecordPlace], Field(description='Messages that went unanswered, and may still run.')
    ]
    unsent: Annotated[list[RecordPlace], Field(description='Messages that were surely not sent.')]
    errors: Annotated[list[StrictStr], Field(description='Why sending stopped.')]


class RefusedFile(Model):
    """
    Nothing was sent: the file holds a bad record, or no message.
    """

    sent: Literal[0]
    mistakes: Annotated[list[RecordProblem], Field(description='The bad records, 10,000 at most.')]
