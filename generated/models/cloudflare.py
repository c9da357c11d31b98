# Written by `fedify-netlify generate` from schemas/cloudflare.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class CloudflareFault(Model):
    code: StrictInt | MISSING = MISSING
    message: StrictStr | MISSING = MISSING


class D1Statement(Model):
    sql: StrictStr
    params: Annotated[
        list[StrictStr] | MISSING,
        Field(description='Only strings are sure to arrive as they were sent.'),
    ] = MISSING


class D1Batch(Model):
    batch: list[D1Statement]


class D1Meta(Model):
    changes: StrictInt | MISSING = MISSING


class D1Result(Model):
    success: StrictBool | MISSING = MISSING
    results: list[dict[str, Any]] | None | MISSING = MISSING
    meta: D1Meta | MISSING = MISSING


class D1Answer(Model):
    """
    One result for each statement.
    """

    result: list[D1Result]


class KvRead(Model):
    keys: Annotated[list[StrictStr], Field(max_length=100)]
    type: Literal['text', 'json'] | MISSING = MISSING
    with_metadata: Annotated[StrictBool, Field(alias='withMetadata')]


class KvValue(Model):
    value: StrictStr | None
    metadata: Annotated[Any | MISSING, Field(description='Any JSON, or null.')] = MISSING


class KvValues(Model):
    values: dict[str, KvValue | None]


class KvReadAnswer(Model):
    result: KvValues


class KvPut(Model):
    key: StrictStr
    value: StrictStr
    expiration_ttl: Annotated[StrictInt | MISSING, Field(description='Seconds.', ge=60)] = MISSING
    metadata: Annotated[Any | MISSING, Field(description='Any JSON.')] = MISSING


class KvChanges(Model):
    unsuccessful_keys: list[StrictStr] | None | MISSING = MISSING


class KvChangeAnswer(Model):
    result: KvChanges | None | MISSING = MISSING


class KvName(Model):
    name: StrictStr
    metadata: Annotated[Any | MISSING, Field(description='Any JSON.')] = MISSING


class KvCursor(Model):
    cursor: Annotated[
        StrictStr | None | MISSING, Field(description='Empty or absent on the last page.')
    ] = MISSING


class KvNamesAnswer(Model):
    result: list[KvName]
    result_info: KvCursor | None | MISSING = MISSING


class QueuePush(Model):
    body: Annotated[Any, Field(description='Any JSON.')]
    content_type: Literal['json']
    delay_seconds: Annotated[StrictInt | MISSING, Field(ge=0, le=86400)] = MISSING


class QueueBatch(Model):
    messages: Annotated[list[QueuePush], Field(max_length=100)]


class QueuePull(Model):
    batch_size: Annotated[StrictInt, Field(ge=1, le=100)]
    visibility_timeout_ms: Annotated[StrictInt, Field(le=43200000)]


class PulledMessage(Model):
    id: StrictStr
    lease_id: StrictStr
    body: Annotated[Any | MISSING, Field(description='JSON text, as it is or in base64.')] = MISSING
    attempts: Annotated[
        StrictInt | MISSING,
        Field(description='Deliveries so far. Sources differ on whether it starts at 0 or 1.'),
    ] = MISSING
    timestamp_ms: float | MISSING = MISSING


class PulledMessages(Model):
    messages: list[PulledMessage] | None | MISSING = MISSING


class QueuePullAnswer(Model):
    result: PulledMessages


class LeaseAck(Model):
    lease_id: StrictStr


class LeaseRetry(Model):
    lease_id: StrictStr
    delay_seconds: Annotated[StrictInt | MISSING, Field(ge=0, le=86400)] = MISSING


class QueueSettlement(Model):
    acks: list[LeaseAck]
    retries: list[LeaseRetry]


class SettlementReport(Model):
    warnings: Annotated[Any | MISSING, Field(description='Text by lease id.')] = MISSING


class QueueSettlementAnswer(Model):
    result: SettlementReport | None | MISSING = MISSING


class QueueConsumerSettings(Model):
    max_retries: StrictInt | MISSING = MISSING


class QueueConsumer(Model):
    type: Annotated[StrictStr | MISSING, Field(description='http_pull or worker.')] = MISSING
    dead_letter_queue: StrictStr | None | MISSING = MISSING
    settings: QueueConsumerSettings | MISSING = MISSING


class QueueConsumersAnswer(Model):
    result: list[QueueConsumer]


class CloudflareAnswer(Model):
    """
    What every answer of Cloudflare's REST API has, beside its result.
    """

    success: StrictBool
    errors: list[CloudflareFault] | None | MISSING = MISSING
