"""Removes our own entries that have expired, while the site runs."""

import random
from collections.abc import Callable, Iterable
from pkgutil import resolve_name

from fedify_netlify.backend_api.kv_admin import HiddenEntries, admin_of
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.settings import setting, store_references
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.wire import given
from fedify_netlify.durable.id_holders import ID_PREFIX, remove_unheld
from fedify_netlify.durable.job_ids import is_ours, time_in

# No key under these is written again once it has expired, so a plain delete is safe.
_USED_ONCE: list[KvKey] = [
    key_prefixes.JOBS,
    key_prefixes.DEAD_LETTERS,
    key_prefixes.DUE,
    key_prefixes.GAPS,
    key_prefixes.APPENDING,
    key_prefixes.FANOUTS,
]
# A key's limit is written again if its key returns. Should that be just as it is deleted, it only
# forgets that one start, and there can be any number of keys.
_USED_ONCE.append(key_prefixes.KEY_LIMITS)
# What other servers make us remember. To lose one that is written just as it is deleted costs one
# more fetch or try, or lets a repeated activity through.
_OF_STRANGERS = [
    key_prefixes.ACTIVITY_IDEMPOTENCE,
    key_prefixes.SIGNATURE_SCHEMES,
    key_prefixes.INBOX,
    key_prefixes.CIRCUITS,
    key_prefixes.PUBLIC_KEYS,
]
# These never expire, but each account that has left leaves a tombstone.
_TIES = key_prefixes.ACTORS + key_prefixes.TIES
# A killed process may have given these no expiry, so they go with their job. The number says
# which part of the key is the job's id.
_OF_A_JOB = {key_prefixes.JOB_STEPS: 3, key_prefixes.JOB_STATES: 4}
# Another enqueue may take one of these at any moment, and Blobs has no conditional delete.
_REUSED = [key_prefixes.TASK_DEDUPLICATION, key_prefixes.LIMITS, key_prefixes.DEBOUNCE]
_OF_ACTORS = [
    key_prefixes.ACTORS + kind for kind in (key_prefixes.NOTIFICATIONS, key_prefixes.RATES)
]
# A tombstone takes fewer, and has nothing left to free.
_LEAST_BYTES = 50
ROUND = 500


async def clean_for_queue(site: SiteView, name: str) -> None:
    config = site.queue_configs[name]
    actors = [actor for actor in given(site.config.actors, {}).values() if actor.queue == name]
    names = [*store_references(config).values(), *(given(actor.store, "") for actor in actors)]
    stores = [site.stores[store] for store in dict.fromkeys(names) if store]
    keep = milliseconds(parse_duration(setting(config, "jobs", "keep") or "0s"))

    def may_have_expired(key: KvKey) -> bool:
        born = next(filter(None, map(time_in, key[3:5])), 0)
        return born + keep <= site.runtime.now_ms()

    await remove_expired(stores, may_have_expired, has_actors=bool(actors))
    if store := setting(config, "jobs", "store"):
        kv, driver = site.stores[store].strong(), site.queues[name].driver

        async def has_job(job_id: str) -> bool:
            """In this order, as its note goes only once it has a record."""
            return bool(
                (is_ours(job_id) and await driver.owed_job(job_id))
                or await kv.get((*key_prefixes.JOBS, driver.name, job_id))
            )

        await remove_unheld(kv, driver.name, site.runtime, keep, has_job)
    if actors:
        # By name, since actors build on this layer.
        await resolve_name("fedify_netlify.config.fediverse:tidy_actors")(site)


async def remove_expired(
    stores: Iterable[KvStore],
    may_have_expired: Callable[[KvKey], bool],
    *,
    has_actors: bool = False,
) -> None:
    """`may_have_expired` spares a request for each key that shows its age."""
    for kv in stores:
        admin = admin_of(kv)
        prefixes: list[KvKey] = [*_USED_ONCE, *_REUSED, *_OF_A_JOB, ID_PREFIX]
        if has_actors:
            prefixes += [*_OF_ACTORS, _TIES]
        # Whichever store holds strangers' entries has the list of servers too, and for longer.
        if has_actors or await kv.get(key_prefixes.SERVERS) is not None:
            prefixes += [key_prefixes.SERVERS, *_OF_STRANGERS]
        for prefix in prefixes:
            if admin.expired_rows:
                while (await admin.expired_rows.purge_expired(prefix)).rows:
                    pass
            elif admin.hidden_entries and prefix not in (*_OF_A_JOB, ID_PREFIX):
                await _clean(kv, admin.hidden_entries, prefix, may_have_expired)
        await _remove_orphans(kv.strong(), may_have_expired)


async def _remove_orphans(kv: KvStore, may_have_expired: Callable[[KvKey], bool]) -> None:
    by_job: dict[KvKey, list[KvKey]] = {}
    for prefix, place in _OF_A_JOB.items():
        async for key in kv.list_keys(prefix):
            if len(key) > place and may_have_expired(key):
                by_job.setdefault((*key_prefixes.JOBS, key[2], key[place]), []).append(key)

    async def remove(job: KvKey) -> None:
        if await kv.get(job) is None:
            await read_each(kv.delete, by_job[job])

    await read_each(remove, by_job)


async def _clean(
    kv: KvStore, hidden: HiddenEntries, prefix: KvKey, may_have_expired: Callable[[KvKey], bool]
) -> None:
    is_reused = prefix in (*_REUSED, *_OF_ACTORS, key_prefixes.SERVERS)

    async def clean(entry: tuple[KvKey, int | None]) -> bool:
        found = await hidden.examine(*entry)
        if found is None or found.kind == "live":
            return False
        if not is_reused:
            await kv.delete(entry[0])
        elif found.shrinkable:
            await hidden.shrink(entry[0], expendable=False)
        return True

    def is_worth_a_look(key: KvKey, size: int | None) -> bool:
        if size is not None and (is_reused or prefix == _TIES):
            is_tombstone = size < _LEAST_BYTES
            if is_tombstone == is_reused:
                return False
        return prefix in _OF_STRANGERS or may_have_expired(key)

    entries = [entry async for entry in hidden.sizes(prefix) if is_worth_a_look(*entry)]
    if prefix not in _OF_STRANGERS:
        await read_each(clean, entries)
        return
    # Each live one costs a request too, and strangers can leave more than a sweep has time for.
    random.shuffle(entries)
    for start in range(0, len(entries), ROUND):
        if sum(await read_each(clean, entries[start : start + ROUND])) < ROUND / 10:
            break
