"""What the `kv` commands need to know of D1 and Workers KV. The client keeps to its own rate."""

from fedify_netlify.backend_api.kv_admin import StoreAdmin
from fedify_netlify.backends.cloudflare.d1 import MAX_TEXT_BYTES, WorkersD1KvStore
from fedify_netlify.backends.cloudflare.keys import utf8_size
from fedify_netlify.backends.cloudflare.kv import MAX_VALUE_BYTES, WorkersKvStore
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import KvEntry
from fedify_netlify.errors import ServiceError


class D1Admin(StoreAdmin[WorkersD1KvStore]):
    async def is_set_up(self) -> bool:
        try:
            if not self.kv._initialized:
                await self.kv._query([self.kv._sql.get("")])
        except ServiceError as error:
            if "no such table" not in str(error):
                raise
            return False
        return True

    async def check(self, entry: KvEntry) -> None:
        await super().check(entry)
        _check_size("D1", stringify(entry.key) + stringify(entry.value), MAX_TEXT_BYTES)


class WorkersKvAdmin(StoreAdmin[WorkersKvStore]):
    async def check(self, entry: KvEntry) -> None:
        await super().check(entry)
        _check_size("Workers KV", stringify(entry.value), MAX_VALUE_BYTES)


def _check_size(service: str, text: str, most: int) -> None:
    if (size := utf8_size(text)) > most:
        raise ValueError(f"This entry takes {size:,} bytes, and {service} allows {most:,}.")
