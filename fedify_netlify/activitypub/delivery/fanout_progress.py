"""Which inboxes of an unfinished fanout have the activity, or an outbox message."""

import hashlib
from datetime import timedelta
from typing import Self

from fedify_netlify.core import key_prefixes
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.generated.models.fanout_progress import FanoutProgress
from fedify_netlify.generated.models.message import FanoutMessage
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# As long as Netlify keeps a dead letter, which may be retried.
_TTL = timedelta(days=30)


class FinishedInboxes:
    def __init__(self, kv: KvStore, key: KvKey, inboxes: list[str]) -> None:
        self._kv = kv
        self._key = key
        self._inboxes = inboxes
        self._stored = False
        self.finished: set[str] = set()

    @classmethod
    async def load(cls, kv: KvStore, fanout: FanoutMessage) -> Self:
        # Sorted, since a store that parks the message may reorder its members.
        inboxes = sorted(fanout.inboxes)
        identity = stringify([fanout.id, given(fanout.activity_id, None), inboxes])
        key = (*key_prefixes.FANOUTS, hashlib.sha256(identity.encode()).hexdigest())
        progress = cls(kv, key, inboxes)
        if (stored := await kv.strong().get(key)) is not None:
            record = read_stored(FanoutProgress, stored, "A fan-out's progress")
            marks = zip(inboxes, record.enqueued, strict=False)
            progress.finished = {inbox for inbox, mark in marks if mark == "1"}
            progress._stored = True
        return progress

    def waiting(self) -> list[str]:
        return [inbox for inbox in self._inboxes if inbox not in self.finished]

    async def save(self) -> None:
        if not self.finished:
            return
        marks = "".join("1" if inbox in self.finished else "0" for inbox in self._inboxes)
        self._stored = True
        try:
            await self._kv.set(self._key, FanoutProgress(version=1, enqueued=marks), ttl=_TTL)
        except Exception as error:
            logger.error("A retry of this fan-out will repeat some inboxes: %s", error)

    async def discard(self) -> None:
        if not self._stored:
            return
        try:
            await self._kv.delete(self._key)
        except Exception as error:
            logger.warning("A finished fan-out's progress is left to expire: %s", error)
