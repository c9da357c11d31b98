# Written by `fedify-netlify generate` from schemas/probe.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictStr
from pydantic_core import MISSING


class Probe(Model):
    """
    The data of an event that `doctor` sends to a queue, in place of an envelope.
    """

    doctor_probe: Annotated[
        StrictStr, Field(alias='doctorProbe', description='An id, which the answer repeats.')
    ]
    relayed: Annotated[
        StrictBool | MISSING,
        Field(
            description='Set by a function that will send the answer. Otherwise the handler sends it.'
        ),
    ] = MISSING


class ProbeAnswer(Model):
    """
    The data of the delayed event that answers a probe. No function listens to it.
    """

    answers: Annotated[StrictStr, Field(description="The probe's id.")]
    digest: Annotated[
        StrictStr | MISSING,
        Field(
            description="Of the settings in the function's file. Absent if the handler sent this."
        ),
    ] = MISSING
    verdict: Annotated[
        StrictStr | MISSING, Field(description="The handler's. Absent if it gave none.")
    ] = MISSING
    reason: Annotated[
        StrictStr | MISSING,
        Field(
            description="With `done`, the handler's settings as words of the form section=digest. Otherwise what went wrong."
        ),
    ] = MISSING
