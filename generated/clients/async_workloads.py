# Written by `fedify-netlify generate` from schemas/async_workloads.openapi.json. Do not edit.
from fedify_netlify.generated.calls import HttpCall, Reply, Send, present
from fedify_netlify.generated.models.event import DeleteRequest
from fedify_netlify.generated.models.event import ManagementReceipt
from fedify_netlify.generated.models.event import RetryRequest
from fedify_netlify.generated.models.event import RouterEvent


class AsyncWorkloadsApi:
    "Netlify Async Workloads, at the site's origin."

    def __init__(self, send: Send) -> None:
        self._send = send

    async def send_events(
        self,
        *,
        events: str,
        client_context: str,
        body: list[RouterEvent],
    ) -> Reply[None]:
        'Send events. Only a 200 with the header x-awl-ack is an acknowledgement.'
        call = HttpCall(
            'sendEvents',
            'POST',
            '/.netlify/functions/async-workloads-router',
            query=present({'events': events, 'client-context': client_context}),
            json=[item.to_wire() for item in body],
        )
        return Reply(await self._send(call))

    async def retry_failed_events(
        self,
        *,
        body: RetryRequest,
    ) -> Reply[ManagementReceipt]:
        'Queue a retry of dead letters.'
        call = HttpCall(
            'retryFailedEvents',
            'POST',
            '/.netlify/functions/async-workloads-api/failed-events',
            json=body.to_wire(),
        )
        return Reply(await self._send(call), ManagementReceipt.from_wire)

    async def delete_events(
        self,
        *,
        body: DeleteRequest,
    ) -> Reply[ManagementReceipt]:
        'Queue a deletion of stored events.'
        call = HttpCall(
            'deleteEvents',
            'DELETE',
            '/.netlify/functions/async-workloads-api/events',
            json=body.to_wire(),
        )
        return Reply(await self._send(call), ManagementReceipt.from_wire)
