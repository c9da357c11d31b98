"""For `build`: migrates Django's default database, with the code and packages of the pack."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from fedify_netlify.config.django_setup import set_up_django
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ConfigError
from fedify_netlify.hosts.function.child import as_in_a_function
from fedify_netlify.text.secrets import describe_error

_NO_SERVER = ("unknown", "sqlite")


def main(migrates: bool) -> None:
    with as_in_a_function():
        try:
            site = Runtime().site
            set_up_django(site.config, site.root)
            (_migrate if migrates else _warn)(import_module("django.db").connection, site.root)
            status = 0
        except Exception as error:
            # Settings that only a function can load have had their warning.
            if migrates:
                print(error if isinstance(error, ConfigError) else describe_error(error, None))
            status = 1
    sys.stdout.flush()
    # Threads that the user's code has left must not keep the build.
    os._exit(status)


def _migrate(connection: Any, root: Path) -> None:
    """In a preview, `build` has made sure that NETLIFY_DB_URL is the preview's own branch."""
    if preview := current_preview(Runtime()):
        if not _is_the_branch(connection):
            print(
                f"warning: no migrations ran, as this {preview.context}'s settings name another "
                "database than its own branch, which is at NETLIFY_DB_URL."
            )
            return
    elif connection.vendor in _NO_SERVER:
        if warning := _judge_without_server(connection, root):
            print("warning:", warning)
        return
    import_module("django.core.management").call_command("migrate", interactive=False)


def _warn(connection: Any, root: Path) -> None:
    """It refuses nothing, since a build that does not migrate need not know the database."""
    try:
        if connection.vendor in _NO_SERVER:
            _judge_without_server(connection, root)
    except ConfigError as error:
        print(f"warning: {error} All is well if only the site's functions have its address.")


def _judge_without_server(connection: Any, root: Path) -> str | None:
    """Refuses a site that would lose its rows, or have no table for its own models.

    Django's own apps are often installed and never used, so their tables alone are no reason.
    """
    migrations = import_module("django.db.migrations.loader").MigrationLoader(None).disk_migrations
    if not migrations:
        return None
    file = _sqlite_file(connection, root)
    is_read_only = file is not None and file.is_relative_to(root)
    if file and is_read_only and file.is_file():
        return f"the database is the packed {file.name}, so a function can only read it."
    lack = "the settings name no database server in this build"
    remedy = "Run `npm install @netlify/database` and read NETLIFY_DB_URL, or name another server."
    if file and not is_read_only:
        raise ConfigError(
            f"Each instance of a function would have its own {file}, and lose it, as {lack}. "
            + remedy
        )
    own = {app for (app, _), each in migrations.items() if _source(each).is_relative_to(root)}
    if own:
        raise ConfigError(
            f"The models of {', '.join(sorted(own))} would have no tables, as {lack}. {remedy}"
        )
    return f"no migrations ran, as {lack}. What needs a table, as the admin does, fails."


def _sqlite_file(connection: Any, root: Path) -> Path | None:
    if connection.vendor != "sqlite" or connection.is_in_memory_db():
        return None
    name = str(connection.settings_dict["NAME"]).removeprefix("file:").partition("?")[0]
    return Path(os.path.normpath(root / name))


def _source(migration: object) -> Path:
    return Path(sys.modules[type(migration).__module__].__file__ or "")


def _is_the_branch(connection: Any) -> bool:
    if connection.vendor != "postgresql" or not (url := os.environ.get("NETLIFY_DB_URL")):
        return False
    driver = connection.Database
    is_psycopg_3 = hasattr(driver, "conninfo")
    parse = driver.conninfo.conninfo_to_dict if is_psycopg_3 else driver.extensions.parse_dsn
    return _place(parse(url)) == _place(connection.get_connection_params())


def _place(parameters: Mapping[str, Any]) -> str:
    # A pooled address and a direct one differ only in this.
    host = str(parameters.get("host", "")).lower().replace("-pooler.", ".")
    name = parameters.get("dbname") or parameters.get("database")
    return f"{host}:{parameters.get('port') or 5432}/{name}"
