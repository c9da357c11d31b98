"""Hands a received activity to its listener, once."""

import enum
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from fedify_netlify.activitypub.activities import (
    actors_of,
    id_of,
    origin_of_id,
    short_name,
    types_of,
)
from fedify_netlify.activitypub.inbox.attribution import check_attribution
from fedify_netlify.activitypub.inbox.marks import NO_INBOX, Mark
from fedify_netlify.activitypub.shape import standard_form
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.message import InboxMessage
from fedify_netlify.invocation.user_code import accepts

_SUPERTYPES = {
    "TentativeAccept": "Accept",
    "TentativeReject": "Reject",
    "Invite": "Offer",
    "Block": "Ignore",
    "Arrive": "IntransitiveActivity",
    "Question": "IntransitiveActivity",
    "Travel": "IntransitiveActivity",
}


class Effect(enum.Enum):
    """What a built-in handler may return, in place of None."""

    BLOCKED = enum.auto()
    """Its sender is blocked, so the user's listener does not get it."""
    UNDONE = enum.auto()
    """It is an Undo, and what it undoes was in effect."""
    REJECTED = enum.auto()
    """It is a Follow that was rejected, so its id counts as new if it comes again."""


class Listeners:
    def __init__(self, kv: KvStore | None) -> None:
        self.built_in: list[Callable[..., Any]] = []
        """They run for every activity, before its listener, and each may return an Effect."""
        self.count: Callable[[InboxMessage], Awaitable[None]] | None = None
        """Told of each message once, also of one whose activity has been handled before."""
        self._kv = kv
        self._by_type: dict[str, Callable[..., Any]] = {}

    def add(self, activity_type: str, listener: Callable[..., Any]) -> None:
        name = short_name(activity_type)
        if not accepts(listener, 2):
            raise TypeError(f"The listener of {name} must be a function of (ctx, activity).")
        if name in self._by_type:
            raise ValueError(f"{name} has a listener already.")
        self._by_type[name] = listener

    def has(self, activity_type: str) -> bool:
        return activity_type in self._by_type

    async def receive(
        self, message: InboxMessage, call: Callable[..., Awaitable[Any]], *, is_retry: bool
    ) -> None:
        """`call(listener, activity)` calls a listener with its context."""
        activity = vouched_form(message)
        if self.count and not is_retry:
            await self.count(message)
        mark = self._mark(message, id_of(activity))
        handled = await mark.read() if mark else None
        if mark and (handled is None or message.identifier in handled.inboxes):
            return
        types = types_of(activity)
        name = next((name for name in _lineage(types) if name in self._by_type), None)
        # Where our own inbox takes whatever strangers send, that must not pile up as dead letters.
        if name is None and not self.built_in:
            raise DoNotRetry(
                f"There is no listener for {str(types)[:80]}. Add one with @federation.on(TYPE), "
                'or @federation.on("Activity") for all other types.'
            )
        if mark and handled:
            await mark.reopen_undo(handled)
        effects = [await call(hook, activity) for hook in self.built_in]
        # Before the listener, since a retry no longer finds in effect what was undone.
        if effects and (undone := self._mark(message, _undone_id(activity))):
            await _note_undo(undone, mark, was_in_effect=Effect.UNDONE in effects)
        if name is not None and Effect.BLOCKED not in effects:
            await call(self._by_type[name], activity)
        if mark and handled:
            await mark.set(
                [NO_INBOX] if Effect.REJECTED in effects else [*handled.inboxes, message.identifier]
            )

    async def release(self, base_url: str, activity_id: str | None) -> None:
        """For an activity whose effect has ended: its id then counts as new."""
        if self._kv and activity_id:
            await Mark(self._kv, base_url, activity_id).release()

    def _mark(self, message: InboxMessage, activity_id: str | None) -> Mark | None:
        return Mark(self._kv, message.base_url, activity_id) if self._kv and activity_id else None


def vouched_form(message: InboxMessage) -> dict[str, Any]:
    """The activity as listeners get it. Raises DoNotRetry."""
    # Where there is a normalised form, it is what the Linked Data signature vouched for.
    activity = given(message.normalized_activity, None) or message.activity
    check_attribution(activity)
    return standard_form(activity)


async def _note_undo(undone: Mark, undo: Mark | None, *, was_in_effect: bool) -> None:
    if was_in_effect or ((record := await undone.read()) and record.inboxes):
        await undone.reopen(undo)
    # If the undone activity has not arrived yet, this mark has it skipped when it does.
    await undone.set(None)


def _undone_id(activity: dict[str, Any]) -> str | None:
    undone = id_of(activity.get("object")) if "Undo" in types_of(activity) else None
    is_own = undone and origin_of_id(undone) == origin_of_id(actors_of(activity)[0])
    return undone if is_own else None


def _lineage(types: list[str]) -> Iterator[str]:
    yield from types
    yield from (_SUPERTYPES[name] for name in types if name in _SUPERTYPES)
    yield "Activity"
