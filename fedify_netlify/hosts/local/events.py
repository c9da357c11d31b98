"""Events at rest, in Netlify's five states."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.event import NetlifyEvent
from fedify_netlify.hosts.local.database import LocalDatabase

WAITING_STATES = ("pending", "delayed", "hibernating")
STATES = (*WAITING_STATES, "processing", "dead-lettered")

# Why the scheduler passes over a waiting event.
NOT_HELD, NO_CONSUMER, STUCK, RECURRING = range(4)

_DELAYED_FROM_MS = 15_000
_HIBERNATING_FROM_MS = 86_400_000
_WAITING = f"state IN {WAITING_STATES}"


@dataclass(frozen=True, slots=True)
class Row:
    """An event, with its data kept apart as JSON text, and the reason for its last verdict."""

    event: NetlifyEvent
    data: str | None = field(repr=False)
    reason: str = ""
    id: int | None = None

    def changed(self, **members: Any) -> "Row":
        return replace(self, event=self.event.model_copy(update=members))

    def event_data(self) -> Any:
        return None if self.data is None else parse(self.data)

    def text(self) -> str:
        """The event as Netlify stores it."""
        members = json.dumps(self.event.to_wire())
        return members if self.data is None else f'{members[:-1]}, "eventData": {self.data}}}'


class EventTable:
    """An event in `processing` has either started, or waits only for a free place."""

    def __init__(self, database: LocalDatabase) -> None:
        self.database = database

    def save(self, row: Row, state: str, *, held: int = NOT_HELD, key: str | None = None) -> int:
        """Adds the event, or replaces it if it has an id. Returns the id."""
        event = row.event
        due = int(event.delay_until_time or event.enqueued_time)
        priority = int(given(event.priority, 0))
        name = base64.b64encode(event.event_name.encode("latin-1")).decode()
        key = key or (
            f"pr_{50 - priority:03}-du_{due}-qt_{int(event.enqueued_time)}"
            f"/ei_{event.event_id}/en_{name}.json"
        )
        with self.database.transaction():
            self.database.change(
                "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?)",
                *(row.id, state, key, event.event_id, due, priority, held),
                *(json.dumps(row.reason), json.dumps(event.to_wire()), row.data),
            )
            return row.id or int(self.database.rows("SELECT last_insert_rowid()")[0][0])

    def schedule(self, row: Row, due: int, now: int, *, held: int = NOT_HELD) -> int:
        state = WAITING_STATES[
            (due - now >= _DELAYED_FROM_MS) + (due - now >= _HIBERNATING_FROM_MS)
        ]
        return self.save(row.changed(enqueued_time=now, delay_until_time=due), state, held=held)

    def bury(self, row: Row, now: int) -> None:
        self.save(row.changed(enqueued_time=now, delay_until_time=0), "dead-lettered")

    def remove(self, row: Row) -> None:
        self.database.change("DELETE FROM events WHERE id = ?", row.id)

    def where(self, condition: str, *values: object) -> list[Row]:
        statement = f"SELECT event, data, reason, id FROM events {condition}"
        return [
            Row(NetlifyEvent.from_wire(json.loads(event)), data, json.loads(reason), row_id)
            for event, data, reason, row_id in self.database.rows(statement, *values)
        ]

    def in_state(self, state: str) -> list[Row]:
        return self.where("WHERE state = ? ORDER BY id", state)

    def held(self, why: int) -> list[Row]:
        return self.where(f"WHERE {_WAITING} AND held = ? ORDER BY id", why)

    def release(self, why: int) -> int:
        return self.database.change(
            f"UPDATE events SET held = 0 WHERE {_WAITING} AND held = ?", why
        )

    def counts(self) -> dict[str, int]:
        counted = dict(self.database.rows("SELECT state, count(*) FROM events GROUP BY state"))
        return {state: counted.get(state, 0) for state in STATES}

    def next_due(self) -> int | None:
        # One query a state, so that each is a single step in the index.
        statement = "SELECT min(due) FROM events WHERE state = ? AND held = 0"
        times = [self.database.rows(statement, state)[0][0] for state in WAITING_STATES]
        return min((due for due in times if due is not None), default=None)

    def tick(self, now: int, limit: int) -> bool:
        """Lets due events start. Like Netlify's scheduler, lets none if they are over `limit`."""
        move = "UPDATE events SET state = ? WHERE state = ? AND held = 0 AND due < ?"
        with self.database.transaction():
            self.database.change(move, "delayed", "hibernating", now + _HIBERNATING_FROM_MS)
            self.database.change(move, "pending", "delayed", now + _DELAYED_FROM_MS)
            if self.database.rows(
                "SELECT 1 FROM events WHERE state = 'pending' AND held = 0 AND due <= ? "
                "LIMIT 1 OFFSET ?",
                now,
                limit,
            ):
                return False
            self.database.change(move, "processing", "pending", now + 1)
        return True

    def start(self, count: int) -> Sequence[Row]:
        """The highest priorities first, and the oldest among equals."""
        with self.database.transaction():
            rows = self.where(
                "INDEXED BY events_to_start WHERE state = 'processing' AND started = 0 "
                "ORDER BY priority DESC, id LIMIT ?",
                count,
            )
            for row in rows:
                self.database.change("UPDATE events SET started = 1 WHERE id = ?", row.id)
        return rows
