# Written by `fedify-netlify generate` from schemas/doctor_report.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictStr
from pydantic_core import MISSING


class DoctorCheck(Model):
    """
    One thing that `doctor` tried, or could not try.
    """

    name: Annotated[
        StrictStr,
        Field(
            description='Such as `router`, `function` or `cas-race`. Later releases may add names.'
        ),
    ]
    subject: Annotated[
        StrictStr | MISSING, Field(description='The queue or store, by its name in the YAML.')
    ] = MISSING
    status: Literal['ok', 'failed', 'not-checked']
    detail: Annotated[StrictStr, Field(description='What was seen, or why nothing was tried.')]
    remedy: Annotated[
        StrictStr | MISSING, Field(description='What to do. Every failed check has one.')
    ] = MISSING


class DoctorReport(Model):
    """
    What `doctor` found, as `doctor --json` prints it.
    """

    passed: Annotated[
        StrictBool, Field(description='No check failed. Some may not have been made.')
    ]
    checks: list[DoctorCheck]
