"""The key-value store on PostgreSQL, in the table format of @fedify/postgres."""

from fedify_netlify.backends.postgres.kv import PostgresKvStore

__all__ = ["PostgresKvStore"]
