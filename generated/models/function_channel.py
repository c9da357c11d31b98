# Written by `fedify-netlify generate` from schemas/function_channel.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType

Header = TypeAliasType("Header", Annotated[list[StrictStr], Field(max_length=2, min_length=2)])


class FunctionReply(Model):
    """
    A line from the child. Each request gets `began`, and at last `verdict`, `ended` or `failed`. Between them come the parts of an app's response.
    """

    id: StrictInt
    kind: Literal['began', 'part', 'verdict', 'ended', 'failed']
    verdict: Annotated[dict[str, Any] | MISSING, Field(description='A ConsumerVerdict.')] = MISSING
    overran: Annotated[
        StrictBool | MISSING,
        Field(description='The handler may still be running, so the child must be replaced.'),
    ] = MISSING
    reason: Annotated[StrictStr | MISSING, Field(description='Why there is no verdict.')] = MISSING
    status: Annotated[StrictInt | MISSING, Field(description='Of the first part.')] = MISSING
    headers: Annotated[
        list[Header] | MISSING, Field(description='Pairs of a name, in lower case, and a value.')
    ] = MISSING
    body: Annotated[StrictStr | MISSING, Field(description='In base64.')] = MISSING
    more: Annotated[StrictBool | MISSING, Field(description='Another part follows.')] = MISSING
    broken: Annotated[
        StrictBool | MISSING, Field(description='The response ends here, unfinished.')
    ] = MISSING


class HttpCall(Model):
    """
    A visitor's request.
    """

    name: Annotated[StrictStr, Field(description="The app's, for the log.")]
    method: StrictStr
    url: StrictStr
    headers: Annotated[
        list[Header], Field(description='Pairs of a name, in lower case, and a value.')
    ]
    body: Annotated[StrictStr, Field(description='In base64.')]
    client: Annotated[StrictStr, Field(description="The visitor's address, or empty.")]
    deploy_context: Annotated[StrictStr | MISSING, Field(alias='deployContext')] = MISSING


class FunctionRequest(Model):
    """
    A line from a function's Node process to its Python child. It has `queue` and `call`, or `app` and `http`, or only `abandon`.
    """

    id: StrictInt
    deadline: Annotated[
        float | MISSING, Field(description="In seconds, on the system's monotonic clock.")
    ] = MISSING
    queue: StrictStr | MISSING = MISSING
    call: Annotated[StrictStr | MISSING, Field(description='A ConsumerCall, as JSON text.')] = (
        MISSING
    )
    environ: Annotated[
        dict[str, StrictStr] | MISSING,
        Field(
            description="All of the function's variables, if any has changed since the last request."
        ),
    ] = MISSING
    app: Annotated[StrictStr | MISSING, Field(description='module:name.')] = MISSING
    http: HttpCall | MISSING = MISSING
    abandon: Annotated[
        StrictBool | MISSING,
        Field(
            description='Nobody takes the rest of the response to the earlier request with this id.'
        ),
    ] = MISSING
