"""Appends to ordering keys from inside a consumer, which may be killed at any request.

An append writes down the sequences that it wants, reserves exactly those, sends, and removes its
note. A note that is left over therefore names all that may be a gap, and the next append to the
key releases those of them that never arrived.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from typing import Any

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import MAX_UPDATE_TRIES, KvKey, KvStore
from fedify_netlify.core.messages import new_id
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import ContentionError, FedifyNetlifyError
from fedify_netlify.generated.models.delivery_records import AppendIntent
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import state as shared
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import Turn

# As long as Netlify keeps the dead letter whose retry would append again.
_TTL = timedelta(days=30)
# An append that takes longer has lost its process.
_ABANDONED_MS = 60_000

Send = Callable[[Sequence[int]], Awaitable[None]]
"""Sends checked messages under these reserved sequences."""


@dataclass(frozen=True)
class NetlifyAppender:
    kv: KvStore
    runtime: Runtime
    ledger: Callable[[str], Ledger]
    prepare: Callable[[Sequence[Mapping[str, Any]], str, timedelta | None], Send]
    skip: Callable[[str, int], Awaitable[None]]

    async def backlogs(self, keys: Collection[str]) -> dict[str, int]:
        ledgers = {ledger.state_key: ledger for ledger in map(self.ledger, keys)}
        used = [ledgers[key] for key in await self.kv._possibly_present(ledgers)]
        states = await read_each(Ledger.read_state, used)
        counts = zip(used, map(shared.unfinished, states), strict=True)
        return {ledger.ordering_key: count for ledger, count in counts if count > 0}

    async def append(
        self,
        key: str,
        messages: Sequence[Mapping[str, Any]],
        *,
        owner: str,
        delay: timedelta | None = None,
    ) -> None:
        ledger, send = self.ledger(key), self.prepare(messages, key, delay)
        owner, note = _digest(owner), (*_notes_of(ledger), new_id())
        await self._close_gaps(ledger, owner)
        try:
            await send(await self._reserve(ledger, note, owner, len(messages)))
        except Exception:
            # This may have been the last attempt, so do not count on a retry to do it.
            with suppress(FedifyNetlifyError):
                await self._close_gaps(ledger, owner)
            raise
        # If this fails, so must the append: the next one would release what is still on its way.
        await self.kv.delete(note)

    async def _reserve(self, ledger: Ledger, note: KvKey, owner: str, count: int) -> range:
        first = (await ledger.read_state()).next_sequence
        is_ours = False

        def take(state: OrderingState) -> OrderingState:
            nonlocal is_ours
            is_ours = state.next_sequence == first
            return shared.reserve_through(state, first + count - 1) if is_ours else state

        for failures in range(1, MAX_UPDATE_TRIES + 1):
            intent = AppendIntent(
                version=1, owner=owner, first=first, count=count, at=self.runtime.now_ms()
            )
            await self.kv.set(note, intent, ttl=_TTL)
            await ledger.update_state(take, repeatable=False)
            if is_ours:
                return _sequences(intent)
            await self.runtime.back_off(failures, first=0.05, longest=1)
            first = (await ledger.read_state()).next_sequence
        await self.kv.delete(note)
        raise ContentionError(f"Other writers kept appending to {ledger.ordering_key!r}.")

    async def _close_gaps(self, ledger: Ledger, owner: str) -> None:
        abandoned: dict[KvKey, range] = {}
        under_way: set[int] = set()
        async for entry in self.kv.list(_notes_of(ledger)):
            intent = read_stored(AppendIntent, entry.value, "The note of an append")
            if intent.owner == owner or self.runtime.now_ms() - intent.at > _ABANDONED_MS:
                abandoned[entry.key] = _sequences(intent)
            else:
                under_way.update(_sequences(intent))
        for note, sequences in abandoned.items():
            # Two appends may want one sequence, and a note does not say which of them got it.
            if under_way.isdisjoint(sequences):
                for sequence in await _missing(ledger, sequences):
                    await self.skip(ledger.ordering_key, sequence)
                await self.kv.delete(note)


async def _missing(ledger: Ledger, sequences: range) -> list[int]:
    """Those that were reserved, and that no consumer has seen."""
    # In this order, as a parked copy goes only after the record knows of its message.
    copies = await asyncio.gather(*[ledger.parked(s, strict=False) for s in sequences])
    view = await ledger.read()
    return [
        sequence
        for sequence, copy in zip(sequences, copies, strict=True)
        if sequence < view.state.next_sequence
        and view.turn(sequence) in (Turn.EARLY, Turn.DUE)
        and not (copy or view.head_of(sequence))
    ]


def _sequences(intent: AppendIntent) -> range:
    return range(intent.first, intent.first + intent.count)


def _notes_of(ledger: Ledger) -> KvKey:
    return (*key_prefixes.APPENDING, ledger.record_key[-1])


def _digest(owner: str) -> str:
    return sha256(owner.encode(errors="replace")).hexdigest()[:32]
