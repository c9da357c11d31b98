# Written by `fedify-netlify generate` from schemas/message.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class SenderKey(Model):
    key_id: Annotated[StrictStr, Field(alias='keyId')]
    private_key: Annotated[
        dict[str, Any],
        Field(alias='privateKey', description='A private JWK, in the clear. Never log it.'),
    ]


class FanoutInbox(Model):
    actor_ids: Annotated[list[StrictStr], Field(alias='actorIds')]
    shared_inbox: Annotated[StrictBool, Field(alias='sharedInbox')]
    portable_inbox: Annotated[StrictStr | MISSING, Field(alias='portableInbox')] = MISSING
    gateway_inboxes: Annotated[
        list[StrictStr] | MISSING,
        Field(alias='gatewayInboxes', description='Tried in order until one accepts.'),
    ] = MISSING


class FanoutMessage(Model):
    """
    One activity for many inboxes.
    """

    type: Literal['fanout']
    id: Annotated[
        StrictStr, Field(description='A UUID. Copies that Fedify enqueues again keep it.')
    ]
    base_url: Annotated[
        StrictStr, Field(alias='baseUrl', description="The application's origin.", min_length=1)
    ]
    keys: list[SenderKey]
    activity: Annotated[Any, Field(description='The activity, as JSON-LD.')]
    activity_id: Annotated[StrictStr | MISSING, Field(alias='activityId')] = MISSING
    activity_type: Annotated[
        StrictStr, Field(alias='activityType', description='The full type IRI.')
    ]
    inboxes: Annotated[dict[str, FanoutInbox], Field(description='Recipients by inbox URL.')]
    collection_sync: Annotated[
        StrictStr | MISSING,
        Field(alias='collectionSync', description="The followers collection's URL."),
    ] = MISSING
    ordering_key: Annotated[StrictStr | MISSING, Field(alias='orderingKey')] = MISSING
    normalize_existing_proofs: Annotated[
        StrictBool | MISSING, Field(alias='normalizeExistingProofs')
    ] = MISSING
    trace_context: Annotated[
        dict[str, StrictStr],
        Field(alias='traceContext', description='OpenTelemetry propagation headers.'),
    ]


GatewayNotBeforeAdditionalProperty = TypeAliasType(
    "GatewayNotBeforeAdditionalProperty",
    Annotated[
        StrictStr,
        Field(
            pattern='^[+-]?\\d{4,6}-\\d\\d-\\d\\d[Tt ]\\d\\d:\\d\\d(:\\d\\d([.,]\\d{1,9})?)?([Zz]|[+-]\\d\\d(:?\\d\\d)?)$'
        ),
    ],
)


class OutboxMessage(Model):
    """
    One activity for one inbox.
    """

    type: Literal['outbox']
    id: Annotated[
        StrictStr, Field(description='A UUID. Copies that Fedify enqueues again keep it.')
    ]
    base_url: Annotated[
        StrictStr, Field(alias='baseUrl', description="The application's origin.", min_length=1)
    ]
    keys: list[SenderKey]
    activity: Annotated[Any, Field(description='The activity, as JSON-LD.')]
    activity_id: Annotated[StrictStr | MISSING, Field(alias='activityId')] = MISSING
    activity_type: Annotated[
        StrictStr, Field(alias='activityType', description='The full type IRI.')
    ]
    inbox: StrictStr
    shared_inbox: Annotated[StrictBool, Field(alias='sharedInbox')]
    actor_ids: Annotated[list[StrictStr] | MISSING, Field(alias='actorIds')] = MISSING
    started: Annotated[
        StrictStr,
        Field(
            description='When the first attempt was enqueued.',
            pattern='^[+-]?\\d{4,6}-\\d\\d-\\d\\d[Tt ]\\d\\d:\\d\\d(:\\d\\d([.,]\\d{1,9})?)?([Zz]|[+-]\\d\\d(:?\\d\\d)?)$',
        ),
    ]
    attempt: Annotated[
        StrictInt, Field(description='How often Fedify itself has enqueued it again.', ge=0)
    ]
    headers: dict[str, StrictStr]
    ordering_key: Annotated[StrictStr | MISSING, Field(alias='orderingKey')] = MISSING
    circuit_held: Annotated[Literal[True] | MISSING, Field(alias='circuitHeld')] = MISSING
    circuit_held_since: Annotated[
        StrictStr | MISSING,
        Field(
            alias='circuitHeldSince',
            pattern='^[+-]?\\d{4,6}-\\d\\d-\\d\\d[Tt ]\\d\\d:\\d\\d(:\\d\\d([.,]\\d{1,9})?)?([Zz]|[+-]\\d\\d(:?\\d\\d)?)$',
        ),
    ] = MISSING
    portable_inbox: Annotated[StrictStr | MISSING, Field(alias='portableInbox')] = MISSING
    gateway_inboxes: Annotated[
        list[StrictStr] | MISSING,
        Field(alias='gatewayInboxes', description='Tried in order until one accepts.'),
    ] = MISSING
    gateway_not_before: Annotated[
        dict[str, GatewayNotBeforeAdditionalProperty] | MISSING, Field(alias='gatewayNotBefore')
    ] = MISSING
    trace_context: Annotated[
        dict[str, StrictStr],
        Field(alias='traceContext', description='OpenTelemetry propagation headers.'),
    ]


