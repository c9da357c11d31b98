"""The statements of a D1 store. Parameters are strings, the one type that REST is sure to keep.

A batch cannot branch, so a write keeps its state in a guard row: the instant against which all
expiry is judged, and whether every expectation has held so far.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from fedify_netlify.backends.cloudflare.keys import encode_key
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.kv import Expiry, KvKey, epoch_ms

PAGE_ROWS = 1000
READ_BYTES = 8 * 1024 * 1024
PURGE_ROWS = 100
LONGEST_TTL = timedelta(milliseconds=8.64e15)

_NOW = "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
_SIZE = "octet_length(key) + octet_length(value)"
_LIVE = f"(expires IS NULL OR expires > {_NOW})"
_BETWEEN = "key > ?1 COLLATE BINARY AND key < ?2 COLLATE BINARY"
# Qualified, so that a table of the same name cannot hide the function.
_LISTED = "key COLLATE BINARY IN (SELECT value FROM temp.json_each(?1))"
# JavaScript has one kind of number.
_NODES = "SELECT fullkey, replace(type, 'integer', 'real'), atom FROM temp.json_tree"
_EQUALS_EXPECTED = (
    "CASE WHEN e.value = ?2 COLLATE BINARY THEN 1 WHEN json_valid(e.value) AND json_valid(?2) THEN "
    f"NOT EXISTS ({_NODES}(e.value) EXCEPT {_NODES}(?2)) AND "
    f"NOT EXISTS ({_NODES}(?2) EXCEPT {_NODES}(e.value)) ELSE 0 END"
)


class Statement(NamedTuple):
    sql: str
    params: tuple[str, ...] = ()


class D1Sql:
    """Keys are encoded and values are JSON text. `keys` is a JSON array of encoded keys."""

    def __init__(self, table: str) -> None:
        self._table = f'"{table}"'
        self._guard = f'"{table}_atomic"'
        self._matched = f"FROM {self._guard} WHERE singleton = 1 AND matched = 1"

    def get(self, key: str) -> Statement:
        return Statement(
            f"SELECT key, value, expires FROM {self._table} "
            f"WHERE key = ?1 COLLATE BINARY AND {_LIVE}",
            (key,),
        )

    def snapshot(self, keys: str) -> Statement:
        """Over the budget, values come back null rather than be sent."""
        return Statement(
            f'WITH "live rows" AS MATERIALIZED (SELECT key, {_SIZE} AS size FROM {self._table} '
            f"WHERE {_LISTED} AND {_LIVE}) SELECT e.key AS key, e.expires AS expires, "
            f'CASE WHEN (SELECT sum(size) FROM "live rows") <= {READ_BYTES} THEN e.value END '
            f'AS value FROM "live rows" AS r CROSS JOIN {self._table} AS e '
            "ON e.key = r.key COLLATE BINARY",
            (keys,),
        )

    def page(self, after: str, before: str) -> Statement:
        """`found` looks one row past the page, so that the last page is known to be the last."""
        return Statement(
            f'WITH "live rows" AS MATERIALIZED (SELECT key, {_SIZE} AS size FROM {self._table} '
            f"WHERE {_BETWEEN} AND {_LIVE} "
            f"ORDER BY key COLLATE BINARY LIMIT {PAGE_ROWS + 1}), "
            '"sized rows" AS MATERIALIZED (SELECT key, count(*) OVER () AS found, '
            'sum(size) OVER (ORDER BY key COLLATE BINARY) - size AS earlier FROM "live rows") '
            "SELECT e.key AS key, e.value AS value, e.expires AS expires, r.found AS found "
            f'FROM "sized rows" AS r CROSS JOIN {self._table} AS e ON e.key = r.key COLLATE BINARY '
            f"WHERE r.earlier < {READ_BYTES} ORDER BY r.earlier LIMIT {PAGE_ROWS}",
            (after, before),
        )

    def delete(self, key: str) -> Statement:
        return Statement(f"DELETE FROM {self._table} WHERE key = ?1 COLLATE BINARY", (key,))

    def delete_many(self, keys: str) -> Statement:
        return Statement(f"DELETE FROM {self._table} WHERE {_LISTED}", (keys,))

    def count_expired(self, after: str, before: str) -> Statement:
        return Statement(
            'SELECT count(*) AS "rows", ifnull(sum(octet_length(value)), 0) AS size '
            f"FROM {self._table} WHERE {_BETWEEN} AND expires <= {_NOW}",
            (after, before),
        )

    def purge_expired(self, after: str, before: str) -> Statement:
        return Statement(
            f"DELETE FROM {self._table} WHERE key COLLATE BINARY IN (SELECT key FROM {self._table} "
            f"WHERE {_BETWEEN} AND expires <= {_NOW} LIMIT {PAGE_ROWS}) "
            'RETURNING 1 AS "rows", octet_length(value) AS size',
            (after, before),
        )

    def guarded(self, steps: list[Statement]) -> list[Statement]:
        """The second last statement changes a row if all matched. Otherwise the last one does."""
        expired = (
            f"SELECT key FROM {self._table} WHERE expires <= (SELECT cutoff {self._matched}) "
            f"ORDER BY expires LIMIT {PURGE_ROWS}"
        )
        return [
            Statement(
                f"INSERT INTO {self._guard} (singleton, cutoff, matched) VALUES (1, {_NOW}, 1)"
            ),
            *steps,
            Statement(f"DELETE FROM {self._table} WHERE key COLLATE BINARY IN ({expired})"),
            Statement(f"DELETE {self._matched}"),
            Statement(f"DELETE FROM {self._guard} WHERE singleton = 1"),
        ]

    def expect(self, key: str, expected: str | None) -> Statement:
        live = (
            f"SELECT 1 FROM {self._table} AS e WHERE e.key = ?1 COLLATE BINARY "
            f"AND (e.expires IS NULL OR e.expires > {self._guard}.cutoff)"
        )
        mismatch = f"UPDATE {self._guard} SET matched = 0 WHERE singleton = 1 AND matched = 1 AND"
        if expected is None:
            return Statement(f"{mismatch} EXISTS ({live})", (key,))
        return Statement(f"{mismatch} NOT EXISTS ({live} AND {_EQUALS_EXPECTED})", (key, expected))

    def write(self, key: str, text: str | None, expiry: Expiry) -> Statement:
        """A text of None deletes."""
        if text is None:
            return Statement(
                f"{self.delete(key).sql} AND EXISTS (SELECT 1 {self._matched})", (key,)
            )
        if isinstance(expiry, datetime):
            expires, params = "CAST(?3 AS INTEGER)", [str(epoch_ms(expiry))]
        elif expiry is None:
            expires, params = "NULL", []
        elif abs(expiry) > LONGEST_TTL:
            raise ValueError("A ttl on D1 may be 100,000,000 days at most.")
        else:
            expires, params = "cutoff + CAST(?3 AS INTEGER)", [str(milliseconds(expiry))]
        # The alias keeps a table named "excluded" from hiding the new row.
        return Statement(
            f"INSERT INTO {self._table} AS e (key, value, expires) SELECT ?1, ?2, {expires} "
            f"{self._matched} ON CONFLICT (key COLLATE BINARY) "
            "DO UPDATE SET value = excluded.value, expires = excluded.expires",
            (key, text, *params),
        )


def bounds(prefix: KvKey) -> tuple[str, str]:
    """The encoded keys with a prefix lie strictly between these two."""
    start = encode_key(prefix)[:-1]
    return start, start[:-1] + chr(ord(start[-1]) + 1)
