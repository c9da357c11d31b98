"""Retries or deletes dead letters, and checks that it took effect."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.backend_api.accounting import (
    BulkOutcome,
    note_done,
    note_refused,
    note_unconfirmed,
    note_untouched,
)
from fedify_netlify.backend_api.queue_admin import GONE, MAYBE_SENT, SENT, Action, Disposal
from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.backends.netlify.admin import management
from fedify_netlify.backends.netlify.admin.dead_letters import is_released, key_view
from fedify_netlify.backends.netlify.admin.key_facts import facts_now
from fedify_netlify.backends.netlify.admin.management import MAX_IDS
from fedify_netlify.backends.netlify.admin.ordering import release_and_wake, still_dead
from fedify_netlify.backends.netlify.admin.sites import NetlifySite, check_context, context_refusal
from fedify_netlify.backends.netlify.envelopes import message_of, without_position
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.durations import format_duration
from fedify_netlify.durable.notes import BATCH, owed_event
from fedify_netlify.errors import FedifyNetlifyError, OutcomeUnknownError, ServiceError
from fedify_netlify.throttling.limits import without_place

_OUT_OF_REACH = (
    "Netlify finds only the first 1,000 of the site's dead letters, so retry or delete older "
    "ones first"
)
_ASKED = "Netlify was asked, but has not been seen to act"


def retry_refusal(site: NetlifySite, letter: DeadLetter, *, out_of_order: bool) -> str | None:
    config = netlify_settings.netlify_queues(site)[letter.queue]
    if not netlify_settings.takes_event(config, letter.data):
        return "the queue's filter does not take it, so Netlify would drop it"
    if _is_out_of_order(letter) and not out_of_order:
        if letter.released:
            return f"its sequence {letter.sequence} has been released, so it needs --out-of-order"
        return "the YAML has no ordering store that knows its key, so it needs --out-of-order"
    return context_refusal(site, letter.queue)


async def dispose(
    site: NetlifySite, stores: StateStores, letters: Sequence[DeadLetter], disposal: Disposal
) -> AsyncIterator[None]:
    """Netlify finds only its first 1,000 dead letters, so they are listed again for each batch."""
    work, left = _Disposer(site, stores, disposal.wait, disposal.outcome), list(letters)
    while left:
        reachable = await stores.reachable_dead_letters()
        batch = [letter for letter in left if reachable.intersection(letter._copies)][:MAX_IDS]
        if not batch:
            break
        retrying = disposal.action == "retry"
        await (work.retry(batch, disposal.out_of_order) if retrying else work.delete(batch))
        yield
        taken = set(batch)
        left = [letter for letter in left if letter not in taken]
    listed = await management.still_listed(stores, left)
    for letter in left:
        note_refused(disposal.outcome, letter, _OUT_OF_REACH if letter in listed else GONE)


def _is_out_of_order(letter: DeadLetter) -> bool:
    return letter.sequence is not None and letter.released is not False


@dataclass
class _Disposer:
    site: NetlifySite
    stores: StateStores
    wait: timedelta
    outcome: BulkOutcome[DeadLetter]

    async def retry(self, letters: list[DeadLetter], out_of_order: bool) -> None:
        in_place, anew = [], []
        for letter, current in zip(letters, await read_each(self._current, letters), strict=True):
            afresh = without_place(letter.data)
            if refusal := retry_refusal(self.site, current, out_of_order=out_of_order):
                note_refused(self.outcome, letter, refusal)
            elif _is_out_of_order(current):
                anew.append((letter, without_position(afresh)))
            elif afresh is not letter.data or self._function_is_gone(letter):
                anew.append((letter, afresh))
            else:
                in_place.append(letter)
        await self._manage("retry", in_place, _ASKED)
        sent = []
        try:
            for letter, data in sorted(anew, key=lambda pair: pair[0].sequence or 0):
                await self._send(letter, data)
                sent.append(letter)
        except FedifyNetlifyError:
            await self._manage("delete", sent, SENT)
            raise
        await self._manage("delete", sent, SENT)

    async def delete(self, letters: list[DeadLetter]) -> None:
        """The letter is the only proof that its sequence is dead, so the release comes first."""
        blocking: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for letter in letters:
            if letter.released is False and letter.ordering_key and letter.sequence:
                blocking[letter.queue][letter.ordering_key].add(letter.sequence)
        for queue, keys in blocking.items():
            check_context(self.site, queue)
            for key, facts in (await facts_now(self.site, queue, keys, self.stores)).items():
                dead = await still_dead(self.site, facts, keys[key], self.stores)
                await release_and_wake(self.site, queue, key, dead)
        await read_each(self._tell_if_unseen, letters)
        await self._manage("delete", letters, _ASKED)

    async def _tell_if_unseen(self, letter: DeadLetter) -> None:
        """Tells its job that it died, if the sweep has not, since its note is about to go."""
        waiting = self.site.queues[letter.queue].driver.waiting()
        if waiting.notes and isinstance(letter.data, dict):
            note = await waiting.notes.read(letter.id)
            if note is None and isinstance(batch := letter.data.get(BATCH), str):
                note = await waiting.notes.read(batch)
            if note and note.events:
                await waiting.tell_of_death(letter.data)

    async def _current(self, letter: DeadLetter) -> DeadLetter:
        """Its sequence may have been released since it was listed."""
        if not (letter.released is False and letter.ordering_key and letter.sequence):
            return letter
        view = await key_view(self.site, letter.queue, letter.ordering_key)
        return replace(letter, released=is_released(view, letter.sequence))

    def _function_is_gone(self, letter: DeadLetter) -> bool:
        """Netlify retries an event under its function's name, and drops it after a rename."""
        config = netlify_settings.netlify_queues(self.site)[letter.queue]
        if config.consumer is MISSING:
            return False
        return letter.function not in (None, *netlify_settings.function_names(letter.queue, config))

    async def _send(self, letter: DeadLetter, data: object) -> None:
        queue = self.site.queues[letter.queue]
        event = queue.client.prepare(queue.event_name).event(data)
        await self._owe(letter, event.event_id, data)
        note_unconfirmed(self.outcome, letter, MAYBE_SENT)
        status, reason, _ = await queue.client.deliver([event])
        if status == "refused":
            note_untouched(self.outcome, letter)
            await self._settle(replace(letter, id=event.event_id, data=data))
        if reason:
            raise ServiceError(f"The dead letter {letter.id} could not be sent: {reason}.")
        note_unconfirmed(self.outcome, letter, SENT)

    async def _owe(self, letter: DeadLetter, event_id: str, data: object) -> None:
        notes = self.site.queues[letter.queue].driver.waiting().notes
        if notes and notes.covers(message_of(data)):
            await notes.owe([owed_event(event_id, data)], notes.runtime.now_ms())

    async def _settle(self, letter: DeadLetter) -> None:
        """One that died with no verdict still has its note, and the sweep would send it again."""
        if (notes := self.site.queues[letter.queue].driver.waiting().notes) and isinstance(
            letter.data, dict
        ):
            await notes.settle(letter.id, letter.data, None)

    async def _manage(self, action: Action, letters: list[DeadLetter], meanwhile: str) -> None:
        if not letters:
            return
        client = self.site.queues[letters[0].queue].client
        if action == "retry":
            await read_each(lambda letter: self._owe(letter, letter.id, letter.data), letters)
        else:
            await read_each(self._settle, letters)
        for letter in letters:
            note_unconfirmed(self.outcome, letter, meanwhile)
        cause = "it took the request"
        try:
            await management.ask(client, action, [letter.id for letter in letters])
        except OutcomeUnknownError as error:
            cause = str(error)
        except FedifyNetlifyError:
            for letter in letters if meanwhile == _ASKED else ():
                note_untouched(self.outcome, letter)
            raise
        async for letter in management.as_they_go(self.stores, letters, self.wait.total_seconds()):
            note_done(self.outcome, letter)
        if left := sum(letter in self.outcome.unconfirmed for letter in letters):
            raise OutcomeUnknownError(
                f"After {format_duration(self.wait)}, Netlify still lists {left:,} of the dead "
                f"letters that it was asked to {action} ({cause}). It may yet act: list them again."
            )
