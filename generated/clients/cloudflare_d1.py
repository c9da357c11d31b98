# Written by `fedify-netlify generate` from schemas/cloudflare_d1.openapi.json. Do not edit.
from fedify_netlify.generated.calls import HttpCall, Reply, Send, segment
from fedify_netlify.generated.models.cloudflare import D1Answer
from fedify_netlify.generated.models.cloudflare import D1Batch


class D1Api:
    'Cloudflare D1, on the REST API or the exported proxy Worker.'

    def __init__(self, send: Send) -> None:
        self._send = send

    async def query(
        self,
        *,
        account_id: str,
        database_id: str,
        body: D1Batch,
    ) -> Reply[D1Answer]:
        'Run statements in order. The proxy runs them as one transaction.'
        call = HttpCall(
            'query',
            'POST',
            f"/accounts/{segment(account_id, '')}/d1/database/{segment(database_id, '')}/query",
            json=body.to_wire(),
        )
        return Reply(await self._send(call), D1Answer.from_wire)
