"""Tries the compare-and-set that ordering, deduplication, jobs and limits rest on."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.backend_api.traits import CAS_SECTIONS
from fedify_netlify.config import Site
from fedify_netlify.core.kv import ABSENT, OWN_PREFIX, CasKvStore, KvKey
from fedify_netlify.errors import FedifyNetlifyError, MissingCredentialsError
from fedify_netlify.generated.models.doctor_report import DoctorCheck

_RACERS, _ROUNDS = 6, 3
# As large as the largest event. It compresses well, which can make a proxy change its ETag.
_LARGE_CHARACTERS = 500_000
# For the entry of a run that was killed.
_TTL = timedelta(hours=1)
_DELETING_SECONDS = 10
_UNSAFE = "give the queue another store, such as a postgres one"

Trial = Callable[[CasKvStore, KvKey, Checking], Awaitable[DoctorCheck]]


def coordinating_stores(site: Site) -> list[str]:
    queues = site.queue_configs.values()
    sections = [getattr(queue, section) for queue in queues for section in CAS_SECTIONS]
    used = {getattr(section, "store", None) for section in sections}
    return [name for name in site.store_configs if name in used]


async def check_store(site: Site, name: str, seconds: float) -> list[DoctorCheck]:
    trials = {"cas-race": _race, "cas-large": _large_value}
    return [await _try(site, name, Checking(c, name), t, seconds) for c, t in trials.items()]


async def _try(site: Site, name: str, check: Checking, trial: Trial, seconds: float) -> DoctorCheck:
    key = (*OWN_PREFIX, "doctor", str(uuid.uuid4()))
    try:
        store = site.stores[name]
        if not admin_of(store).outlives_process:
            return check.not_checked("each process has its own memory store")
        if not hasattr(store, "cas"):
            return check.not_checked("this kind of store has no compare-and-set")
        try:
            async with asyncio.timeout(seconds):
                return await trial(store.strong(), key, check)
        finally:
            with suppress(FedifyNetlifyError, TimeoutError):
                await asyncio.wait_for(store.delete(key), _DELETING_SECONDS)
    except MissingCredentialsError as error:
        return check.failed(error, "give this command the store's credentials")
    except FedifyNetlifyError as error:
        return check.failed(error, "check the store's address, credentials and limits")
    except TimeoutError:
        cause = f"compare-and-set did not finish in {seconds:g} s"
        return check.failed(cause, f"check that the store can be reached. If it can, {_UNSAFE}")


async def _race(store: CasKvStore, key: KvKey, check: Checking) -> DoctorCheck:
    """The first round creates the entry, and the others replace it."""
    current: object = ABSENT
    for round_ in range(_ROUNDS):
        values = [f"{round_}.{racer}" for racer in range(_RACERS)]
        # All must have ended before the entry is deleted.
        results = await asyncio.gather(
            *(store.cas(key, current, value, ttl=_TTL) for value in values), return_exceptions=True
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result
        winners = [value for value, won in zip(values, results, strict=True) if won]
        if len(winners) != 1:
            return check.failed(f"{len(winners)} of {_RACERS} racing writers won, not 1", _UNSAFE)
        if (current := await store.get(key)) != winners[0]:
            return check.failed("after a race, the value is not the winner's", _UNSAFE)
    return check.ok(f"one of {_RACERS} writers won each of {_ROUNDS} races")


async def _large_value(store: CasKvStore, key: KvKey, check: Checking) -> DoctorCheck:
    first, second = "a" * _LARGE_CHARACTERS, "b" * _LARGE_CHARACTERS
    size = f"a value of {_LARGE_CHARACTERS // 1000} KB"
    if not await store.cas(key, ABSENT, first, ttl=_TTL) or await store.get(key) != first:
        return check.failed(f"{size} was not stored as written", _UNSAFE)
    if not await store.cas(key, first, second, ttl=_TTL) or await store.get(key) != second:
        return check.failed(f"{size} could not be replaced", _UNSAFE)
    if await store.cas(key, first, "stale", ttl=_TTL):
        return check.failed(f"a stale writer replaced {size}", _UNSAFE)
    return check.ok(f"{size} was replaced, and a stale writer refused")
