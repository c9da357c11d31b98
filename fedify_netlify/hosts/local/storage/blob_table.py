"""Blobs at rest."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from fedify_netlify.hosts.local.database import LocalDatabase


class StoredBlob(NamedTuple):
    etag: str
    metadata: str | None
    body: bytes


# A blob's key, ETag, size and time of change. Not a class, since a listing makes thousands.
Listed = tuple[str, str, int, int]


def etag_of(body: bytes) -> str:
    return f'"{hashlib.md5(body, usedforsecurity=False).hexdigest()}"'


class BlobTable:
    def __init__(self, database: LocalDatabase, store: str) -> None:
        self._database = database
        self._store = store

    def get(self, key: str) -> StoredBlob | None:
        rows = self._database.rows(
            "SELECT etag, metadata, body FROM blobs WHERE store = ? AND key = ?", self._store, key
        )
        return StoredBlob(*rows[0]) if rows else None

    def put(self, key: str, blob: StoredBlob, now: int) -> None:
        self._database.change(
            "INSERT OR REPLACE INTO blobs (store, key, modified, etag, metadata, body) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            self._store,
            key,
            now,
            *blob,
        )

    def delete(self, key: str) -> None:
        self._database.change("DELETE FROM blobs WHERE store = ? AND key = ?", self._store, key)

    def clear(self) -> int:
        return self._database.change("DELETE FROM blobs WHERE store = ?", self._store)

    def between(self, first: str, end: str, limit: int) -> Sequence[Listed]:
        return self._database.rows(
            "SELECT key, etag, length(body), modified FROM blobs "
            "WHERE store = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?",
            self._store,
            first,
            end,
            limit,
        )


def store_names(database: LocalDatabase) -> list[str]:
    return [name for (name,) in database.rows("SELECT DISTINCT store FROM blobs ORDER BY store")]
