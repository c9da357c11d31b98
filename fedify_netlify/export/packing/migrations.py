"""Runs Django's migrations in a deploy's build, so that they come before its code is live."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from fedify_netlify.config import Site
from fedify_netlify.core.previews import current_preview, has_database_branch
from fedify_netlify.core.wire import given
from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.toolchain import in_pack, why_pack_cannot_run

_CODE = "from fedify_netlify.hosts.function import migrating; migrating.main({})"


def migrate(site: Site, pack: Path | None, *, asked: bool, say: Callable[[str], None]) -> None:
    """Only Netlify's own builds do so unasked. Any other may deploy nothing."""
    django = given(site.config.django, None)
    if django is None or pack is None:
        if asked:
            raise BuildError("--migrate needs `django` in the YAML, and an app or a consumer.")
        return
    is_netlifys = os.environ.get("NETLIFY") == "true"
    # A site that only runs tasks belongs to a project that is deployed, and migrated, elsewhere.
    if not (asked or given(django.migrate, bool(given(site.config.apps, None)))):
        if is_netlifys and given(django.migrate, True) and not why_pack_cannot_run():
            _run(pack, say, migrates=False)
        return
    if not asked and not is_netlifys:
        say("no migrations ran, as this is not a build on Netlify. `--migrate` runs them.")
        return
    preview = current_preview(site.runtime)
    if preview and not (is_netlifys and has_database_branch(os.environ, site.root)):
        say(
            f"warning: no migrations ran, as this {preview.context} has no database of its own. "
            "Only the branch that Netlify Database gives its build is migrated."
        )
        return
    if obstacle := why_pack_cannot_run():
        raise BuildError(f"The pack cannot migrate, as {obstacle}. Run `manage.py migrate`.")
    if _run(pack, say, migrates=True):
        raise BuildError(
            "Django's migrations failed, so this deploy must not go live. The build needs the "
            "database's address and the settings' variables. To migrate in another way, set "
            "`django.migrate: false`."
        )


def _run(pack: Path, say: Callable[[str], None], *, migrates: bool) -> int:
    with subprocess.Popen(
        in_pack(pack, _CODE.format(migrates)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            say(line.rstrip())
    return process.returncode
