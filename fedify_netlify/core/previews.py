"""Tells whether code is working for a deploy other than the published one."""

from typing import NamedTuple

from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.runtime import Runtime

NO_BRANCH_VARIABLE = "FEDIFY_NETLIFY_NO_DB_BRANCH"
"""A worker sets it for a preview's process, whose NETLIFY_DB_URL is the worker's own."""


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
