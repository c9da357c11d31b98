"""The SQLite file that holds the local platform's blobs and events."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedify_netlify.errors import FedifyNetlifyError, StoredFormatError

FILE_NAME = "local.sqlite3"
VERSION = 1

_READ_ONLY = "It or its folder is read-only, or another user's: make both writable."
_DISK_REMEDIES = {
    sqlite3.SQLITE_FULL: "The disk is full: free some space.",
    sqlite3.SQLITE_IOERR: "The disk may be full, or a quota used up: free some space.",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "Its folder may be read-only or its disk full: make it writable.",
}

_SCHEMA = f"""
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE blobs (
    store TEXT NOT NULL, key TEXT NOT NULL, etag TEXT NOT NULL, modified INTEGER NOT NULL,
    metadata TEXT, body BLOB NOT NULL, PRIMARY KEY (store, key)
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL, key TEXT NOT NULL,
    event_id TEXT NOT NULL, due INTEGER NOT NULL, priority INTEGER NOT NULL,
    started INTEGER NOT NULL DEFAULT 0, held INTEGER NOT NULL DEFAULT 0,
    reason TEXT NOT NULL, event TEXT NOT NULL, data TEXT
);
CREATE INDEX events_by_key ON events (state, key);
CREATE INDEX events_by_id ON events (event_id);
CREATE INDEX events_by_due ON events (state, held, due);
CREATE INDEX events_to_start ON events (started, priority DESC, id) WHERE state = 'processing';
PRAGMA user_version = {VERSION};
COMMIT;
"""


class PlatformBusyError(FedifyNetlifyError):
    """Another local platform has the same directory open."""


class DiskError(FedifyNetlifyError, OSError):
    """The local platform cannot write to its folder."""


class LocalDatabase:
    """One connection that threads take turns at. Without a directory it lives in memory."""

    def __init__(self, directory: Path | None, *, fresh: bool = False) -> None:
        self._lock = threading.RLock()
        self._path = None if directory is None else directory / FILE_NAME
        if self._path:
            _create_privately(self._path)
        try:
            with self._explaining():
                self._connection = _connect(self._path, fresh)
        except sqlite3.Error as error:
            raise StoredFormatError(f"{self._path} cannot be opened ({error}).") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.change("BEGIN")
            with self._explaining(), self._connection:
                yield

    def rows(self, statement: str, *values: object) -> Sequence[Any]:
        with self._lock, self._explaining():
            return self._connection.execute(statement, values).fetchall()

    def change(self, statement: str, *values: object) -> int:
        """Returns how many rows changed."""
        with self._lock, self._explaining():
            return self._connection.execute(statement, values).rowcount

    def setting(self, name: str, default: Any) -> Any:
        """The stored value. `default` becomes it if there is none."""
        self.change("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, default)
        return self.rows("SELECT value FROM settings WHERE name = ?", name)[0][0]

    def store_setting(self, name: str, value: object) -> None:
        self.change("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Only a file that is itself at fault may be called one to delete."""
        try:
            yield
        except sqlite3.Error as error:
            # The low byte is the kind. Errors of Python's own module have no code.
            code, path = getattr(error, "sqlite_errorcode", 0) & 0xFF, self._path
            if path and code == sqlite3.SQLITE_BUSY:
                raise PlatformBusyError(
                    f"Another local platform is using {path.parent}. Stop it first."
                ) from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise StoredFormatError(
                    f"{path} is damaged ({error}). Delete it to start afresh."
                ) from None
            if remedy := _DISK_REMEDIES.get(code):
                raise DiskError(f"{path} cannot be written ({error}). {remedy}") from None
            raise


def _create_privately(path: Path) -> None:
    """Events hold private keys, so neither other users nor git may see them."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        ignore = path.with_name(".gitignore")
        # A full disk may have left it empty.
        if all(other == ignore and not other.stat().st_size for other in path.parent.iterdir()):
            ignore.write_text("*\n")
        path.touch(mode=0o600)


def _connect(path: Path | None, fresh: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path or ":memory:", timeout=0.2, isolation_level=None, check_same_thread=False
    )
    try:
        # The exclusive lock keeps a second platform out, and ends with the process.
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT;"
        )
        if fresh:
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sql%'"
            drops = "".join(f'DROP TABLE "{name}";' for (name,) in connection.execute(tables))
            connection.executescript(f"BEGIN; {drops} PRAGMA user_version = 0; COMMIT; VACUUM;")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0:
            connection.executescript(_SCHEMA)
        elif version != VERSION:
            raise StoredFormatError(
                f"{path} has format {version}, and this release reads {VERSION}. Upgrade "
                "fedify-netlify, or start afresh with `fedify-netlify dev --fresh`."
            )
    except BaseException:
        connection.close()
        raise
    return connection
