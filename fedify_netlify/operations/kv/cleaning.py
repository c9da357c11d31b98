"""Counts and removes what expiry and deletion leave behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from fedify_netlify.backend_api.kv_admin import Examined, ExpiredRows, HiddenEntries, admin_of
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import (
    SHARED_ORDERING_PREFIX,
    KvEntry,
    KvKey,
    KvStore,
    as_key,
    starts_with,
)
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ContentionError
from fedify_netlify.generated.models.kv_report import GcReport
from fedify_netlify.operations.kv.bulk import Bulk, StageProgress, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.selection import is_cache
from fedify_netlify.operations.kv.staging import Staging, State
from fedify_netlify.ordering.ledger import PARKED_PREFIX, RECORD_PREFIX

GcAction = Literal["count", "shrink", "remove"]

_NEVER_EXPIRING = (SHARED_ORDERING_PREFIX, RECORD_PREFIX, PARKED_PREFIX)
# Every live value under those prefixes is at least this large, and a tombstone is smaller.
_LEAST_LIVE_BYTES = 50


async def collect_garbage(
    kv: KvStore,
    action: GcAction = "count",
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
    if action == "remove" and admin_of(kv).hidden_entries and not writers_stopped:
        raise ValueError(
            "Removing an entry could lose a value that a writer has just put there. Stop every "
            "writer and pass writers_stopped=True, or use 'shrink'."
        )
    report = GcReport()
    store = PacedStore(kv, Bulk(report.failed, requests_per_minute, runtime))
    with Staging() as staging:
        cleaner: _EntryCleaner | _RowCleaner
        if hidden := store.admin.hidden_entries:
            cleaner = _EntryCleaner(hidden, store, prefix, report, staging)
        elif (rows := store.admin.expired_rows) is not None:
            cleaner = _RowCleaner(rows, store, prefix, report)
        else:
            return GcReport(ok=True, finished=True, expired=None)
        await cleaner.count(action, StageProgress(progress, "counting"))
        planned = report.to_remove + report.to_shrink
        if planned and confirm and not confirm(report):
            return report
        with carrying_out(report):
            if planned:
                await cleaner.clean(StageProgress(progress, "cleaning", planned))
    return report


@dataclass
class _RowCleaner:
    rows: ExpiredRows
    store: PacedStore
    prefix: KvKey
    report: GcReport

    async def count(self, action: GcAction, counter: StageProgress) -> None:
        if await self.store.admin.is_set_up():
            rows, self.report.expired_bytes = await self.rows.count_expired(self.prefix)
            self.report.expired = rows
            self.report.to_remove = 0 if action == "count" else rows

    async def clean(self, counter: StageProgress) -> None:
        rows = 1

        async def purge(_: None) -> None:
            nonlocal rows
            await self.store.pace()
            rows, size = await self.rows.purge_expired(self.prefix)
            self.report.removed += rows
            self.report.freed_bytes += size
            counter.advance(rows)

        while rows and self.report.removed < self.report.to_remove:
            # Through `each`, so that a round that is interrupted is still counted.
            await self.store.bulk.each([None], purge)


@dataclass
class _EntryCleaner:
    hidden: HiddenEntries
    store: PacedStore
    prefix: KvKey
    report: GcReport
    staging: Staging

    async def count(self, action: GcAction, counter: StageProgress) -> None:
        self.report.live = self.report.live_bytes = 0

        async def look(listed: tuple[KvKey, int | None]) -> None:
            key, size = listed
            if size is not None and _is_surely_live(key, size):
                self._note(key, Examined("live", size, shrinkable=False), action)
            else:
                with self.store.bulk.attempt(key):
                    await self.store.pace(None if size is None else 1)
                    if found := await self.hidden.examine(key, size):
                        self._note(key, found, action)
            counter.advance()

        await self.store.bulk.each(self.store.paced(self.hidden.sizes(self.prefix)), look)

    async def clean(self, counter: StageProgress) -> None:
        async def clean(staged: KvEntry) -> None:
            replaced = self.report.replaced
            with self.store.bulk.attempt(staged.key):
                if self.report.to_shrink:
                    await self._shrink(staged.key)
                else:
                    await self._remove(staged.key, staged.value)
            if self.report.to_remove and self.report.replaced > replaced:
                raise ContentionError(
                    "A writer is still running: it has replaced an entry since the count. Stop "
                    "every writer and run this again, or shrink instead."
                )
            counter.advance()

        await self.store.bulk.each(self.staging.entries(State.NEW), clean)

    def _note(self, key: KvKey, found: Examined, action: GcAction) -> None:
        report = self.report
        if found.kind == "live":
            report.live = (report.live or 0) + 1
            report.live_bytes = (report.live_bytes or 0) + found.size
            return
        if found.kind == "tombstone":
            report.tombstones += 1
            report.tombstone_bytes += found.size
        else:
            report.expired = (report.expired or 0) + 1
            report.expired_bytes += found.size
        if action == "remove":
            report.to_remove += self.staging.add(KvEntry(key, found.size))
        elif action == "shrink" and found.shrinkable:
            report.to_shrink += self.staging.add(KvEntry(key, found.size))

    async def _remove(self, key: KvKey, size: int) -> None:
        # Both requests at once, so that nothing waits between the look and the removal.
        await self.store.pace(2)
        found = await self.hidden.examine(key, size)
        if found and found.kind == "live":
            self.report.replaced += 1
        elif found and not self.report.replaced:
            await self.store.kv.delete(key)
            self.report.removed += 1
            self.report.freed_bytes += size

    async def _shrink(self, key: KvKey) -> None:
        await self.store.pace(2 * self.store.requests_a_call)
        match await self.hidden.shrink(key, expendable=is_cache(key)):
            case "replaced":
                self.report.replaced += 1
            case "unsafe":
                self.report.unsafe += 1
            case freed:
                self.report.shrunk += 1
                self.report.freed_bytes += freed


def _is_surely_live(key: KvKey, size: int) -> bool:
    """Ordering entries can be most of a store, and their listing says enough."""
    return size >= _LEAST_LIVE_BYTES and any(starts_with(key, p) for p in _NEVER_EXPIRING)
