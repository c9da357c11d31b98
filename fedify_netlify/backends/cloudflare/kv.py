"""The eventually consistent store on Workers KV."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from fedify_netlify.backends.cloudflare.client import CloudflareClient
from fedify_netlify.backends.cloudflare.keys import decode_key, decode_value, encode_key, utf8_size
from fedify_netlify.backends.cloudflare.namespace import (
    MAX_NAME_BYTES,
    MAX_READ_NAMES,
    Namespace,
    check_name,
)
from fedify_netlify.concurrency.loops import map_ahead
from fedify_netlify.core.kv import Expiry, KvEntry, KvKey, KvStore, Ttls, as_key, instant_of
from fedify_netlify.core.runtime import Setting
from fedify_netlify.core.wire import given, or_missing, read_stored
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.cloudflare import KvName, KvValue
from fedify_netlify.generated.models.cloudflare_formats import WorkersKvMetadata

MAX_VALUE_BYTES = 25 * 1024 * 1024

_READS_AHEAD = 4


class WorkersKvStore(KvStore):
    """Shares its entries with the WorkersKvStore of @fedify/cfworkers. It has no `cas`.

    Workers KV keeps an entry for 60 s at least, so its true expiry is in its metadata.
    """

    _admin = "fedify_netlify.backends.cloudflare.kv_admin:WorkersKvAdmin"

    def __init__(
        self,
        namespace_id: Setting,
        *,
        client: CloudflareClient | None = None,
        ttls: Ttls | None = None,
    ) -> None:
        self.client = client or CloudflareClient()
        super().__init__(ttls=ttls, runtime=self.client.runtime)
        self.namespace = Namespace(namespace_id, self.client)

    def __repr__(self) -> str:
        return "<WorkersKvStore>"

    def check_key(self, key: Sequence[str]) -> KvKey:
        key = as_key(key)
        check_name(encode_key(key), "a key, written as a JSON array")
        return key

    async def list_keys(self, prefix: Sequence[str] = ()) -> AsyncIterator[KvKey]:
        prefix = as_key(prefix, empty=True)
        if await self._exact(prefix):
            yield prefix
        async for keys in self._keys_below(prefix):
            for key in keys.values():
                yield key

    async def aclose(self) -> None:
        await self.client.aclose()

    async def _get(self, key: KvKey) -> KvEntry | None:
        name = encode_key(key)
        return self._entry(key, (await self.namespace.read([name])).get(name))

    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None:
        self._check_writable()
        if (size := utf8_size(text)) > MAX_VALUE_BYTES:
            raise PayloadTooLargeError(
                f"Workers KV allows {MAX_VALUE_BYTES:,} bytes in a value, and this has {size:,}. "
                "Nothing was sent."
            )
        expires = self._expiry_ms(expiry)
        seconds = None if expires is None else math.ceil((expires - self._runtime.now_ms()) / 1000)
        metadata = WorkersKvMetadata.model_construct(expires=or_missing(expires)).to_wire()
        await self.namespace.write(encode_key(key), text, seconds=seconds, metadata=metadata)

    async def _delete(self, key: KvKey) -> None:
        self._check_writable()
        await self.namespace.remove(encode_key(key))

    async def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        if entry := await self._exact(prefix):
            yield entry
        async with aclosing(map_ahead(self._read, self._keys_below(prefix), _READS_AHEAD)) as parts:
            async for part in parts:
                for key, item in part:
                    if entry := self._entry(key, item):
                        yield entry

    async def _read(self, keys: dict[str, KvKey]) -> list[tuple[KvKey, KvValue | None]]:
        found = await self.namespace.read([*keys])
        return [(key, found.get(name)) for name, key in keys.items()]

    async def _exact(self, prefix: KvKey) -> KvEntry | None:
        if not prefix or utf8_size(encode_key(prefix)) > MAX_NAME_BYTES:
            return None
        return await self._get(prefix)

    async def _keys_below(self, prefix: KvKey) -> AsyncIterator[dict[str, KvKey]]:
        """The live keys that are longer than `prefix`, by name, one read's worth at a time."""
        start = encode_key(prefix)[:-1] + ("," if prefix else "")
        if utf8_size(start) > MAX_NAME_BYTES:
            return
        async for page in self.namespace.pages(start):
            live = [
                (item.name, key)
                for item in page
                if (key := decode_key(item.name)) and self._is_live(_expires(key, item))
            ]
            for first in range(0, len(live), MAX_READ_NAMES):
                yield dict(live[first : first + MAX_READ_NAMES])

    def _entry(self, key: KvKey, item: KvValue | None) -> KvEntry | None:
        if item is None or not self._is_live(expires := _expires(key, item)):
            return None
        expires_at = None if expires is None else instant_of(expires)
        return KvEntry(key, decode_value(key, item.value or ""), expires_at)

    def _is_live(self, expires: float | None) -> bool:
        return expires is None or expires > self._runtime.now_ms()


def _expires(key: KvKey, item: KvValue | KvName) -> float | None:
    if not isinstance(item.metadata, dict):
        return None
    metadata = read_stored(WorkersKvMetadata, item.metadata, f"The metadata of {list(key)!r}")
    return given(metadata.expires, None)
