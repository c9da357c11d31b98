"""A store as a bulk operation uses it: strongly consistent, and paced by what each call costs."""

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import TypeVar

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.core.kv import KvEntry, KvKey, KvStore
from fedify_netlify.errors import ServiceError, StoredFormatError
from fedify_netlify.operations.kv.bulk import Bulk

T = TypeVar("T")


class PacedStore:
    def __init__(self, kv: KvStore, bulk: Bulk) -> None:
        self.admin = admin_of(kv)
        self.kv = self.admin.kv
        self.bulk = bulk
        self._page, self.requests_a_call, default_rate = self.admin.costs()
        self._rate = bulk.requests_per_minute or default_rate

    def seconds_to_write(self, entries: int, *, verify: bool) -> int:
        calls = entries + verify * (entries if self.admin.reads_singly else entries // self._page)
        return math.ceil(calls * self.requests_a_call * 60 / self._rate)

    async def pace(self, requests: int | None = None) -> None:
        """By default, for one read or write. Stores of one kind share the rate, as a token does."""
        service = type(self.kv).__name__
        await self.bulk.pace(service, requests or self.requests_a_call, self._rate)

    async def paced(self, listing: AsyncIterable[T]) -> AsyncIterator[T]:
        await self.pace(1)
        count = 0
        async for item in listing:
            yield item
            count += 1
            if count % self._page == 0:
                await self.pace(1)

    async def list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        if await self.admin.is_set_up():
            async for entry in self.paced(self.kv.list(prefix)):
                yield entry

    async def scan(
        self,
        prefix: KvKey,
        wanted: Callable[[KvKey], bool],
        found: Callable[[KvEntry], None],
        unreadable: Callable[[KvKey], None] | None = None,
        failed: Callable[[KvKey], None] | None = None,
    ) -> None:
        """Gives `found` each wanted live entry. Where each takes a read, no other is read.

        `unreadable` takes the key of a damaged entry, which is otherwise a failure.
        """
        if not self.admin.reads_singly:
            async for entry in self.list(prefix):
                if wanted(entry.key):
                    with self.bulk.attempt(entry.key):
                        found(entry)
            return

        async def read(key: KvKey) -> None:
            with self.bulk.attempt(key):
                try:
                    if entry := await self.get(key):
                        found(entry)
                except StoredFormatError:
                    if unreadable is None:
                        raise
                    unreadable(key)
                return
            if failed:
                failed(key)

        await self.bulk.each((key async for key in self._keys(prefix) if wanted(key)), read)

    async def _keys(self, prefix: KvKey) -> AsyncIterator[KvKey]:
        """Blobs answers 404 both for an empty store and in a fault, so emptiness is confirmed."""
        is_empty = True
        async for key in self.paced(self.kv.list_keys(prefix)):
            is_empty = False
            yield key
        if is_empty and [key async for key in self.paced(self.kv.list_keys(prefix))]:
            raise ServiceError("The store listed nothing, and then listed entries. Run this again.")

    async def get(self, key: KvKey) -> KvEntry | None:
        await self.pace()
        return await self.kv.get_entry(key)

    async def set(self, entry: KvEntry) -> None:
        await self.pace()
        await self.kv.set_entry(entry)

    async def add(self, entry: KvEntry) -> bool:
        await self.pace()
        return await self.admin.add(entry, self.pace)

    async def delete(self, key: KvKey) -> None:
        await self.pace(1)
        await self.kv.delete(key)
