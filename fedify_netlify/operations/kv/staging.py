"""Keeps the entries of an operation on disk, so that memory stays bounded."""

import enum
import sqlite3
from collections.abc import Iterator
from typing import Any, Self

from fedify_netlify.core.jsontext import json_equal, parse, parse_long_floats, stringify
from fedify_netlify.core.kv import KvEntry, KvKey, expiry_ms, instant_of

_PAGE_ROWS = 500


class State(enum.IntEnum):
    NEW = enum.auto()
    REPLACING = enum.auto()
    WRITTEN = enum.auto()
    SETTLED = enum.auto()
    SEEN_AGAIN = enum.auto()


class Staging:
    """A context manager. SQLite unlinks the file at once, so a kill leaves no secret behind."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)
        self._failure: sqlite3.Error | None = None
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE entries (key TEXT UNIQUE, state INT, expires INT, value TEXT)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def add(self, entry: KvEntry, state: State = State.NEW) -> bool:
        """False if the key is there already."""
        row = (stringify(entry.key), state, expiry_ms(entry), stringify(entry.value))
        before = self._database.total_changes
        self._run("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", *row)
        return self._database.total_changes > before

    def get(self, key: KvKey) -> KvEntry | None:
        rows = self._run("SELECT key, expires, value FROM entries WHERE key = ?", stringify(key))
        return _entry(*rows[0]) if rows else None

    def state(self, key: KvKey) -> State | None:
        rows = self._run("SELECT state FROM entries WHERE key = ?", stringify(key))
        return State(rows[0][0]) if rows else None

    def mark(self, key: KvKey, state: State) -> None:
        self._run("UPDATE entries SET state = ? WHERE key = ?", state, stringify(key))

    def entries(self, *states: State) -> Iterator[KvEntry]:
        """In the order they were added. They may be marked meanwhile."""
        page = f"""
            SELECT rowid FROM entries WHERE rowid > ? AND state IN ({",".join("?" * len(states))})
            ORDER BY rowid LIMIT {_PAGE_ROWS}"""
        row = 0
        while rows := self._run(page, row, *states):
            for (row,) in rows:
                [found] = self._run("SELECT key, expires, value FROM entries WHERE rowid = ?", row)
                yield _entry(*found)

    def _run(self, statement: str, *parameters: object) -> list[Any]:
        # With no journal, a failed write leaves the file damaged: only the first error is true.
        if not self._failure:
            try:
                return self._database.execute(statement, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                self._failure = error
        raise OSError(
            f"The temporary file for the entries failed ({self._failure}). Its disk may be full: "
            "free some space, or set TMPDIR to a folder with more."
        )


def difference(left: KvEntry, right: KvEntry) -> str | None:
    """What differs: "value", "expiry" or nothing. It never quotes a value."""
    # PostgreSQL cannot tell 1e+30 from the same number in digits, and neither can JavaScript.
    if not json_equal(left.value, right.value) and not json_equal(
        parse_long_floats(stringify(left.value)), parse_long_floats(stringify(right.value))
    ):
        return "value"
    return None if expiry_ms(left) == expiry_ms(right) else "expiry"


def _entry(key: str, expires: int | None, value: str) -> KvEntry:
    expires_at = None if expires is None else instant_of(expires)
    return KvEntry(tuple(parse(key)), parse(value), expires_at)
