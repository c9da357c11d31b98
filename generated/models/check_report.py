# Written by `fedify-netlify generate` from schemas/check_report.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr


class Remark(Model):
    """
    A place in the YAML, counted from 1, and what is the matter there.
    """

    file: StrictStr
    line: StrictInt
    column: StrictInt
    message: StrictStr


class RetryTimes(Model):
    """
    The earliest and the latest count from the first failure, without the handler's own time.
    """

    retry: Annotated[StrictInt, Field(description='Counts from 1.')]
    wait_seconds: float
    earliest_seconds: float
    latest_seconds: float


class NextRuns(Model):
    """
    A scheduled task, and when it runs next.
    """

    queue: StrictStr
    task: StrictStr
    cron: StrictStr
    timezone: StrictStr
    next_runs: Annotated[
        list[StrictStr], Field(description="In ISO 8601, with the time zone's offset.")
    ]


class CheckReport(Model):
    """
    What `check --json` prints.
    """

    file: StrictStr
    ok: Annotated[StrictBool, Field(description='There are no problems. Warnings do not count.')]
    problems: Annotated[list[Remark], Field(description='What is refused, or fails once deployed.')]
    warnings: Annotated[
        list[Remark], Field(description='What works, though probably not as meant.')
    ]
    timelines: Annotated[
        dict[str, list[RetryTimes]],
        Field(description='The retries of a failing message, by queue.'),
    ]
    schedules: Annotated[list[NextRuns], Field(description='The scheduled tasks.')]
