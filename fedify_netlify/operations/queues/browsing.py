"""Shows a queue's events and dead letters a page at a time, reading few beyond that page."""

from collections.abc import Callable
from dataclasses import dataclass

from fedify_netlify.backend_api.queue_admin import Candidate
from fedify_netlify.backend_api.queue_reports import DeadLetter, QueuedEvent
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.config import Site
from fedify_netlify.operations.queues.admins import chosen_queues, open_admins

_READS_A_ROUND = 25


async def list_events(
    site: Site, queue: str | None, state: str | None, name: str | None, start: int, size: int
) -> tuple[list[QueuedEvent], int]:
    """Some of those in a state, or "due", and how many there are. Only Netlify lists its events."""
    async with open_admins(site, chosen_queues(site, queue)) as admins:
        parts = [await admin.events(state, name, slice(start, start + size)) for admin in admins]
    return [event for events, _ in parts for event in events], sum(total for _, total in parts)


@dataclass(frozen=True)
class NewestLetters:
    read: list[DeadLetter]
    """The newest, newest first."""
    total: int


class DeadLetterReader:
    """It keeps what it has read, so that a long list is counted by cause once and not each time."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[tuple[str, float], DeadLetter] = {}

    async def read(
        self, queue: str | None, at_least: int, may_go_on: Callable[[], bool]
    ) -> NewestLetters:
        async with open_admins(self._site, chosen_queues(self._site, queue)) as admins:
            found = [c for a in admins for c in await a.dead_letters(required=queue is not None)]
            found.sort(key=lambda candidate: (candidate.died_at, candidate.id), reverse=True)
            listed = set(map(_name_of, found))
            self._known = {
                name: letter
                for name, letter in self._known.items()
                # One that holds its key up may be released at any time.
                if letter.released is not False
                and (name in listed or queue not in (None, letter.queue))
            }
            letters: list[DeadLetter | None] = []
            while batch := found[len(letters) : len(letters) + _READS_A_ROUND]:
                is_known = all(_name_of(candidate) in self._known for candidate in batch)
                if not (is_known or len(letters) < at_least or may_go_on()):
                    break
                letters += await read_each(self._letter, batch)
        return NewestLetters(list(filter(None, letters)), len(found) - letters.count(None))

    async def _letter(self, candidate: Candidate) -> DeadLetter | None:
        if letter := self._known.get(_name_of(candidate)) or await candidate.read():
            self._known[_name_of(candidate)] = letter
        return letter


def _name_of(candidate: Candidate) -> tuple[str, float]:
    return candidate.id, candidate.died_at
