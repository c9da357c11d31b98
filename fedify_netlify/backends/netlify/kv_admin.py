"""What the `kv` commands need to know of Netlify Blobs: its costs, and its garbage."""

from collections.abc import AsyncIterator
from typing import Literal

from fedify_netlify.backend_api.kv_admin import Costs, Examined, Pace, StoreAdmin
from fedify_netlify.backends.netlify import blob_format
from fedify_netlify.backends.netlify.blob_access import API_URL, find_access
from fedify_netlify.backends.netlify.blob_format import encode_blob, encode_key
from fedify_netlify.backends.netlify.blobs import Blob
from fedify_netlify.backends.netlify.kv import NetlifyBlobsKvStore
from fedify_netlify.core.kv import KvEntry, KvKey, expiry_ms, value_text
from fedify_netlify.errors import StoredFormatError

# Netlify allows a personal token about 500. The rest is left for the operator's other tools.
_API_RATE = 450
_PAGE = 1000
_TOMBSTONE_BYTES = len(encode_blob(None, None)[0])


class BlobsAdmin(StoreAdmin[NetlifyBlobsKvStore]):
    reads_singly = True

    def __init__(self, kv: NetlifyBlobsKvStore) -> None:
        super().__init__(kv)
        self.hidden_entries = self
        self._blobs = kv.blobs

    def costs(self) -> Costs:
        access = find_access(self._blobs.runtime, self._blobs._explicit, None, deploy_scoped=False)
        if access.edge_url:
            return Costs(_PAGE)
        # The API answers a read or a write with a signed URL to call next.
        limited = access.api_url.rstrip("/") == API_URL
        return Costs(_PAGE, 2, _API_RATE) if limited else Costs(_PAGE, 2)

    async def add(self, entry: KvEntry, pace: Pace) -> bool:
        # Saves the read that a compare-and-set starts with, unless a hidden blob is there.
        body, metadata = encode_blob(value_text(entry.value), expiry_ms(entry))
        name = encode_key(entry.key)
        if (await self._blobs.set(name, body, metadata=metadata, only_if_new=True)).modified:
            return True
        await pace(2 * self.costs().requests_a_call)
        return await super().add(entry, pace)

    async def sizes(self, prefix: KvKey) -> AsyncIterator[tuple[KvKey, int | None]]:
        async for listing in self._blobs.list(encode_key(prefix), consistency="strong"):
            if key := blob_format.decode_key(listing.key):
                yield key, listing.size

    async def examine(self, key: KvKey, size: int | None) -> Examined | None:
        read = self._blobs.get if size is None else self._blobs.head
        blob = await read(encode_key(key), consistency="strong")
        return self._examined(key, blob, size or len(blob.data)) if blob else None

    async def shrink(self, key: KvKey, *, expendable: bool) -> int | Literal["replaced", "unsafe"]:
        name = encode_key(key)
        blob = await self._blobs.get(name, consistency="strong")
        if blob is None or self._examined(key, blob, len(blob.data)).kind != "expired":
            return "replaced"
        if not blob.etag:
            raise StoredFormatError("Netlify Blobs gave no ETag, so it was not shrunk.")
        # An unstamped blob keeps its ETag if TypeScript writes the same value with a new expiry.
        # The condition would not notice, which only a cache can afford.
        if not blob_format.is_stamped(blob) and not expendable:
            return "unsafe"
        body, metadata = encode_blob(None, None)
        written = await self._blobs.set(name, body, metadata=metadata, only_if_match=blob.etag)
        return len(blob.data) - len(body) if written.modified else "replaced"

    def _examined(self, key: KvKey, blob: Blob, size: int) -> Examined:
        tombstone, expires_ms = blob_format.read_metadata(key, blob)
        if tombstone:
            return Examined("tombstone", size, shrinkable=False)
        if expires_ms is None or expires_ms > self._blobs.runtime.now_ms():
            return Examined("live", size, shrinkable=False)
        return Examined("expired", size, shrinkable=size > _TOMBSTONE_BYTES)
