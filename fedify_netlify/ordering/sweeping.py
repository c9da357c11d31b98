"""What the sweep does for a key that has parked messages. It runs none of them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.wire import given
from fedify_netlify.durable.sweep import Mend, NextLook
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.generated.models.ordering_record import ParkedMessage
from fedify_netlify.generated.models.owed import Gap
from fedify_netlify.ordering import gaps, handover
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering.gaps import GapPolicy
from fedify_netlify.ordering.ledger import Ledger, first_copy, parked_by_key
from fedify_netlify.ordering.record import Turn, View

_LEFTOVERS_A_ROUND = 100
# A skip in TypeScript wakes nobody, so a key is looked at now and then even if nothing is due. The
# longer it has waited, the rarer that is.
_LONGEST_AT_A_GAP_MS = 15 * 60_000
_LONGEST_MS = 86_400_000


@dataclass(frozen=True)
class KeySweep:
    kv: CasKvStore
    ledger: Callable[[str], Ledger]
    waiting: Waiting
    gaps: GapPolicy | None

    async def find(self, lateness: int) -> dict[str, Mend]:
        policy = self.gaps and replace(self.gaps, lateness=lateness)
        return {
            f"key {digest}": partial(self._mend, digest, sorted(parked), policy)
            for digest, parked in (await parked_by_key(self.kv)).items()
        }

    async def _mend(
        self, digest: str, parked: list[int], policy: GapPolicy | None
    ) -> NextLook | None:
        now = self.waiting.runtime.now_ms
        if (found := await first_copy(self.kv, digest, parked)) is None:
            return NextLook(now())
        key, copy = found
        if copy.event_name.lower() != self.waiting.queue:
            return None
        if self.waiting.context and copy.context != self.waiting.context:
            # It would send production's work to a preview.
            return None
        ledger = self.ledger(key)
        while True:
            view = await handover.wake(ledger, self.waiting)
            parked, at = await self._clear_leftovers(ledger, view, parked), now()
            end = await gaps.release_overdue(ledger, policy, view, parked, at) if policy else None
            if end != at:
                break
        return _next_look(key, view, parked, end, at, at - copy.parked_at) if parked else None

    async def _clear_leftovers(self, ledger: Ledger, view: View, parked: list[int]) -> list[int]:
        """Deals with parked messages whose turn has passed. Returns the sequences still parked."""
        passed = [s for s in parked if view.turn(s) in (Turn.RAN, Turn.RELEASED)]
        dead: dict[int, ParkedMessage] = {}
        gone: set[int] = set()

        async def clear(sequence: int) -> None:
            has_run = view.turn(sequence) is Turn.RAN
            message = await ledger.parked(sequence, strict=not has_run)
            if message and has_run:
                digest = records.digest_of(message.event_data)
                has_run = records.ran_this(view.record, sequence, digest)
            if has_run:
                await ledger.unpark(sequence)
            if message and not has_run:
                dead[sequence] = message
            else:
                gone.add(sequence)

        await asyncio.gather(*map(clear, passed[:_LEFTOVERS_A_ROUND]))
        if dead:
            # The new events become their dead letters.
            await handover.hand_over(ledger, self.waiting, dead)
        return [sequence for sequence in parked if sequence not in gone]


def _next_look(
    key: str, view: View, parked: list[int], gap_end: int | None, now: int, waited: int
) -> NextLook:
    sequence = view.next_sequence_to_run
    head = view.head_of(sequence)
    is_on_its_way = sequence in parked and view.needs_carrier(sequence, now)
    if view.claim or parked[0] < sequence or is_on_its_way:
        return NextLook(now)
    if head and head.parked is True:
        return NextLook(now + min(waited // 4, _LONGEST_MS), is_idle=True)
    if head and (expected_by := given(head.expected_by, 0)) > now:
        return NextLook(min(expected_by, now + min(waited // 4, _LONGEST_MS)))
    if gap_end is None:
        at = now + min(waited // 4, _LONGEST_AT_A_GAP_MS)
        return NextLook(at, is_idle=True, gap=Gap(key=key, sequence=sequence))
    longest = max(_LONGEST_AT_A_GAP_MS, min((gap_end - now) // 8, _LONGEST_MS))
    return NextLook(min(gap_end, now + min(waited // 4, longest)))
