"""The driver's errors as ours. Its own text can quote the address, or a value."""

import psycopg

from fedify_netlify.errors import AuthenticationError, ConfigError, ServiceError

_ADDRESS = "the store's `url`, or NETLIFY_DB_URL"
_REFUSED_LOGIN = ("authentication failed", "no password supplied", "pg_hba.conf", 'role "')
_CAUSES = {
    "Connection refused": "the connection was refused",
    "resolve host": "its host name is unknown",
    "timeout": "it did not answer in time",
    "does not exist": "the database, or a certificate file, does not exist",
    "too many": "it has too many connections",
    "connection slots": "it has too many connections",
    "the database system is": "it is starting or stopping",
    "SSL": "TLS could not be set up",
    "certificate": "its certificate was not accepted",
    "ProactorEventLoop": "psycopg needs asyncio.SelectorEventLoop on Windows",
}


def unreadable_address() -> ConfigError:
    return ConfigError(
        f"PostgreSQL's address is not a connection string. Check {_ADDRESS}: it has the form "
        "postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded."
    )


def connection_failure(error: Exception) -> ServiceError:
    text = str(error)
    if any(phrase in text for phrase in _REFUSED_LOGIN):
        return AuthenticationError(f"PostgreSQL refused the user or password. Check {_ADDRESS}.")
    cause = next((f": {cause}" for phrase, cause in _CAUSES.items() if phrase in text), "")
    return ServiceError(
        f"Could not connect to PostgreSQL{cause}. Check that it is running, and {_ADDRESS}."
    )


def statement_failure(error: psycopg.Error, table: str) -> Exception:
    """For a statement that surely had no effect."""
    state = error.sqlstate or ""
    # The primary message names no value: those stand in the detail and the context.
    said = f"{error.diag.message_primary or type(error).__name__}, SQLSTATE {state or 'unknown'}"
    if state == "54000" and "index row" in said:
        return ValueError(
            "This key is too long for PostgreSQL's index, which takes 2,704 bytes after "
            "compression. Shorten its longest part, or use a hash of it."
        )
    if state.startswith(("22", "54")):
        return ValueError(f"PostgreSQL cannot hold this entry ({said}).")
    if state == "42P01":
        return missing_table(table)
    if state in ("42501", "25006"):
        return AuthenticationError(
            f"PostgreSQL does not let this connection do that to {table} ({said}). Use a "
            "connection string with the right to."
        )
    if state.startswith(("42", "3F")):
        return ConfigError(
            f"{table} cannot be used as a table of Fedify's ({said}). Check the store's `table`."
        )
    return ServiceError(f"PostgreSQL failed a statement on {table} ({said}). Try again later.")


def missing_table(table: str) -> ConfigError:
    return ConfigError(
        f"The table {table} does not exist. Check the store's `table`, or leave out "
        "`initialized` to have it created."
    )
