"""Removes what a store holds of ordering keys that have nothing left to do.

It cannot be done while they are in use: a key that starts again gives out the same sequences.
"""

from collections import defaultdict
from collections.abc import Callable

from fedify_netlify.backend_api import settings
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.config import Site
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import KvEntry, KvKey
from fedify_netlify.errors import ContentionError
from fedify_netlify.generated.models.kv_report import IdleKeysReport
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.operations.kv.bulk import Bulk, StageProgress, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.staging import Staging, State
from fedify_netlify.operations.queues.ordering import ordered_queues
from fedify_netlify.ordering import ledger
from fedify_netlify.ordering.state import is_drained

# Notes about sequences, under the key's hash. They would be wrong once it starts again.
_NOTE_PREFIXES = (ledger.DUE_PREFIX, key_prefixes.APPENDING)


async def collect_idle_keys(
    site: Site,
    store: str,
    *,
    writers_stopped: bool = False,
    confirm: Callable[[IdleKeysReport], bool] | None = None,
    requests_per_minute: float | None = None,
    progress: OnProgress | None = None,
) -> IdleKeysReport:
    """Counts the idle keys of the queues that `store` orders. With `writers_stopped`, removes them.

    A key is idle if all its sequences are over, and no parked message, stored event or dead
    letter names it. Producers and consumers are both writers.
    """
    if store not in site.stores:
        raise ValueError(f"The YAML has no store {store!r}. It has {list(site.stores)}.")
    report = IdleKeysReport()
    paced = PacedStore(site.stores[store], Bulk(report.failed, requests_per_minute, site.runtime))
    with Staging() as staging:
        if await paced.admin.is_set_up():
            await _count(site, store, paced, report, staging, progress)
        report.to_remove = report.idle if writers_stopped else 0
        if report.to_remove and confirm and not confirm(report):
            return report
        with carrying_out(report):
            if report.to_remove:
                counter = StageProgress(progress, "removing", report.to_remove)
                await _remove(paced, report, staging, counter)
    return report


async def _count(
    site: Site,
    name: str,
    store: PacedStore,
    report: IdleKeysReport,
    staging: Staging,
    progress: OnProgress | None,
) -> None:
    counter = StageProgress(progress, "counting")
    parked = await _by_hash(store, ledger.PARKED_PREFIX)
    in_events: set[str] = set()

    def may_be_idle(key: KvKey) -> bool:
        if len(key) != len(ledger.state_prefix("")) + 1:
            return False
        report.keys += 1
        counter.advance()
        return key[-1] not in in_events and _hash_of(key) not in parked

    def note(entry: KvEntry) -> None:
        if is_drained(OrderingState.from_wire(entry.value)):
            report.idle += staging.add(entry)

    for queue, ordering in ordered_queues(site).items():
        config = site.queue_configs[queue]
        if settings.setting(config, "ordering", "store") == name:
            ordering.check_context()
            in_events = await ordering.keys_in_events()
            await store.scan(ordering.state_prefix(), may_be_idle, note)


async def _remove(
    store: PacedStore, report: IdleKeysReport, staging: Staging, counter: StageProgress
) -> None:
    notes = await _by_hash(store, *_NOTE_PREFIXES)

    async def remove(counted: KvEntry) -> None:
        with store.bulk.attempt(counted.key):
            current, digest = await store.get(counted.key), _hash_of(counted.key)
            if current and current.value == counted.value:
                # The state goes last: without it, a record would pass for that of a reset key.
                for key in (*notes.get(digest, ()), (*ledger.RECORD_PREFIX, digest), counted.key):
                    await store.delete(key)
                report.removed += 1
            elif current:
                report.replaced += 1
        if report.replaced:
            raise ContentionError(
                "A writer is still running: it has used a key since the count. Stop every "
                "producer and consumer, and run this again."
            )
        counter.advance()

    await store.bulk.each(staging.entries(State.NEW), remove)


async def _by_hash(store: PacedStore, *prefixes: KvKey) -> dict[str, list[KvKey]]:
    found: dict[str, list[KvKey]] = defaultdict(list)
    for prefix in prefixes:
        async for key in store.paced(store.kv.list_keys(prefix)):
            if len(key) > len(prefix):
                found[key[len(prefix)]].append(key)
    return found


def _hash_of(state_key: KvKey) -> str:
    return ledger.digest_of_key(*state_key[-2:])
