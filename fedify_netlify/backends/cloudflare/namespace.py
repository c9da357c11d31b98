"""A Workers KV namespace as it is: raw names, text values and metadata."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from fedify_netlify.backends.cloudflare.client import (
    CloudflareClient,
    answer,
    check_id,
    outcome_unknown,
    resolve_id,
)
from fedify_netlify.backends.cloudflare.keys import utf8_size
from fedify_netlify.core.runtime import Setting
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import ServiceError, StoredFormatError
from fedify_netlify.generated.calls import Reply
from fedify_netlify.generated.clients.cloudflare_kv import WorkersKvApi
from fedify_netlify.generated.models.cloudflare import (
    KvChangeAnswer,
    KvName,
    KvPut,
    KvRead,
    KvValue,
)
from fedify_netlify.http.retries import MAX_TRIES

MAX_NAME_BYTES = 512
MAX_READ_NAMES = 100
SHORTEST_TTL_SECONDS = 60

_PAGE_NAMES = 1000
# Workers KV keeps an expiry as 32 bits of epoch seconds.
_LAST_EXPIRY = 2**31 - 1


class Namespace:
    """Uses the bulk calls throughout, so that no name has to survive being part of a URL."""

    def __init__(self, namespace_id: Setting, client: CloudflareClient) -> None:
        check_id(namespace_id, "namespace_id")
        self._id = namespace_id
        self._client = client
        self._reads = WorkersKvApi(client.send_repeatable)
        self._writes = WorkersKvApi(client.send_once)

    async def read(self, names: Sequence[str]) -> dict[str, KvValue]:
        """Missing names are left out."""
        body = KvRead.model_construct(keys=[*names], type="text", with_metadata=True)
        try:
            reply = await self._reads.read_values(**self._where(), body=body)
        except ServiceError as error:
            # One answer may take 25 MB.
            if error.status != 413 or len(names) == 1:
                raise
            half = len(names) // 2
            return await self.read(names[:half]) | await self.read(names[half:])
        found = answer(reply).result.values
        return {name: item for name, item in found.items() if item and item.value is not None}

    async def write(
        self, name: str, text: str, *, seconds: int | None, metadata: Any = None
    ) -> None:
        if seconds is not None:
            seconds = max(seconds, SHORTEST_TTL_SECONDS)
            if self._client.runtime.clock.now() + seconds >= _LAST_EXPIRY:
                seconds = None
        put = KvPut.model_construct(
            key=name, value=text, expiration_ttl=or_missing(seconds), metadata=or_missing(metadata)
        )
        await self._change(lambda: self._writes.write_values(**self._where(), body=[put]))

    async def remove(self, name: str) -> None:
        await self._change(lambda: self._writes.delete_values(**self._where(), body=[name]))

    async def pages(self, prefix: str) -> AsyncIterator[list[KvName]]:
        cursor = None
        while True:
            page = answer(
                await self._reads.list_names(
                    **self._where(), prefix=prefix, cursor=cursor, limit=_PAGE_NAMES
                )
            )
            yield page.result
            info = given(page.result_info, None)
            if not (cursor := given(info.cursor, None) if info else None):
                return

    async def _change(self, send: Callable[[], Awaitable[Reply[KvChangeAnswer]]]) -> None:
        for failures in range(MAX_TRIES):
            if failures:
                await self._client.runtime.back_off(failures, first=4, longest=4)
            try:
                changes = given(answer(await send()).result, None)
            except StoredFormatError as error:
                raise outcome_unknown(str(error)) from None
            if not changes or not given(changes.unsuccessful_keys, None):
                return
        raise ServiceError(
            f"Workers KV turned a write down {MAX_TRIES} times. It takes one write a second to a "
            "key: use a D1 store for keys that change often."
        )

    def _where(self) -> dict[str, str]:
        return {
            "account_id": self._client.account_id,
            "namespace_id": resolve_id(self._id, "namespace_id"),
        }


def check_name(name: str, what: str) -> None:
    if (size := utf8_size(name)) > MAX_NAME_BYTES:
        raise ValueError(
            f"Workers KV allows {MAX_NAME_BYTES} bytes in {what}, and this has {size:,}. Shorten "
            "or hash it."
        )
