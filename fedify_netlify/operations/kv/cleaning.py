"""Counts and removes what expiry and deletion leave behind."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, runtime_checkable

from fedify_netlify.core.kv import KvEntry, KvKey, KvStore, as_key
from fedify_netlify.core.progress import OnProgress
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ContentionError, StoredFormatError
from fedify_netlify.netlify.blob_format import (
    decode_key,
    encode_blob,
    encode_key,
    is_stamped,
    read_metadata,
)
from fedify_netlify.netlify.blobs import Blob, BlobListing
from fedify_netlify.netlify.kv import NetlifyBlobsKvStore
from fedify_netlify.operations.kv.bulk import Bulk, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.reports import Counter, GcReport
from fedify_netlify.operations.kv.selection import is_cache
from fedify_netlify.operations.kv.staging import Staging, State
from fedify_netlify.operations.kv.tables import lacks_table

Action = Literal["count", "shrink", "remove"]

_TOMBSTONE_BYTES = len(encode_blob(None, None)[0])


@runtime_checkable
class _Database(Protocol):
    """A store that can remove expired rows safely. Both calls give rows and bytes."""

    async def count_expired(self, prefix: Sequence[str] = ()) -> tuple[int, int]: ...

    async def purge_expired(self, prefix: Sequence[str] = ()) -> tuple[int, int]: ...


async def collect_garbage(
    kv: KvStore,
    action: Action = "count",
    *,
    writers_stopped: bool = False,
    prefix: Sequence[str] = (),
    confirm: Callable[[GcReport], bool] | None = None,
    requests_per_minute: float | None = None,
    progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> GcReport:
    """Counts expired entries and tombstones, and then may shrink or remove them.

    Blobs has no conditional delete, so "remove" there needs your word that `writers_stopped`.
    "shrink" turns expired values into tombstones by conditional write, while writers run. In a
    database both remove expired rows, which is always safe. Other back ends clean themselves.
    """
    if action not in ("count", "shrink", "remove"):
        raise ValueError("action is 'count', 'shrink' or 'remove'.")
    prefix = as_key(prefix, empty=True)
    if isinstance(kv, NetlifyBlobsKvStore) and action == "remove" and not writers_stopped:
        raise ValueError(
            "Removing a blob could lose a value that a writer has just put there. Stop every "
            "writer and pass writers_stopped=True, or use 'shrink'."
        )
    report = GcReport()
    bulk = Bulk(report.failed, requests_per_minute, runtime)
    store = PacedStore(kv, bulk)
    with Staging() as staging:
        cleaner: _BlobsCleaner | _DatabaseCleaner
        if isinstance(kv, NetlifyBlobsKvStore):
            cleaner = _BlobsCleaner(kv, store, prefix, staging, report)
        elif isinstance(kv, _Database):
            cleaner = _DatabaseCleaner(kv, store, prefix, report)
        else:
            return GcReport(finished=True, expired=None)
        await cleaner.count(action, Counter(progress, "counting"))
        planned = report.to_remove + report.to_shrink
        if planned and confirm and not confirm(report):
            return report
        with carrying_out(report):
            if planned:
                await cleaner.clean(Counter(progress, "cleaning", planned))
    return report


class _DatabaseCleaner:
    def __init__(self, kv: _Database, store: PacedStore, prefix: KvKey, report: GcReport) -> None:
        self._kv = kv
        self._store = store
        self._prefix = prefix
        self._report = report

    async def count(self, action: Action, counter: Counter) -> None:
        if await lacks_table(self._store.kv):
            return
        rows, self._report.expired_bytes = await self._kv.count_expired(self._prefix)
        self._report.expired = rows
        self._report.to_remove = 0 if action == "count" else rows

    async def clean(self, counter: Counter) -> None:
        rows = 1

        async def purge(_: None) -> None:
            nonlocal rows
            await self._store.pace()
            rows, size = await self._kv.purge_expired(self._prefix)
            self._report.removed += rows
            self._report.freed_bytes += size
            counter.advance(rows)

        while rows and self._report.removed < self._report.to_remove:
            # Through `each`, so that a round that is interrupted is still counted.
            await self._store.bulk.each([None], purge)


class _BlobsCleaner:
    def __init__(
        self,
        kv: NetlifyBlobsKvStore,
        store: PacedStore,
        prefix: KvKey,
        staging: Staging,
        report: GcReport,
    ) -> None:
        self._blobs = kv.blobs
        self._store = store
        self._bulk = store.bulk
        self._prefix = prefix
        self._staging = staging
        self._report = report

    async def count(self, action: Action, counter: Counter) -> None:
        report = self._report
        report.live = report.live_bytes = 0

        async def look(listing: BlobListing) -> None:
            if key := decode_key(listing.key):
                with self._bulk.attempt(key):
                    # A listing need not give sizes.
                    blob = await (self._get(key) if listing.size is None else self._head(key))
                    if blob:
                        size = listing.size or len(blob.data)
                        self._note(key, self._kind(key, blob), size, action)
                counter.advance()

        listings = self._blobs.list(encode_key(self._prefix), consistency="strong")
        await self._bulk.each(self._store.paced(listings), look)

    async def clean(self, counter: Counter) -> None:
        async def clean(staged: KvEntry) -> None:
            replaced = self._report.replaced
            with self._bulk.attempt(staged.key):
                if self._report.to_shrink:
                    await self._shrink(staged.key)
                else:
                    await self._remove(staged.key, staged.value)
            if self._report.to_remove and self._report.replaced > replaced:
                raise ContentionError(
                    "A writer is still running: it has replaced an entry since the count. Stop "
                    "every writer and run this again, or shrink instead."
                )
            counter.advance()

        await self._bulk.each(self._staging.entries(State.NEW), clean)

    def _note(self, key: KvKey, kind: str, size: int, action: Action) -> None:
        report = self._report
        if kind == "live":
            report.live = (report.live or 0) + 1
            report.live_bytes = (report.live_bytes or 0) + size
            return
        if kind == "tombstone":
            report.tombstones += 1
            report.tombstone_bytes += size
        else:
            report.expired = (report.expired or 0) + 1
            report.expired_bytes += size
        if action == "remove":
            report.to_remove += self._staging.add(KvEntry(key, size))
        elif action == "shrink" and kind == "expired" and size > _TOMBSTONE_BYTES:
            report.to_shrink += self._staging.add(KvEntry(key, size))

    async def _remove(self, key: KvKey, size: int) -> None:
        # Both requests at once, so that nothing waits between the look and the removal.
        blob = await self._head(key, requests=2)
        if blob and self._kind(key, blob) == "live":
            self._report.replaced += 1
        elif blob and not self._report.replaced:
            await self._blobs.delete(encode_key(key))
            self._report.removed += 1
            self._report.freed_bytes += size

    async def _shrink(self, key: KvKey) -> None:
        name, report = encode_key(key), self._report
        blob = await self._get(key, calls=2)
        if blob is None or self._kind(key, blob) != "expired":
            report.replaced += 1
            return
        if not blob.etag:
            raise StoredFormatError("Netlify Blobs gave no ETag, so it was not shrunk.")
        # An unstamped blob keeps its ETag if TypeScript writes the same value with a new expiry.
        # The condition would not notice, which only a cache can afford.
        if not is_stamped(blob) and not is_cache(key):
            report.unsafe += 1
            return
        body, metadata = encode_blob(None, None)
        if (await self._blobs.set(name, body, metadata=metadata, only_if_match=blob.etag)).modified:
            report.shrunk += 1
            report.freed_bytes += len(blob.data) - len(body)
        else:
            report.replaced += 1

    async def _get(self, key: KvKey, calls: int = 1) -> Blob | None:
        await self._store.pace(calls * self._store.requests_a_call)
        return await self._blobs.get(encode_key(key), consistency="strong")

    async def _head(self, key: KvKey, requests: int = 1) -> Blob | None:
        await self._store.pace(requests)
        return await self._blobs.head(encode_key(key), consistency="strong")

    def _kind(self, key: KvKey, blob: Blob) -> str:
        tombstone, expires_ms = read_metadata(key, blob)
        if tombstone:
            return "tombstone"
        expired = expires_ms is not None and expires_ms <= self._blobs.runtime.now_ms()
        return "expired" if expired else "live"
