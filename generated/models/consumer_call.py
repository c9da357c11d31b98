# Written by `fedify-netlify generate` from schemas/consumer_call.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class ConsumerCall(Model):
    """
    What an exported function hands to the Python handler.
    """

    event_name: Annotated[StrictStr, Field(alias='eventName')]
    event_id: Annotated[StrictStr, Field(alias='eventId')]
    event_data: Annotated[
        Any | MISSING, Field(alias='eventData', description='The envelope, not yet checked.')
    ] = MISSING
    attempt: Annotated[StrictInt, Field(ge=0)]
    headers: Annotated[
        dict[str, StrictStr] | MISSING, Field(description='Without credentials or cookies.')
    ] = MISSING
    event_chain: Annotated[list[StrictStr] | MISSING, Field(alias='eventChain')] = MISSING
    deploy_context: Annotated[StrictStr | MISSING, Field(alias='deployContext')] = MISSING
    deploy_url: Annotated[
        StrictStr | MISSING,
        Field(
            alias='deployUrl',
            description="The origin at which the function was called, which in a preview is the preview's.",
        ),
    ] = MISSING
    database_url: Annotated[
        StrictStr | MISSING,
        Field(
            alias='databaseUrl',
            description='Only for a preview: the address of the branch that Netlify Database has given it.',
        ),
    ] = MISSING
    takes: Annotated[
        Literal['all', 'short', 'long'] | MISSING,
        Field(description="Which of its queue's messages the function is for. By default, all."),
    ] = MISSING
    timeout_ms: Annotated[
        float | MISSING,
        Field(
            alias='timeoutMs',
            description='How long the function will wait for the verdict.',
            gt=0.0,
        ),
    ] = MISSING


class WorkerNotice(Model):
    """
    What a worker answers when it gives no verdict.
    """

    ok: Annotated[StrictStr | MISSING, Field(description='To a check of its health.')] = MISSING
    error: Annotated[
        StrictStr | MISSING, Field(description='Why it refused the call, or failed.')
    ] = MISSING


class ConsumerVerdict(Model):
    verdict: Literal['done', 'sleep', 'retry', 'dead-letter']
    reason: StrictStr | MISSING = MISSING
    delay_ms: Annotated[
        StrictInt | MISSING,
        Field(
            alias='delayMs',
            description='How long to sleep, or to wait for the retry in place of the backoff.',
            ge=1,
        ),
    ] = MISSING
