"""What the `kv` commands need to know of PostgreSQL."""

from fedify_netlify.backend_api.kv_admin import StoreAdmin
from fedify_netlify.backends.postgres.kv import PostgresKvStore
from fedify_netlify.core.kv import KvEntry


class PostgresAdmin(StoreAdmin[PostgresKvStore]):
    async def check(self, entry: KvEntry) -> None:
        await self.kv.check_entry(entry)
