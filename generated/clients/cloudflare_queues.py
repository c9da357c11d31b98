# Written by `fedify-netlify generate` from schemas/cloudflare_queues.openapi.json. Do not edit.
from fedify_netlify.generated.calls import HttpCall, Reply, Send, segment
from fedify_netlify.generated.models.cloudflare import CloudflareAnswer
from fedify_netlify.generated.models.cloudflare import QueueBatch
from fedify_netlify.generated.models.cloudflare import QueueConsumersAnswer
from fedify_netlify.generated.models.cloudflare import QueuePull
from fedify_netlify.generated.models.cloudflare import QueuePullAnswer
from fedify_netlify.generated.models.cloudflare import QueueSettlement
from fedify_netlify.generated.models.cloudflare import QueueSettlementAnswer


class QueuesApi:
    'Cloudflare Queues. The exported proxy Worker serves only pushMessages.'

    def __init__(self, send: Send) -> None:
        self._send = send

    async def push_messages(
        self,
        *,
        account_id: str,
        queue_id: str,
        body: QueueBatch,
    ) -> Reply[CloudflareAnswer]:
        'Send messages.'
        call = HttpCall(
            'pushMessages',
            'POST',
            f"/accounts/{segment(account_id, '')}/queues/{segment(queue_id, '')}/messages/batch",
            json=body.to_wire(),
        )
        return Reply(await self._send(call), CloudflareAnswer.from_wire)

    async def pull_messages(
        self,
        *,
        account_id: str,
        queue_id: str,
        body: QueuePull,
    ) -> Reply[QueuePullAnswer]:
        'Lease messages. It returns at once if there are none.'
        call = HttpCall(
            'pullMessages',
            'POST',
            f"/accounts/{segment(account_id, '')}/queues/{segment(queue_id, '')}/messages/pull",
            json=body.to_wire(),
        )
        return Reply(await self._send(call), QueuePullAnswer.from_wire)

    async def settle_messages(
        self,
        *,
        account_id: str,
        queue_id: str,
        body: QueueSettlement,
    ) -> Reply[QueueSettlementAnswer]:
        'Acknowledge leased messages, or ask for their retry.'
        call = HttpCall(
            'settleMessages',
            'POST',
            f"/accounts/{segment(account_id, '')}/queues/{segment(queue_id, '')}/messages/ack",
            json=body.to_wire(),
        )
        return Reply(await self._send(call), QueueSettlementAnswer.from_wire)

    async def list_consumers(
        self,
        *,
        account_id: str,
        queue_id: str,
    ) -> Reply[QueueConsumersAnswer]:
        "Read the consumers' retry limit and dead-letter queue."
        call = HttpCall(
            'listConsumers',
            'GET',
            f"/accounts/{segment(account_id, '')}/queues/{segment(queue_id, '')}/consumers",
        )
        return Reply(await self._send(call), QueueConsumersAnswer.from_wire)
