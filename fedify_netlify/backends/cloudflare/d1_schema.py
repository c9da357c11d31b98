"""The tables of a D1 store: their names, their creation, and the checks on existing ones."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fedify_netlify.errors import StoredFormatError

Rows = Sequence[Mapping[str, Any]]

_GUARD_COLUMNS = [("singleton", "INTEGER", 1), ("cutoff", "INTEGER", 0), ("matched", "INTEGER", 0)]


def check_table_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"table_name must be a string, not {type(name).__name__}.")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
        raise ValueError(
            f"{name!r} cannot name a D1 table: use 1 to 64 ASCII letters, digits or underscores, "
            "with no digit first."
        )
    if name.lower().startswith(("sqlite_", "_cf_")) or name.lower().endswith("_atomic"):
        raise ValueError(
            f"{name!r} cannot name a D1 table: sqlite_*, _cf_* and *_atomic are reserved."
        )


def creation(table: str) -> list[str]:
    return [
        f'CREATE TABLE IF NOT EXISTS "{table}" (\n'
        "  key TEXT PRIMARY KEY NOT NULL,\n  value TEXT NOT NULL,\n  expires INTEGER\n)",
        f'CREATE INDEX IF NOT EXISTS "idx_{table}_expires" ON "{table}" (expires)',
        f'CREATE TABLE IF NOT EXISTS "{table}_atomic" (\n'
        "  singleton INTEGER PRIMARY KEY,\n  cutoff INTEGER NOT NULL,\n"
        "  matched INTEGER NOT NULL\n)",
    ]


def inspection(table: str) -> list[str]:
    """Queries whose results `check_schema` takes."""
    return [
        'SELECT i.name AS "index", i.origin, i."unique", i.partial, c.name, c.coll '
        f"FROM pragma_index_list('{table}') AS i, pragma_index_xinfo(i.name) AS c WHERE c.key",
        f'PRAGMA table_info("{table}_atomic")',
    ]


def check_schema(table: str, indexed: Rows, guard: Rows) -> None:
    """`indexed` has a row for each column of each of the entry table's indexes."""
    index = f"idx_{table}_expires"
    primary = [(_lower(c, "name"), _lower(c, "coll")) for c in indexed if c.get("origin") == "pk"]
    expiry = [
        (_lower(column, "name"), column.get("unique"), column.get("partial"))
        for column in indexed
        if _lower(column, "index") == index.lower()
    ]
    columns = [(_lower(c, "name"), _lower(c, "type").upper(), c.get("pk")) for c in guard]
    nullable = any(not column.get("notnull") and not column.get("pk") for column in guard)
    if primary != [("key", "binary")]:
        fault = f"the primary key of {table} must be the column key alone, with BINARY collation"
    elif expiry != [("expires", 0, 0)]:
        fault = f"{index} must index {table}.expires alone, and be neither unique nor partial"
    elif sorted(columns) != sorted(_GUARD_COLUMNS) or nullable:
        fault = (
            f"{table}_atomic must have exactly singleton INTEGER PRIMARY KEY, cutoff INTEGER NOT "
            "NULL and matched INTEGER NOT NULL"
        )
    else:
        return
    raise StoredFormatError(
        f"The D1 schema does not fit: {fault}. Migrate it, or choose another table name."
    )


def _lower(row: Mapping[str, Any], column: str) -> str:
    return str(row.get(column)).lower()
