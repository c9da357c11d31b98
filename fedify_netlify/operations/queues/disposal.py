"""Retries or deletes dead letters, and checks that it took effect."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.config import Site
from fedify_netlify.core.accounting import (
    Outcome,
    note_done,
    note_refused,
    note_unconfirmed,
    note_untouched,
    working_on,
)
from fedify_netlify.core.durations import Duration, as_timedelta, format_duration
from fedify_netlify.core.loops import read_each
from fedify_netlify.core.progress import OnProgress
from fedify_netlify.core.queue_reports import DeadLetter
from fedify_netlify.errors import (
    FedifyNetlifyError,
    OutcomeUnknownError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.generated.models.config import NetlifyQueueConfig
from fedify_netlify.netlify import settings as netlify_settings
from fedify_netlify.netlify.admin import management
from fedify_netlify.netlify.admin.management import MAX_IDS, Action
from fedify_netlify.netlify.admin.stored_events import StateStores
from fedify_netlify.netlify.envelopes import ORDERING_MEMBERS
from fedify_netlify.operations.queues.dead_letters import (
    cloudflare_queue,
    is_released,
    view_of,
)
from fedify_netlify.operations.queues.key_facts import facts_now
from fedify_netlify.operations.queues.ordering import release_and_wake, still_dead
from fedify_netlify.operations.queues.reading import (
    check_context,
    context_refusal,
    on_netlify,
)

_WAIT = timedelta(minutes=1)
_GONE = "it is no longer a dead letter"
_OUT_OF_REACH = (
    "Netlify finds only the first 1,000 of the site's dead letters, so retry or delete older "
    "ones first"
)
_ASKED = "Netlify was asked, but has not been seen to act"
_SENT = "it was sent as a new event, but its dead letter may remain: delete that, do not retry it"
_MAYBE_SENT = "it may have been sent, and its dead letter remains"


async def retry_dead_letters(
    site: Site,
    letters: Iterable[DeadLetter],
    *,
    out_of_order: bool = False,
    wait: Duration = _WAIT,
    outcome: Outcome[DeadLetter] | None = None,
    progress: OnProgress | None = None,
) -> Outcome[DeadLetter]:
    """Gives each letter all its attempts again. It is done once it has left the dead letters.

    One whose key has gone on without it is refused, unless `out_of_order` lets it run outside
    its key. `wait` is how long Netlify gets to act. Pass `outcome` to have the counts even after
    a cancellation.
    """
    return await _dispose(site, letters, "retry", out_of_order, wait, outcome, progress)


async def delete_dead_letters(
    site: Site,
    letters: Iterable[DeadLetter],
    *,
    wait: Duration = _WAIT,
    outcome: Outcome[DeadLetter] | None = None,
    progress: OnProgress | None = None,
) -> Outcome[DeadLetter]:
    """Deletes them for good. A sequence that one still blocks is released first."""
    return await _dispose(site, letters, "delete", False, wait, outcome, progress)


def retry_refusal(site: Site, letter: DeadLetter, *, out_of_order: bool = False) -> str | None:
    """Why a retry would lose the letter, or break its key's order."""
    config = site.queue_configs[letter.queue]
    if not isinstance(config, NetlifyQueueConfig):
        return None
    if not netlify_settings.takes_event(config, letter.data):
        return "the queue's filter does not take it, so Netlify would drop it"
    if _is_out_of_order(letter) and not out_of_order:
        if letter.released:
            return f"its sequence {letter.sequence} has been released, so it needs --out-of-order"
        return "the YAML has no ordering store that knows its key, so it needs --out-of-order"
    return context_refusal(site, letter.queue)


async def _dispose(
    site: Site,
    letters: Iterable[DeadLetter],
    action: Action,
    out_of_order: bool,
    wait: Duration,
    outcome: Outcome[DeadLetter] | None,
    progress: OnProgress | None,
) -> Outcome[DeadLetter]:
    chosen = list(letters)
    if not all(isinstance(letter, DeadLetter) for letter in chosen):
        raise TypeError("Pass dead letters, as list_dead_letters() returns them.")
    chosen = list(dict.fromkeys(chosen))
    outcome = Outcome() if outcome is None else outcome
    async with StateStores(site.runtime) as stores:
        work = _Disposal(site, stores, as_timedelta(wait, "wait"), outcome)
        with working_on(outcome, chosen):
            async for batch in work.batches(chosen):
                if not on_netlify(site, batch[0].queue):
                    await work.on_cloudflare(batch[0], action)
                elif action == "retry":
                    await work.retry(batch, out_of_order)
                else:
                    await work.delete(batch)
                if progress:
                    progress(action, len(outcome.done), len(chosen))
    return outcome


