# Written by `fedify-netlify generate` from schemas/cloudflare_kv.openapi.json. Do not edit.
from fedify_netlify.generated.calls import HttpCall, Reply, Send, present, segment
from fedify_netlify.generated.models.cloudflare import KvChangeAnswer
from fedify_netlify.generated.models.cloudflare import KvNamesAnswer
from fedify_netlify.generated.models.cloudflare import KvPut
from fedify_netlify.generated.models.cloudflare import KvRead
from fedify_netlify.generated.models.cloudflare import KvReadAnswer


class WorkersKvApi:
    'Workers KV, on the REST API or the exported proxy Worker.'

    def __init__(self, send: Send) -> None:
        self._send = send

    async def read_values(
        self,
        *,
        account_id: str,
        namespace_id: str,
        body: KvRead,
    ) -> Reply[KvReadAnswer]:
        'Read values. No other call gives them with their metadata.'
        call = HttpCall(
            'readValues',
            'POST',
            f"/accounts/{segment(account_id, '')}/storage/kv/namespaces/{segment(namespace_id, '')}/bulk/get",
            json=body.to_wire(),
        )
        return Reply(await self._send(call), KvReadAnswer.from_wire)

    async def write_values(
        self,
        *,
        account_id: str,
        namespace_id: str,
        body: list[KvPut],
    ) -> Reply[KvChangeAnswer]:
        'Write values. Some may fail.'
        call = HttpCall(
            'writeValues',
            'PUT',
            f"/accounts/{segment(account_id, '')}/storage/kv/namespaces/{segment(namespace_id, '')}/bulk",
            json=[item.to_wire() for item in body],
        )
        return Reply(await self._send(call), KvChangeAnswer.from_wire)

    async def delete_values(
        self,
        *,
        account_id: str,
        namespace_id: str,
        body: list[str],
    ) -> Reply[KvChangeAnswer]:
        'Remove values. Some may fail.'
        call = HttpCall(
            'deleteValues',
            'POST',
            f"/accounts/{segment(account_id, '')}/storage/kv/namespaces/{segment(namespace_id, '')}/bulk/delete",
            json=body,
        )
        return Reply(await self._send(call), KvChangeAnswer.from_wire)

    async def list_names(
        self,
        *,
        account_id: str,
        namespace_id: str,
        prefix: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Reply[KvNamesAnswer]:
        'List one page of keys. An empty page may have a cursor.'
        call = HttpCall(
            'listNames',
            'GET',
            f"/accounts/{segment(account_id, '')}/storage/kv/namespaces/{segment(namespace_id, '')}/keys",
            query=present({'prefix': prefix, 'cursor': cursor, 'limit': limit}),
        )
        return Reply(await self._send(call), KvNamesAnswer.from_wire)
