"""Unblocks an ordering key: skips the sequences that are named, or releases dead ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from fedify_netlify.backend_api.accounting import (
    BulkOutcome,
    RefusedError,
    note_done,
    note_refused,
    note_unconfirmed,
)
from fedify_netlify.backends.netlify.admin.key_facts import (
    KeyFacts,
    current_view,
    events_of,
    facts_now,
)
from fedify_netlify.backends.netlify.admin.sites import NetlifySite, check_context
from fedify_netlify.backends.netlify.admin.status import read_status
from fedify_netlify.backends.netlify.admin.waiting import pause_between_looks, waiting_keys
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.errors import ServiceError
from fedify_netlify.generated.models.queue_reports import WaitingKey
from fedify_netlify.ordering.handover import catch_up
from fedify_netlify.ordering.ledger import state_prefix
from fedify_netlify.ordering.producer import release
from fedify_netlify.ordering.record import Turn


@dataclass
class NetlifyOrderingAdmin:
    site: NetlifySite
    queue: str

    def check_context(self) -> None:
        check_context(self.site, self.queue)

    def check_key(self, key: str) -> None:
        self.site.queues[self.queue].driver.ledger(key)

    def state_prefix(self) -> KvKey:
        return state_prefix(self.site.queues[self.queue].event_name)

    async def keys_in_events(self) -> set[str]:
        async with StateStores(self.site.runtime) as stores:
            events = await events_of(self.site, self.queue, stores)
        if stores.per_deploy:
            async with StateStores(self.site.runtime, site_wide=True) as production:
                events += await events_of(self.site, self.queue, production)
        return {event.position.key for event in events if event.position}

    async def waiting(self, key: str | None, progress: OnProgress | None) -> Sequence[WaitingKey]:
        site, queue = self.site, self.queue
        async with StateStores(site.runtime, progress) as stores:
            if key is None:
                return (await read_status(site, [queue], stores, all_keys=False)).queues[0].keys
            self.check_context()
            events = await events_of(site, queue, stores)
            return await waiting_keys(site, queue, [key], events, stores)

    async def skippable(self, key: str, sequences: range, *, force: bool) -> list[int]:
        site, queue = self.site, self.queue
        view = await current_view(site.queues[queue].driver.ledger(key), site.runtime.now_ms())
        if (reserved := view.state.next_sequence - 1) < sequences[-1]:
            known = f"its last is {reserved}" if reserved else "the store knows no such key"
            raise RefusedError(f"Sequence {sequences[-1]} of {key!r} was never reserved: {known}.")
        wanted = [s for s in sequences if view.turn(s) not in (Turn.RAN, Turn.RELEASED)]
        return await self._lost(key, wanted) if wanted and not force else wanted

    async def skip(self, key: str, sequences: range, *, force: bool) -> list[int]:
        wanted = await self.skippable(key, sequences, force=force)
        if wanted and not force:
            is_local = self.site.runtime.environ.get(LOCAL_URL_VARIABLE)
            await pause_between_looks(cold_start=not is_local)
            wanted = await self._lost(key, wanted)
        await release_and_wake(self.site, self.queue, key, wanted)
        return wanted

    async def _lost(self, key: str, sequences: list[int]) -> list[int]:
        async with StateStores(self.site.runtime) as stores:
            facts = (await facts_now(self.site, self.queue, [key], stores))[key]
        _check_lost(facts, sequences)
        return list(filter(facts.is_open, sequences))

    async def repair(self, plan: Sequence[WaitingKey], outcome: BulkOutcome[WaitingKey]) -> None:
        async with StateStores(self.site.runtime) as stores:
            facts = await facts_now(self.site, self.queue, {w.key for w in plan}, stores)
            for waiting in plan:
                await _repair(self.site, waiting, facts[waiting.key], stores, outcome)


async def release_and_wake(
    site: NetlifySite, queue: str, key: str, sequences: Sequence[int]
) -> None:
    driver = site.queues[queue].driver
    ledger, waiting = driver.ledger(key), driver.waiting()
    if sequences:
        await release(ledger, sequences)
    view = await catch_up(ledger)
    successor = view.next_sequence_to_run
    is_uncarried = view.needs_carrier(successor, site.runtime.now_ms())
    try:
        # Even if one was sent lately: the operator has seen that Netlify does not hold it.
        if is_uncarried and (message := await ledger.parked(successor)):
            await waiting.send(message.event_data, message.event_chain)
    except ServiceError as error:
        raise ServiceError(
            f"Sequence {successor} of {key!r} is free to run, but waking it failed: {error}. "
            "Try again, or leave it to the sweep."
        ) from error


async def still_dead(
    site: NetlifySite, facts: KeyFacts, sequences: Iterable[int], stores: StateStores
) -> list[int]:
    """The last look before a release: with many keys to go through, `facts` may be minutes old."""
    proven = sorted(set(sequences).intersection(facts.dead_sequences))
    if not proven:
        return []

    async def lies_there(sequence: int) -> bool:
        return await stores.read(facts.dead[sequence].ref) is not None

    present = await read_each(lies_there, proven)
    view = await current_view(
        site.queues[facts.queue].driver.ledger(facts.key), site.runtime.now_ms()
    )
    return [s for s in compress(proven, present) if view.turn(s) is not Turn.RUNNING]


async def _repair(
    site: NetlifySite,
    planned: WaitingKey,
    facts: KeyFacts,
    stores: StateStores,
    outcome: BulkOutcome[WaitingKey],
) -> None:
    open_still = set(filter(facts.is_open, planned.dead_sequences))
    if revived := open_still.difference(await still_dead(site, facts, open_still, stores)):
        note_refused(outcome, planned, f"sequence {min(revived)} is no longer provably dead")
        return
    note_unconfirmed(outcome, planned, "its repair was cut short: run it again")
    await release_and_wake(site, planned.queue, planned.key, sorted(open_still))
    note_done(outcome, planned)


def _check_lost(facts: KeyFacts, sequences: Iterable[int]) -> None:
    for sequence in sequences:
        if where := facts.whereabouts(sequence):
            raise RefusedError(
                f"Sequence {sequence} of {facts.key!r} can still be delivered: {where}. Nothing "
                "was skipped. With --force, a Python consumer makes it a dead letter unless it "
                "has started, and @fedify/netlify discards it."
            )