def _is_out_of_order(letter: DeadLetter) -> bool:
    return letter.sequence is not None and letter.released is not False


@dataclass
class _Disposal:
    site: Site
    stores: StateStores
    wait: timedelta
    outcome: Outcome[DeadLetter]

    async def batches(self, letters: Sequence[DeadLetter]) -> AsyncIterator[list[DeadLetter]]:
        """Those that Netlify can find. Each batch that goes brings later ones within its reach."""
        left = [letter for letter in letters if on_netlify(self.site, letter.queue)]
        while left:
            reachable = await self.stores.reachable_dead_letters()
            batch = [letter for letter in left if reachable.intersection(letter._copies)][:MAX_IDS]
            if not batch:
                break
            yield batch
            taken = set(batch)
            left = [letter for letter in left if letter not in taken]
        listed = await management.still_listed(self.stores, left)
        for letter in left:
            note_refused(self.outcome, letter, _OUT_OF_REACH if letter in listed else _GONE)
        for letter in letters:
            if not on_netlify(self.site, letter.queue):
                yield [letter]

    async def retry(self, letters: list[DeadLetter], out_of_order: bool) -> None:
        in_place, anew = [], []
        for letter, current in zip(letters, await read_each(self._current, letters), strict=True):
            if refusal := retry_refusal(self.site, current, out_of_order=out_of_order):
                note_refused(self.outcome, letter, refusal)
            elif _is_out_of_order(current):
                anew.append(
                    (letter, {n: v for n, v in letter.data.items() if n not in ORDERING_MEMBERS})
                )
            elif self._function_is_gone(letter):
                anew.append((letter, letter.data))
            else:
                in_place.append(letter)
        await self._manage("retry", in_place, _ASKED)
        sent = []
        try:
            for letter, data in sorted(anew, key=lambda pair: pair[0].sequence or 0):
                await self._send(letter, data)
                sent.append(letter)
        except FedifyNetlifyError:
            await self._manage("delete", sent, _SENT)
            raise
        await self._manage("delete", sent, _SENT)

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
        await self._manage("delete", letters, _ASKED)

    async def on_cloudflare(self, letter: DeadLetter, action: Action) -> None:
        queue = cloudflare_queue(self.site, letter.queue)
        retrying = action == "retry"
        note_unconfirmed(self.outcome, letter, _MAYBE_SENT if retrying else "it may remain")
        try:
            act = queue.resend_dead_letter if retrying else queue.delete_dead_letter
            found = await act(letter.id)
        except (StoredFormatError, ValueError) as error:
            note_refused(self.outcome, letter, str(error))
            return
        if not found:
            note_refused(self.outcome, letter, _GONE)
            return
        note_unconfirmed(self.outcome, letter, _SENT if retrying else "its store still shows it")
        if await queue.get_dead_letter(letter.id) is None:
            note_done(self.outcome, letter)

    async def _current(self, letter: DeadLetter) -> DeadLetter:
        """Its sequence may have been released since it was listed."""
        if not (letter.released is False and letter.ordering_key and letter.sequence):
            return letter
        view = await view_of(self.site, letter.queue, letter.ordering_key)
        return replace(letter, released=is_released(view, letter.sequence))

    def _function_is_gone(self, letter: DeadLetter) -> bool:
        """Netlify retries an event under its function's name, and drops it after a rename."""
        config = self.site.queue_configs[letter.queue]
        if not isinstance(config, NetlifyQueueConfig) or config.consumer is MISSING:
            return False
        return letter.function not in (None, netlify_settings.function_name(letter.queue, config))

    async def _send(self, letter: DeadLetter, data: object) -> None:
        queue = self.site.queues[letter.queue]
        event = queue.client.prepare(queue.event_name).event(data)
        note_unconfirmed(self.outcome, letter, _MAYBE_SENT)
        status, reason = await queue.client.deliver([event])
        if status == "refused":
            note_untouched(self.outcome, letter)
        if reason:
            raise ServiceError(f"The dead letter {letter.id} could not be sent: {reason}.")
        note_unconfirmed(self.outcome, letter, _SENT)

    async def _manage(self, action: Action, letters: list[DeadLetter], meanwhile: str) -> None:
        if not letters:
            return
        client = self.site.queues[letters[0].queue].client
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
