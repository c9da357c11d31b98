# Written by `fedify-netlify generate` from schemas/delivery_records.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class ServerHints(Model):
    """
    What is known of one server.
    """

    at: Annotated[StrictInt, Field(description='When this last changed, in epoch milliseconds.')]
    takes: Annotated[
        Literal['rfc9421', 'draft-cavage-http-signatures-12', 'draft-with-query'] | MISSING,
        Field(description='The signature that it took after refusing another.'),
    ] = MISSING
    shown: Annotated[
        Literal['rfc9421', 'draft-cavage-http-signatures-12'] | MISSING,
        Field(description='The newest scheme that it has signed with.'),
    ] = MISSING
    slow: Annotated[StrictBool | MISSING, Field(description='A fan-out does not wait for it.')] = (
        MISSING
    )


Failure = TypeAliasType(
    "Failure",
    Annotated[
        StrictStr, Field(pattern='^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d(:\\d\\d(\\.\\d{1,9})?)?Z$')
    ],
)


class Circuit(Model):
    """
    A failing host, as Fedify's circuit breaker stores it. The last three members are this package's.
    """

    state: Literal['closed', 'open', 'half-open']
    failures: Annotated[list[Failure], Field(description='The latest five.')]
    opened: Annotated[
        StrictStr | MISSING,
        Field(
            description='When it opened, or its last probe failed.',
            pattern='^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d(:\\d\\d(\\.\\d{1,9})?)?Z$',
        ),
    ] = MISSING
    failing_since: Annotated[
        StrictStr | MISSING,
        Field(
            alias='failingSince',
            pattern='^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d(:\\d\\d(\\.\\d{1,9})?)?Z$',
        ),
    ] = MISSING
    given_up_at: Annotated[
        StrictStr | MISSING,
        Field(
            alias='givenUpAt',
            description='What was held before this is dropped.',
            pattern='^\\d{4}-\\d\\d-\\d\\dT\\d\\d:\\d\\d(:\\d\\d(\\.\\d{1,9})?)?Z$',
        ),
    ] = MISSING
    last_error: Annotated[StrictStr | MISSING, Field(alias='lastError')] = MISSING


class AppendIntent(Model):
    """
    The sequences that a consumer is about to reserve and send. It is removed once they are sent.
    """

    version: Literal[1]
    owner: Annotated[StrictStr, Field(description='The same for a retry of the same work.')]
    first: Annotated[StrictInt, Field(ge=1)]
    count: Annotated[StrictInt, Field(ge=1)]
    at: Annotated[StrictInt, Field(description='Epoch milliseconds.')]


class FirstTry(Model):
    """
    What a fan-out adds to the outbox message of an inbox that it has tried itself.
    """

    first_try_error: Annotated[
        StrictStr | MISSING,
        Field(
            alias='firstTryError',
            description="The message's first attempt reports this, and does not post again.",
        ),
    ] = MISSING


class KnownServers(Model):
    """
    Hints about other servers: at most 5,000, each for 90 days after it last changed.
    """

    version: Literal[1]
    servers: Annotated[dict[str, ServerHints], Field(description='By origin.')]
