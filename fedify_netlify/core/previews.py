"""Tells whether code is working for a deploy other than the published one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.runtime import Runtime

DRIVER_VARIABLE = "NETLIFY_DB_DRIVER"
"""Netlify sets it for an invocation whenever it gives that invocation NETLIFY_DB_URL."""
_DATABASE_PACKAGES = ("@netlify/database", "@netlify/db")


class Preview(NamedTuple):
    """A deploy preview, a branch deploy or a preview server."""

    context: str
    deploy_id: str | None
    url: str | None
    """Its own address. The variable URL is production's, even there."""


def current_preview(runtime: Runtime, event: WorkloadEvent | None = None) -> Preview | None:
    """The running event goes before the variables, since one worker serves every deploy."""
    if (event := event or current_event.get()) and event.deploy_context:
        found = event.deploy_context, event.headers.get("x-nf-deploy-id"), event.deploy_url
    else:
        environ = runtime.environ
        found = environ.get("CONTEXT", ""), environ.get("DEPLOY_ID"), environ.get("DEPLOY_URL")
    return None if found[0] in ("", "production", "dev") else Preview(*found)


def preview_url(runtime: Runtime) -> str | None:
    preview = current_preview(runtime)
    return preview.url if preview else None


def has_database_branch(environ: Mapping[str, str], root: Path) -> bool:
    """Whether a preview's NETLIFY_DB_URL is its own branch, in a function or in a build.

    One that was set by hand is the same in every deploy, and so is production's.
    """
    # A database's branch is named after git's, and this is the name of the live one.
    if "production" in map(environ.get, ("BRANCH", "HEAD", "NETLIFY_BRANCH")):
        return False
    if environ.get("NETLIFY") == "true":
        return uses_netlify_database(root)
    return bool(environ.get(DRIVER_VARIABLE))


def uses_netlify_database(root: Path) -> bool:
    """As Netlify's build decides it, which then replaces any NETLIFY_DB_URL with its own."""
    files = (folder / "package.json" for folder in (root, *root.parents))
    try:
        package = json.loads(next(filter(Path.is_file, files)).read_bytes())
        listed = {*package.get("dependencies", ()), *package.get("devDependencies", ())}
    except (StopIteration, OSError, ValueError, AttributeError, TypeError):
        return False
    return not listed.isdisjoint(_DATABASE_PACKAGES)
