"""Lists entries, and deletes them by prefix."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.concurrency.loops import map_ahead
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvEntry, KvKey, KvStore, as_key
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.kv_report import DeleteReport, Findings
from fedify_netlify.operations.kv.bulk import WIDTH, Bulk, StageProgress, add_finding, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.selection import Selection, backlog_of
from fedify_netlify.operations.kv.staging import Staging, State


async def look_up(kv: KvStore, key: KvKey) -> KvEntry | None:
    """`kv.get_entry`, without creating the store's table."""
    return await kv.get_entry(key) if await admin_of(kv).is_set_up() else None


async def list_entries(
    kv: KvStore,
    prefix: Sequence[str] = (),
    *,
    exclude_caches: bool = False,
    unreadable: Callable[[StoredFormatError], None] | None = None,
    requests_per_minute: float | None = None,
    runtime: Runtime | None = None,
) -> AsyncGenerator[KvEntry]:
    """`kv.list` at a request rate. `unreadable` takes a damaged entry's error in place of you."""
    store = PacedStore(kv, Bulk(Findings(), requests_per_minute, runtime))
    selection = Selection(prefix, exclude_caches)
    if not store.admin.reads_singly:
        async for entry in store.list(selection.prefix):
            if selection.takes(entry.key):
                yield entry
        return

    async def read(key: KvKey) -> KvEntry | None:
        try:
            return await store.get(key)
        except StoredFormatError as error:
            if unreadable is None:
                raise
            unreadable(error)
            return None

    keys = (key async for key in store.paced(store.kv.list_keys(prefix)) if selection.takes(key))
    async with aclosing(map_ahead(read, keys, WIDTH)) as found:
        async for live in found:
            if live:
                yield live


async def delete_prefix(
    kv: KvStore,
    prefix: Sequence[str],
    *,
    confirm: Callable[[DeleteReport], bool] | None = None,
    requests_per_minute: float | None = None,
    progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> DeleteReport:
    """Deletes the live entries under a prefix: those that `confirm` was shown, and no later one."""
    prefix = as_key(prefix)
    report = DeleteReport()
    bulk = Bulk(report.failed, requests_per_minute, runtime)
    store = PacedStore(kv, bulk)
    counter = StageProgress(progress, "reading")

    def stage(key: KvKey, remark: str = "unreadable") -> None:
        if staging.add(KvEntry(key, None)):
            add_finding(report.entries, key, remark)
        counter.advance()

    async def delete(entry: KvEntry) -> None:
        with bulk.attempt(entry.key):
            await store.delete(entry.key)
            report.deleted += 1
        counter.advance()

    with Staging() as staging:
        await store.scan(prefix, lambda _: True, lambda e: stage(e.key, backlog_of(e) or ""), stage)
        if report.entries and confirm and not confirm(report):
            return report
        counter = StageProgress(progress, "deleting", report.entries.count)
        with carrying_out(report):
            await bulk.each(staging.entries(State.NEW), delete)
    return report
