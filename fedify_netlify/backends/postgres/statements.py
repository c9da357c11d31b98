"""The SQL for one table. Keys travel as array literals, and times as microseconds."""

import hashlib

PAGE_ROWS = 500
PURGE_ROWS = 1000
_PAGE_BYTES = 2_000_000
_MAX_NAME_BYTES = 63
LONGEST_SILENCE = "30s"

_NOW = "statement_timestamp()"
_LIVE = f"(t.ttl IS NULL OR t.created + t.ttl > {_NOW})"
# The column also takes NULL parts and nested arrays, which no key has.
_IS_A_KEY = "CASE WHEN array_ndims(t.key) = 1 THEN array_position(t.key, NULL) IS NULL END"
_EXPIRES_MS = "floor(extract(epoch FROM t.created + t.ttl) * 1000)::bigint"
# As Fedify's index has it, so that either one's purge can use the other's index.
_INDEXED_EXPIRY = "timezone('UTC', timezone('UTC', created) + ttl)"
_EXPIRED = f"ttl IS NOT NULL AND {_INDEXED_EXPIRY} <= {_NOW} AND created + ttl <= {_NOW}"
_REPLACE = (
    "ON CONFLICT (key) DO UPDATE "
    "SET value = excluded.value, created = excluded.created, ttl = excluded.ttl"
)


