# Written by `fedify-netlify generate` from schemas/cloudflare_formats.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class Postponement(Model):
    """
    What the copy of a postponed message keeps of the original. Fedify ignores it.
    """

    version: Literal[1]
    id: StrictStr
    attempt: Annotated[
        StrictInt, Field(description='Attempts used before the copy was made.', ge=0)
    ]
    death_reason: Annotated[
        StrictStr | MISSING,
        Field(
            alias='deathReason',
            description='Set if the message is dead, and waits only for the dead-letter store.',
        ),
    ] = MISSING


class D1Entry(Model):
    """
    A row of the entry table, as the store selects it.
    """

    key: Annotated[StrictStr, Field(description="The key's parts, as JSON.")]
    value: Annotated[
        StrictStr | None, Field(description='JSON. Null if a snapshot is over its budget.')
    ]
    expires: Annotated[float | None, Field(description='Epoch milliseconds.')]
    found: Annotated[
        StrictInt | MISSING, Field(description='In a listing, the rows that the query saw.')
    ] = MISSING


class D1Tally(Model):
    """
    Some expired rows, and the size of their values.
    """

    rows: StrictInt
    size: StrictInt


class WorkersKvMetadata(Model):
    """
    The metadata of a Workers KV entry.
    """

    expires: Annotated[float | None | MISSING, Field(description='Epoch milliseconds.')] = MISSING


class CloudflareDeadLetter(Model):
    """
    A message that the pull consumer gave up.
    """

    version: Literal[1]
    id: StrictStr
    reason: StrictStr
    attempt: Annotated[StrictInt, Field(ge=0)]
    died_at: Annotated[StrictInt, Field(alias='diedAt', description='Epoch milliseconds.')]
    body: Annotated[
        Any | MISSING, Field(description='The body, if it is JSON that the store can hold.')
    ] = MISSING
    raw_body: Annotated[
        StrictStr | MISSING,
        Field(alias='rawBody', description='Otherwise, the body as it was pulled.'),
    ] = MISSING


class WrappedMessage(Model):
    """
    The body of a message on Cloudflare Queues, as @fedify/cfworkers wraps it.
    """

    field__fedify_ordering_key__: Annotated[
        StrictStr | None | MISSING, Field(alias='__fedify_ordering_key__')
    ] = MISSING
    field__fedify_payload__: Annotated[
        Any, Field(alias='__fedify_payload__', description='The message.')
    ]
    field__fedify_netlify__: Annotated[
        Postponement | MISSING, Field(alias='__fedify_netlify__')
    ] = MISSING
