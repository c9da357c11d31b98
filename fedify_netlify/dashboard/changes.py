"""Shows each change's plan first, and carries it out once however often it is confirmed."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from fedify_netlify.dashboard.board import Board, Change, Form, Notice
from fedify_netlify.dashboard.wording import MISTAKES, explained

Prepare = Callable[[Board, Form], Awaitable[Change]]

_KEPT = 200
_ONCE = "This had been confirmed already, and was not done again."


@dataclass
class Proposal:
    """A change that was asked for. It has a plan, or else an `error`."""

    prepare: Prepare
    fields: Form
    change: Change | None = None
    error: str | None = None
    follows_another: bool = False
    """It takes the place of a plan that had changed by the time it was confirmed."""
    ticket: str = field(default_factory=lambda: secrets.token_hex(8))
    confirmation: "asyncio.Task[Proposal] | None" = None
    notice: Notice | None = None
    """Once it is done."""

    def is_like(self, other: "Proposal") -> bool:
        asks = (self.prepare, self.fields.multi_items(), self.change)
        return asks == (other.prepare, other.fields.multi_items(), other.change)


class Changes:
    """Plans stay here and not in their pages, so Back and a second tab find what became of one."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._requests: dict[str, Proposal] = {}
        # No other change may come between the last look at a plan and its action.
        self._turn = asyncio.Lock()

    def find(self, ticket: str) -> Proposal | None:
        return self._requests.get(ticket)

    async def ask(self, prepare: Prepare, fields: Form) -> Proposal:
        """Two tabs that ask for the same change share its plan."""
        new = await self._planned(Proposal(prepare, fields))
        for old in self._requests.values():
            if new.change and not (old.confirmation or old.follows_another) and old.is_like(new):
                return old
        return self._kept(new)

    async def confirm(self, request: Proposal) -> Proposal:
        """Gives a request that is done, has failed or has a new plan."""
        is_repeat = request.confirmation is not None
        if request.confirmation is None:
            request.confirmation = asyncio.create_task(self._carry_out(request))
        # It goes on if the browser leaves, as it does at a second click.
        result = await asyncio.shield(request.confirmation)
        if is_repeat and result.notice:
            notice = replace(result.notice, lines=[*result.notice.lines, _ONCE])
            return self._kept(replace(result, notice=notice, ticket=secrets.token_hex(8)))
        return result

    async def _carry_out(self, request: Proposal) -> Proposal:
        async with self._turn:
            current = await self._planned(Proposal(request.prepare, request.fields))
            if current.change is None or not current.is_like(request):
                current.follows_another = True
                return self._kept(current)
            try:
                request.notice = await current.change.perform()
            except MISTAKES as error:
                request.error = explained(error)
            finally:
                self._board.readings.note_change()
            return request

    async def _planned(self, request: Proposal) -> Proposal:
        try:
            request.change = await request.prepare(self._board, request.fields)
        except MISTAKES as error:
            request.error = explained(error)
        return request

    def _kept(self, request: Proposal) -> Proposal:
        self._requests[request.ticket] = request
        for old in list(self._requests)[:-_KEPT]:
            del self._requests[old]
        return request
