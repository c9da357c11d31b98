"""What the `kv` commands need to know of PostgreSQL."""

from fedify_netlify.core.kv import KvEntry
from fedify_netlify.core.kv_admin import StoreAdmin
from fedify_netlify.postgres.kv import PostgresKvStore


class PostgresAdmin(StoreAdmin[PostgresKvStore]):
    async def check(self, entry: KvEntry) -> None:
        await self.kv.check_entry(entry)
