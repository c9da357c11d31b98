"""Hands a received activity to its listener, once."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from typing import Any

from fedify_netlify.activitypub.activities import id_of, origin_of_id, short_name, types_of
from fedify_netlify.activitypub.attribution import check_attribution
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.message import InboxMessage
from fedify_netlify.invocation.user_code import accepts

logger = get_logger()

_MARK_PREFIX = ("_fedify", "activityIdempotence")
_MARK_TTL = timedelta(days=1)
_SUPERTYPES = {
    "TentativeAccept": "Accept",
    "TentativeReject": "Reject",
    "Invite": "Offer",
    "Block": "Ignore",
    "Arrive": "IntransitiveActivity",
    "Question": "IntransitiveActivity",
    "Travel": "IntransitiveActivity",
}


class Listeners:
    def __init__(self, kv: KvStore | None) -> None:
        self._kv = kv
        self._by_type: dict[str, Callable[..., Any]] = {}

    def add(self, activity_type: str, listener: Callable[..., Any]) -> None:
        name = short_name(activity_type)
        if not accepts(listener, 2):
            raise TypeError(f"The listener of {name} must be a function of (ctx, activity).")
        if name in self._by_type:
            raise ValueError(f"{name} has a listener already.")
        self._by_type[name] = listener

    async def receive(self, message: InboxMessage, call: Callable[..., Awaitable[Any]]) -> None:
        """`call(listener, activity)` calls a listener with its context."""
        # Where there is a normalised form, it is what the Linked Data signature vouched for.
        activity = given(message.normalized_activity, None) or message.activity
        check_attribution(activity)
        mark = self._mark_key(message.base_url, id_of(activity))
        if self._kv and mark and await self._kv.strong().get(mark) is True:
            return
        types = types_of(activity)
        name = next((name for name in _lineage(types) if name in self._by_type), None)
        if name is None:
            raise DoNotRetry(
                f"There is no listener for {str(types)[:80]}. Add one with @federation.on(TYPE), "
                'or @federation.on("Activity") for all other types.'
            )
        await call(self._by_type[name], activity)
        if self._kv and mark:
            try:
                await self._kv.set(mark, True, ttl=_MARK_TTL)
            except Exception as error:
                # A retry would surely repeat the listener. Without the mark, only a resend does.
                logger.warning("Could not mark %r as processed: %s", mark[-1], error)

    def _mark_key(self, base_url: str, activity_id: str | None) -> KvKey | None:
        if self._kv is None or activity_id is None:
            return None
        prefix = (*_MARK_PREFIX, origin_of_id(base_url) or base_url)
        try:
            return self._kv.check_key((*prefix, activity_id))
        except ValueError:
            # A stranger chose the id, and it is more than this store can hold.
            digest = hashlib.sha256(activity_id.encode(errors="backslashreplace"))
            return (*prefix, digest.hexdigest())


def _lineage(types: list[str]) -> Iterator[str]:
    yield from types
    yield from (_SUPERTYPES[name] for name in types if name in _SUPERTYPES)
    yield "Activity"
