# Written by `fedify-netlify generate` from schemas/blobs.openapi.json. Do not edit.
from fedify_netlify.generated.calls import HttpCall, Reply, Send, present, segment
from fedify_netlify.generated.models.blobs import BlobPage


class BlobsApi:
    'Netlify Blobs. Paths follow the edge URL and its region, or /api/v1/blobs on the API. There, GET and PUT of a blob first answer with a SignedUrl.'

    def __init__(self, send: Send) -> None:
        self._send = send

    async def list_blobs(
        self,
        *,
        site_id: str,
        store: str,
        prefix: str | None = None,
        directories: bool | None = None,
        cursor: str | None = None,
    ) -> Reply[BlobPage]:
        'List one page of keys.'
        call = HttpCall(
            'listBlobs',
            'GET',
            f"/{segment(site_id, '')}/{segment(store, ':')}",
            query=present({'prefix': prefix, 'directories': directories, 'cursor': cursor}),
        )
        return Reply(await self._send(call), BlobPage.from_wire)

    async def get_blob(
        self,
        *,
        site_id: str,
        store: str,
        key: str,
    ) -> Reply[None]:
        'Read a blob, with its ETag and metadata headers.'
        call = HttpCall(
            'getBlob',
            'GET',
            f"/{segment(site_id, '')}/{segment(store, ':')}/{segment(key, '/:')}",
        )
        return Reply(await self._send(call))

    async def head_blob(
        self,
        *,
        site_id: str,
        store: str,
        key: str,
    ) -> Reply[None]:
        'Read only the ETag and metadata headers.'
        call = HttpCall(
            'headBlob',
            'HEAD',
            f"/{segment(site_id, '')}/{segment(store, ':')}/{segment(key, '/:')}",
        )
        return Reply(await self._send(call))

    async def put_blob(
        self,
        *,
        site_id: str,
        store: str,
        key: str,
        x_amz_meta_user: str | None = None,
        if_match: str | None = None,
        if_none_match: str | None = None,
        cache_control: str = 'max-age=0, stale-while-revalidate=60',
        body: bytes,
    ) -> Reply[None]:
        'Write a blob.'
        call = HttpCall(
            'putBlob',
            'PUT',
            f"/{segment(site_id, '')}/{segment(store, ':')}/{segment(key, '/:')}",
            headers=present({'x-amz-meta-user': x_amz_meta_user, 'if-match': if_match, 'if-none-match': if_none_match, 'cache-control': cache_control}),
            content=body,
        )
        return Reply(await self._send(call))

    async def delete_blob(
        self,
        *,
        site_id: str,
        store: str,
        key: str,
    ) -> Reply[None]:
        'Remove a blob. There is no conditional form.'
        call = HttpCall(
            'deleteBlob',
            'DELETE',
            f"/{segment(site_id, '')}/{segment(store, ':')}/{segment(key, '/:')}",
        )
        return Reply(await self._send(call))
