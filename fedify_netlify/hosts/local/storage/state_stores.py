"""Shows events as the blobs of Netlify's state stores."""

import re
from collections.abc import Sequence

from pydantic_core import MISSING

from fedify_netlify.backends.netlify.blobs import encode_metadata
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.generated.models.event import NetlifyEvent
from fedify_netlify.hosts.local.events import STATES, Row
from fedify_netlify.hosts.local.storage.blob_table import Listed, StoredBlob, etag_of
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher
from fedify_netlify.http.messages import Refusal

_NAME = re.compile(rf"(?:site|deploy:[^:]+):async-workloads-state-({'|'.join(STATES)})")


def state_of(store: str) -> str | None:
    match = _NAME.fullmatch(store)
    return match[1] if match else None


class StateStore:
    def __init__(self, dispatcher: Dispatcher, state: str) -> None:
        self._dispatcher = dispatcher
        self._events = dispatcher.events
        self._state = state

    def get(self, key: str) -> StoredBlob | None:
        for row in self._events.where("WHERE state = ? AND key = ?", self._state, key):
            body = row.text().encode()
            metadata = encode_metadata({"eventId": row.event.event_id, "state": self._state})
            return StoredBlob(etag_of(body), metadata, body)
        return None

    def put(self, key: str, blob: StoredBlob, now: int) -> None:
        """Netlify's JavaScript client writes an event with a long delay here itself."""
        try:
            event = NetlifyEvent.from_wire(parse(blob.body))
            data = None if event.event_data is MISSING else stringify(event.event_data)
            self.delete(key)
            self._events.save(Row(event, data).changed(event_data=MISSING), self._state, key=key)
        except (ValueError, OverflowError):
            raise Refusal(400, "a state store takes only Async Workloads events") from None
        self._dispatcher.wake()

    def delete(self, key: str) -> None:
        statement = "DELETE FROM events WHERE state = ? AND key = ?"
        self._events.database.change(statement, self._state, key)

    def clear(self) -> int:
        return self._events.database.change("DELETE FROM events WHERE state = ?", self._state)

    def between(self, first: str, end: str, limit: int) -> Sequence[Listed]:
        keys = self._events.database.rows(
            "SELECT key, max(due) FROM events WHERE state = ? AND key >= ? AND key < ? "
            "GROUP BY key ORDER BY key LIMIT ?",
            *(self._state, first, end, limit),
        )
        now = self._dispatcher.clock.now_ms()
        return [
            (key, blob.etag, len(blob.body), min(due, now))
            for key, due in keys
            if (blob := self.get(key))
        ]
