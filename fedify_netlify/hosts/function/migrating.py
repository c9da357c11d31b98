"""For `build`: migrates Django's default database, with the code and packages of the pack."""

import hashlib
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from fedify_netlify.config.django_setup import set_up_django
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.hosts.function.child import as_in_a_function
from fedify_netlify.text.secrets import describe_error

# Django passes over a record of an app that it does not have.
_OUR_RECORDS = "fedify_netlify"


def main() -> None:
    with as_in_a_function():
        try:
            site = Runtime().site
            set_up_django(site.config, site.root)
            _migrate(import_module("django.db").connection)
            status = 0
        except Exception as error:
            print(describe_error(error, None))
            status = 1
    sys.stdout.flush()
    # Threads that the user's code has left must not keep the build.
    os._exit(status)


def _migrate(connection: Any) -> None:
    if connection.vendor in ("unknown", "sqlite"):
        print("warning: no migrations ran, as the settings name no database server in this build.")
        return
    recorder = import_module("django.db.migrations.recorder").MigrationRecorder(connection)
    place = _place(connection.get_connection_params())
    preview, applied = current_preview(Runtime()), recorder.applied_migrations()
    digest = hashlib.sha256(place.encode()).hexdigest()[:20]
    # A branch is a copy, so it has production's mark too, but at another place.
    productions = (_OUR_RECORDS, f"production-{digest}")
    if preview and (place != _branch(connection) or productions in applied):
        print(
            f"warning: no migrations ran, as this {preview.context} has no database of its own. "
            "Only the branch that Netlify Database gives it, at NETLIFY_DB_URL, is migrated."
        )
        return
    if preview and applied and _OUR_RECORDS not in {app for app, _ in applied}:
        print(
            f"warning: no migrations ran, as this {preview.context} cannot tell its database from "
            "production's. That takes one production build that migrates."
        )
        return
    # First, since a migration that fails leaves the earlier ones in place.
    if (mark := (_OUR_RECORDS, "preview") if preview else productions) not in applied:
        recorder.record_applied(*mark)
    import_module("django.core.management").call_command("migrate", interactive=False)


def _branch(connection: Any) -> str | None:
    if connection.vendor != "postgresql" or not (url := os.environ.get("NETLIFY_DB_URL")):
        return None
    driver = connection.Database
    is_psycopg_3 = hasattr(driver, "conninfo")
    parse = driver.conninfo.conninfo_to_dict if is_psycopg_3 else driver.extensions.parse_dsn
    return _place(parse(url))


def _place(parameters: Mapping[str, Any]) -> str:
    # A pooled address and a direct one differ only in this.
    host = str(parameters.get("host", "")).lower().replace("-pooler.", ".")
    name = parameters.get("dbname") or parameters.get("database")
    return f"{host}:{parameters.get('port') or 5432}/{name}"
