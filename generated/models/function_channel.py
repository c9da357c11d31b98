# Written by `fedify-netlify generate` from schemas/function_channel.schema.json. Do not edit.
from __future__ import annotations

from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class FunctionRequest(Model):
    """
    A line from a function's Node process to its Python child.
    """

    id: StrictInt
    deadline: Annotated[float, Field(description="In seconds, on the system's monotonic clock.")]
    queue: StrictStr
    call: Annotated[StrictStr, Field(description='A ConsumerCall, as JSON text.')]
    environ: Annotated[
        dict[str, StrictStr] | MISSING,
        Field(
            description="All of the function's variables, if any has changed since the last request."
        ),
    ] = MISSING


class FunctionReply(Model):
    """
    A line from the child. Each request gets `began`, and then one of the other kinds.
    """

    id: StrictInt
    kind: Literal['began', 'verdict', 'failed']
    verdict: Annotated[dict[str, Any] | MISSING, Field(description='A ConsumerVerdict.')] = MISSING
    overran: Annotated[
        StrictBool | MISSING,
        Field(description='The handler may still be running, so the child must be replaced.'),
    ] = MISSING
    reason: Annotated[StrictStr | MISSING, Field(description='Why there is no verdict.')] = MISSING