class Statements:
    def __init__(self, table_name: str) -> None:
        self.table = table = _quote_table(table_name)
        digest = hashlib.sha256(f"fedify-netlify {table.rpartition('.')[2]}".encode()).digest()
        # A client that vanished would otherwise keep its lock until TCP gave up, hours later.
        lease = f"SET LOCAL idle_in_transaction_session_timeout = '{LONGEST_SILENCE}'"
        self.lock_set_up = f"{lease}; SELECT pg_advisory_xact_lock({int.from_bytes(digest[:7])})"
        self.lock_table = f"{lease}; LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE"
        self.set_logged = f"ALTER TABLE {table} SET LOGGED"
        self.drop_table = f"DROP TABLE IF EXISTS {table}"
        self.describe = """
            SELECT format('%I.%I', n.nspname, c.relname),
                c.relpersistence = 'p' AND NOT EXISTS (
                    SELECT FROM pg_partition_tree(c.oid) AS tree
                    JOIN pg_class AS part ON part.oid = tree.relid
                    WHERE part.relpersistence <> 'p'),
                c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
                pg_has_role(c.relowner, 'USAGE')
            FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
            WHERE c.oid = to_regclass($1)"""

        self.get = f"""
            SELECT t.value::text, {_EXPIRES_MS} FROM {table} AS t
            WHERE t.key = $1::text[] AND {_LIVE}"""
        self.get_many = f"""
            SELECT t.value::text, {_EXPIRES_MS}
            FROM unnest($1::text[]) WITH ORDINALITY AS wanted (key, place)
            LEFT JOIN {table} AS t ON t.key = wanted.key::text[] AND {_LIVE}
            ORDER BY wanted.place"""
        self.page = f"""
            SELECT key, value::text, expires, found FROM (
                SELECT *, count(*) OVER () AS found,
                    sum(pg_column_size(value)) OVER (ORDER BY key) - pg_column_size(value) AS bytes
                FROM (
                    SELECT t.key, t.value, {_EXPIRES_MS} AS expires FROM {table} AS t
                    WHERE {_under("$1")} AND t.key > $2::text[] AND {_LIVE} AND {_IS_A_KEY}
                    ORDER BY t.key LIMIT {PAGE_ROWS}) AS page) AS sized
            WHERE bytes < {_PAGE_BYTES} ORDER BY key"""

        ttl = _interval("$3::bigint", "$4::bigint")
        insert = f"INSERT INTO {table} AS t (key, value, created, ttl)"
        self.set = f"{insert} VALUES ($1::text[], $2::jsonb, {_NOW}, {ttl}) {_REPLACE}"
        self.create = f"{self.set} WHERE {_LIVE} IS NOT TRUE RETURNING true"
        self.swap = f"""
            UPDATE {table} AS t SET value = $2::jsonb, created = {_NOW}, ttl = {ttl}
            WHERE t.key = $1::text[] AND t.value = $5::jsonb AND {_LIVE} RETURNING true"""
        self.delete = f"DELETE FROM {table} WHERE key = $1::text[]"
        self.delete_if = f"""
            DELETE FROM {table} AS t
            WHERE t.key = $1::text[] AND t.value = $2::jsonb AND {_LIVE} RETURNING true"""

        batch_ttl = _interval("w.lifetime", "NULL::bigint")
        # Rows are taken in key order, so that two batches cannot deadlock.
        self.set_many = f"""
            {insert} SELECT w.key::text[], w.value::jsonb, {_NOW}, {batch_ttl}
            FROM unnest($1::text[], $2::text[], $3::bigint[]) AS w (key, value, lifetime)
            ORDER BY 1 {_REPLACE}"""
        self.delete_many = f"""
            DELETE FROM {table} AS t USING unnest($1::text[]) AS doomed (key)
            WHERE t.key = doomed.key::text[]"""
        self.cas_many = f"""
            WITH w AS (
                SELECT key::text[], expected::jsonb, value::jsonb, lifetime
                FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[])
                    AS given (key, expected, value, lifetime)
            ), verdict AS (
                SELECT bool_and(t.value IS NOT DISTINCT FROM w.expected) AS matched
                FROM w LEFT JOIN {table} AS t ON t.key = w.key AND {_LIVE}
            ), written AS (
                {insert} SELECT w.key, w.value, {_NOW}, {batch_ttl} FROM w, verdict
                WHERE matched AND w.value IS NOT NULL {_REPLACE}
            ), deleted AS (
                DELETE FROM {table} AS t USING w, verdict
                WHERE matched AND w.value IS NULL AND t.key = w.key
            ) SELECT matched FROM verdict"""

        self.count_expired = f"""
            SELECT count(*), coalesce(sum(pg_column_size(value)), 0) FROM {table} AS t
            WHERE {_under("$1")} AND {_EXPIRED}"""
        # FOR UPDATE looks again at a row that a writer has just replaced, and leaves it.
        self.purge = f"""
            WITH doomed AS (
                SELECT key FROM {table} AS t WHERE {_under("$1")} AND {_EXPIRED}
                LIMIT {PURGE_ROWS} FOR UPDATE SKIP LOCKED
            ), gone AS (
                DELETE FROM {table} AS t USING doomed WHERE t.key = doomed.key
                RETURNING pg_column_size(t.value) AS bytes
            ) SELECT count(*), coalesce(sum(bytes), 0) FROM gone"""

    def create_table(self, *, unlogged: bool) -> str:
        return f"""
            CREATE {"UNLOGGED " if unlogged else ""}TABLE IF NOT EXISTS {self.table} (
                key text[] PRIMARY KEY,
                value jsonb NOT NULL,
                created timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
                ttl interval)"""

    def create_index(self, qualified_name: str) -> str:
        digest = hashlib.md5(qualified_name.encode(), usedforsecurity=False).hexdigest()
        return f"""
            CREATE INDEX IF NOT EXISTS idx_fedify_kv_expiry_{digest[:16]}
            ON {self.table} (({_INDEXED_EXPIRY})) WHERE ttl IS NOT NULL"""


def _under(prefix: str) -> str:
    """A range of the primary index: in an array, NULL sorts after every string."""
    return f"t.key >= {prefix}::text[] AND t.key < array_append({prefix}::text[], NULL)"


def _interval(lifetime: str, instant: str) -> str:
    """Hours and seconds, never days, whose length would follow the connection's time zone."""
    span = f"coalesce({lifetime}, {instant} - (extract(epoch FROM {_NOW}) * 1000000)::bigint)"
    return f"make_interval(hours => ({span} / 3600000000)::int, secs => {span} % 3600000000 / 1e6)"


def _quote_table(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError("table_name is a string.")
    parts = name.split(".")
    fits = all(part.isprintable() and 0 < len(part.encode()) <= _MAX_NAME_BYTES for part in parts)
    if len(parts) > 2 or not fits:
        raise ValueError(
            f"{name!r} is not a table's name: write TABLE or SCHEMA.TABLE, each of 1 to "
            f"{_MAX_NAME_BYTES} bytes."
        )
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
