"""Removes our own entries that have expired, while the site runs."""

from collections.abc import Callable, Iterable

from fedify_netlify.core.kv import OWN_PREFIX, KvKey, KvStore
from fedify_netlify.core.kv_admin import HiddenEntries, admin_of
from fedify_netlify.core.loops import read_each

# No key under these is written again once it has expired, so a plain delete is safe.
_USED_ONCE = [
    (*OWN_PREFIX, kind)
    for kind in ("job", "job-steps", "dead-letter", "due", "gap", "appending", "fanout")
]
# Another enqueue may take one of these at any moment, and Blobs has no conditional delete.
_REUSED = [("_fedify", "taskDeduplication")]
# A tombstone takes fewer, and has nothing left to free.
_LEAST_BYTES = 50


async def remove_expired(
    stores: Iterable[KvStore], may_have_expired: Callable[[KvKey], bool]
) -> None:
    """`may_have_expired` spares a request for each key that shows its age."""
    for kv in stores:
        admin = admin_of(kv)
        for prefix in (*_USED_ONCE, *_REUSED):
            if admin.expired_rows:
                while (await admin.expired_rows.purge_expired(prefix)).rows:
                    pass
            elif admin.hidden_entries:
                await _clean(kv, admin.hidden_entries, prefix, may_have_expired)


async def _clean(
    kv: KvStore, hidden: HiddenEntries, prefix: KvKey, may_have_expired: Callable[[KvKey], bool]
) -> None:
    is_reused = prefix in _REUSED

    async def clean(entry: tuple[KvKey, int | None]) -> None:
        found = await hidden.examine(*entry)
        if found is None or found.kind == "live":
            return
        if not is_reused:
            await kv.delete(entry[0])
        elif found.shrinkable:
            await hidden.shrink(entry[0], expendable=False)

    entries = [
        (key, size)
        async for key, size in hidden.sizes(prefix)
        if may_have_expired(key) and not (is_reused and size is not None and size < _LEAST_BYTES)
    ]
    await read_each(clean, entries)