class InboxMessage(Model):
    """
    A received activity whose request was already authenticated.
    """

    type: Literal['inbox']
    id: Annotated[
        StrictStr, Field(description='A UUID. Copies that Fedify enqueues again keep it.')
    ]
    base_url: Annotated[
        StrictStr, Field(alias='baseUrl', description="The application's origin.", min_length=1)
    ]
    activity: Annotated[Any, Field(description='The activity as received.')]
    normalized_activity: Annotated[
        Any | MISSING,
        Field(alias='normalizedActivity', description='The activity after JSON-LD compaction.'),
    ] = MISSING
    ld_signature_verified: Annotated[StrictBool | MISSING, Field(alias='ldSignatureVerified')] = (
        MISSING
    )
    identifier: Annotated[
        StrictStr | None, Field(description='The recipient, or null for the shared inbox.')
    ]
    started: Annotated[
        StrictStr,
        Field(
            description='When the first attempt was enqueued.',
            pattern='^[+-]?\\d{4,6}-\\d\\d-\\d\\d[Tt ]\\d\\d:\\d\\d(:\\d\\d([.,]\\d{1,9})?)?([Zz]|[+-]\\d\\d(:?\\d\\d)?)$',
        ),
    ]
    attempt: Annotated[
        StrictInt, Field(description='How often Fedify itself has enqueued it again.', ge=0)
    ]
    trace_context: Annotated[
        dict[str, StrictStr],
        Field(alias='traceContext', description='OpenTelemetry propagation headers.'),
    ]


class TaskMessage(Model):
    """
    A call of a named task.
    """

    type: Literal['task']
    id: Annotated[
        StrictStr, Field(description='A UUID. Copies that Fedify enqueues again keep it.')
    ]
    base_url: Annotated[
        StrictStr, Field(alias='baseUrl', description="The application's origin.", min_length=1)
    ]
    task_name: Annotated[StrictStr, Field(alias='taskName')]
    data: Annotated[StrictStr, Field(description="The payload, in devalue's flattened form.")]
    started: Annotated[
        StrictStr,
        Field(
            description='When the first attempt was enqueued.',
            pattern='^[+-]?\\d{4,6}-\\d\\d-\\d\\d[Tt ]\\d\\d:\\d\\d(:\\d\\d([.,]\\d{1,9})?)?([Zz]|[+-]\\d\\d(:?\\d\\d)?)$',
        ),
    ]
    attempt: Annotated[
        StrictInt, Field(description='How often Fedify itself has enqueued it again.', ge=0)
    ]
    ordering_key: Annotated[StrictStr | MISSING, Field(alias='orderingKey')] = MISSING
    trace_context: Annotated[
        dict[str, StrictStr],
        Field(alias='traceContext', description='OpenTelemetry propagation headers.'),
    ]


Message = TypeAliasType(
    "Message",
    Annotated[
        FanoutMessage | OutboxMessage | InboxMessage | TaskMessage,
        Field(
            description='A queue message of Fedify 2.4. Unknown members are kept.',
            discriminator='type',
            title='Message',
        ),
    ],
)
