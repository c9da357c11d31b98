"""Shows a store a page at a time, reading only that page's values."""

from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import KvEntry, KvKey, KvStore
from fedify_netlify.errors import StoredFormatError

MOST_KEYS_COUNTED = 50_000


@dataclass(frozen=True)
class EntryPage:
    """Expired and deleted entries may have places in it, so it can be short and still have more."""

    entries: list[KvEntry]
    unreadable: list[str]
    has_more: bool


async def read_page(kv: KvStore, prefix: KvKey, start: int, size: int) -> EntryPage:
    keys = (await _first_keys(kv, prefix, start + size + 1))[start:]
    unreadable = []

    async def read(key: KvKey) -> KvEntry | None:
        try:
            return await admin_of(kv).kv.get_entry(key)
        except StoredFormatError as error:
            unreadable.append(str(error))
            return None

    entries = await read_each(read, keys[:size])
    return EntryPage([entry for entry in entries if entry], unreadable, len(keys) > size)


async def count_prefixes(kv: KvStore, prefix: KvKey) -> dict[str, int]:
    """How many keys lie under each part that follows `prefix`, most first."""
    keys = await _first_keys(kv, prefix, MOST_KEYS_COUNTED)
    return dict(
        Counter(key[len(prefix)] for key in keys if len(key) > len(prefix) + 1).most_common()
    )


async def _first_keys(kv: KvStore, prefix: KvKey, most: int) -> list[KvKey]:
    admin, keys = admin_of(kv), []
    if await admin.is_set_up():
        async with aclosing(admin.kv.list_keys(prefix)) as listing:  # type: ignore[type-var]
            async for key in listing:
                keys.append(key)
                if len(keys) == most:
                    break
    return keys
