"""What the views work with."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Protocol, TypeVar

from starlette.datastructures import ImmutableMultiDict

from fedify_netlify.config import Site
from fedify_netlify.config.site import InConsumer, in_this_process
from fedify_netlify.core.kv import instant_of
from fedify_netlify.dashboard.readings import Readings
from fedify_netlify.dashboard.watching import Watch
from fedify_netlify.dashboard.wording import for_the_page
from fedify_netlify.operations import BulkOutcome
from fedify_netlify.operations.queues.browsing import DeadLetterReader
from fedify_netlify.text.phrases import some

T = TypeVar("T")

PAGE_ROWS = 50
SEARCH_SECONDS = 2
Form = ImmutableMultiDict[str, str]


class LocalClock(Protocol):
    """The clock of `dev`, which can be made to pass quickly."""

    @property
    def ahead(self) -> timedelta: ...

    @property
    def until(self) -> datetime | None:
        """Where it is skipping to."""

    def check(self, step: timedelta) -> None: ...

    def start(self, step: timedelta) -> "Future[None]": ...

    def stop(self) -> None: ...


@dataclass
class Board:
    """One site, as every open tab sees it."""

    site: Site
    readings: Readings
    may_change: bool
    clock: LocalClock | None = None
    problem: str | None = None
    """Why the local platform runs no events."""
    has_yaml: bool = True
    """Without it the site is empty, and a view would say that there is nothing to see."""
    in_consumer: InConsumer = in_this_process
    watch: Watch = field(init=False)
    dead_letters: DeadLetterReader = field(init=False)

    def __post_init__(self) -> None:
        self.watch = Watch(self.site)
        self.dead_letters = DeadLetterReader(self.site)

    def now(self) -> datetime:
        return instant_of(self.site.runtime.now_ms())


@dataclass(frozen=True)
class Visit:
    """One request for a view. `is_refresh` if the page made it by itself."""

    board: Board
    query: Mapping[str, str]
    is_refresh: bool

    async def read(
        self, operation: Callable[..., Awaitable[T]], *arguments: Any, **named: Any
    ) -> T:
        """Calls an operation on the site, unless another tab has just done so."""
        key = repr((operation.__qualname__, arguments, named))
        return await self.board.readings.get(
            key, lambda: operation(self.board.site, *arguments, **named), self.is_refresh
        )

    def patience(self) -> Callable[[], bool]:
        """Tells a search whether to go on. Only a refresh does, so a first visit is quick."""
        until = time.monotonic() + SEARCH_SECONDS * self.is_refresh
        return lambda: time.monotonic() < until and self.board.readings.has_requests_to_spare()

    @property
    def page(self) -> int:
        text = self.query.get("page", "1")
        if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text)):
            raise ValueError("A page is a number from 1.")
        return int(text)

    def paged(self, rows: Sequence[T]) -> dict[str, Any]:
        end = self.page * PAGE_ROWS
        return {"rows": rows[end - PAGE_ROWS : end], "has_more": len(rows) > end}


@dataclass(frozen=True)
class Notice:
    lines: Sequence[str]
    is_good: bool = True
    then: str | None = None
    """The view to go to, in place of the one that the change began in."""

    @classmethod
    def of(cls, outcome: BulkOutcome[T], done: str, label: Callable[[T], str]) -> "Notice":
        troubled = {"Refused": outcome.refused, "Unconfirmed": outcome.unconfirmed}
        lines = [
            f"{fate}: {label(item)}: {for_the_page(why)}"
            for fate in troubled
            for item, why in troubled[fate].items()
        ]
        lines += [f"Untouched: {label(item)}" for item in outcome.untouched]
        return cls([done, *some(lines), *filter(None, [outcome.error])], outcome.complete)


@dataclass(frozen=True)
class Change:
    """Nothing happens until the user has seen `plan`, and has pressed the button named `verb`."""

    verb: str
    plan: Sequence[str]
    perform: Callable[[], Awaitable[Notice]] = field(compare=False)
    basis: object = None
    """What must also be unchanged at the confirmation, where the plan does not spell it out."""
