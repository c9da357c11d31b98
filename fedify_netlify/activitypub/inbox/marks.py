"""Remembers for a day which activities have been handled, and in whose inbox.

Fedify's mark is for the whole site. It is kept, so that either worker skips what the other has
handled, and a record beside it names the inboxes. A mark with no record stands for all of them.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.inbox_records import HandledInboxes
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_RECORD_PREFIX = (*key_prefixes.INBOX, "handled")
_TTL = timedelta(days=1)
_RECORD_TTL = _TTL + timedelta(minutes=1)
_MOST_INBOXES = 1000
NO_INBOX = ""


@dataclass(frozen=True)
class Mark:
    kv: KvStore
    base_url: str
    activity_id: str

    async def read(self) -> HandledInboxes | None:
        """Where the activity has been handled. None stands for everywhere."""
        if await self.kv.strong().get(self._key) is not True:
            return _nowhere()
        record = await self.kv.strong().get(self._record_key)
        return None if record is None else HandledInboxes.from_wire(record)

    async def reopen(self, undo: "Mark | None") -> None:
        """Lets an undone activity come again: some servers give every such Follow one id."""
        record = HandledInboxes(
            version=1, inboxes=[], undo=or_missing(undo._hash if undo else None)
        )
        await self.kv.set(self._record_key, record, ttl=_RECORD_TTL)

    async def release(self) -> None:
        """Lets it come again, though no Undo has. One that follows must see that it had arrived."""
        record = HandledInboxes(version=1, inboxes=[NO_INBOX])
        await self.kv.set(self._record_key, record, ttl=_RECORD_TTL)

    async def reopen_undo(self, record: HandledInboxes) -> None:
        """A server that reuses a Follow's id also reuses that of its Undo."""
        if undo := given(record.undo, None):
            await self.kv.set((*_RECORD_PREFIX, undo), _nowhere(), ttl=_RECORD_TTL)

    async def set(self, inboxes: list[str | None] | None) -> None:
        """With None it leaves the record as it is."""
        try:
            # The record first: a mark without it would keep the activity from other inboxes.
            if inboxes is not None:
                record = HandledInboxes(version=1, inboxes=inboxes[-_MOST_INBOXES:])
                await self.kv.set(self._record_key, record, ttl=_RECORD_TTL)
            await self.kv.set(self._key, True, ttl=_TTL)
        except Exception as error:
            # A retry would surely repeat the listener. Without the mark, only a resend does.
            logger.warning("Could not mark %r as processed: %s", self.activity_id[:120], error)

    @property
    def _origin(self) -> str:
        return origin_of_id(self.base_url) or self.base_url

    @property
    def _key(self) -> KvKey:
        try:
            return self.kv.check_key(
                (*key_prefixes.ACTIVITY_IDEMPOTENCE, self._origin, self.activity_id)
            )
        except ValueError:
            # A stranger chose the id, and it is more than this store can hold.
            return (*key_prefixes.ACTIVITY_IDEMPOTENCE, self._origin, _digest(self.activity_id))

    @property
    def _record_key(self) -> KvKey:
        return (*_RECORD_PREFIX, self._hash)

    @property
    def _hash(self) -> str:
        return _digest(f"{self._origin}\n{self.activity_id}")


def _nowhere() -> HandledInboxes:
    return HandledInboxes(version=1, inboxes=[])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
