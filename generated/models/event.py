# Written by `fedify-netlify generate` from schemas/event.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class RouterEvent(Model):
    """
    One event in a request to the Async Workloads router.
    """

    event_id: Annotated[
        StrictStr,
        Field(
            alias='eventId',
            description='A version 4 UUID: Netlify strands a delayed event with any other id.',
            pattern='^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$',
        ),
    ]
    event_name: Annotated[
        StrictStr,
        Field(
            alias='eventName',
            description='Latin-1 only. Matched without regard to case.',
            min_length=1,
        ),
    ]
    data: Annotated[
        Any | MISSING, Field(description='Under 500,000 bytes; 256,000 for a background function.')
    ] = MISSING
    base_url: Annotated[StrictStr, Field(alias='baseUrl', description="The site's origin.")]
    event_chain: Annotated[
        list[StrictStr],
        Field(alias='eventChain', description="The names of the event's ancestors, then its own."),
    ]
    delay_until: Annotated[
        float | MISSING,
        Field(alias='delayUntil', description='Epoch milliseconds, under a year ahead.'),
    ] = MISSING
    priority: Annotated[StrictInt | MISSING, Field(ge=-50, le=50)] = MISSING


class NetlifyEvent(Model):
    """
    An event at rest in one of Netlify's state stores. Not a public API: only read it.
    """

    event_id: Annotated[StrictStr, Field(alias='eventId')]
    event_name: Annotated[StrictStr, Field(alias='eventName')]
    event_data: Annotated[
        Any | MISSING, Field(alias='eventData', description="The event's data.")
    ] = MISSING
    attempt_number: Annotated[StrictInt, Field(alias='attemptNumber')]
    fn_name: Annotated[StrictStr | MISSING, Field(alias='fnName')] = MISSING
    enqueued_time: Annotated[float, Field(alias='enqueuedTime')]
    original_enqueued_time: Annotated[float, Field(alias='originalEnqueuedTime')]
    delay_until_time: Annotated[float, Field(alias='delayUntilTime')]
    priority: float | MISSING = MISSING
    event_chain: Annotated[list[StrictStr] | MISSING, Field(alias='eventChain')] = MISSING
    step_results: Annotated[list[dict[str, Any]] | MISSING, Field(alias='stepResults')] = MISSING


class RetryRequest(Model):
    """
    With no filter, Netlify retries every dead letter.
    """

    event_ids: Annotated[list[StrictStr] | MISSING, Field(alias='eventIds')] = MISSING
    event_names: Annotated[list[StrictStr] | MISSING, Field(alias='eventNames')] = MISSING


class DeleteRequest(Model):
    """
    With states and no ids, Netlify deletes in bulk. With ids and no states, it deletes live copies too.
    """

    event_ids: Annotated[list[StrictStr] | MISSING, Field(alias='eventIds')] = MISSING
    states: (
        list[Literal['pending', 'processing', 'delayed', 'hibernating', 'dead-lettered']] | MISSING
    ) = MISSING


class WorkloadResult(Model):
    send_status: Annotated[Literal['succeeded', 'failed'], Field(alias='sendStatus')]
    event_id: Annotated[StrictStr, Field(alias='eventId')]


class ManagementReceipt(Model):
    """
    The work is queued, not yet done.
    """

    workload_result: Annotated[WorkloadResult, Field(alias='workloadResult')]
