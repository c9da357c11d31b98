"""Finds the Site of a Django project."""

from functools import cache
from pathlib import Path

from django.conf import settings

from fedify_netlify.config import Site, load
from fedify_netlify.config.loading import CONFIG_VARIABLE, config_in
from fedify_netlify.config.site import hosted_site
from fedify_netlify.core.runtime import Runtime


def site_of_project(path: str | Path | None) -> Site:
    if hosted_site.get():
        return load()
    base = getattr(settings, "BASE_DIR", None)
    path = (
        path or Runtime().environ.get(CONFIG_VARIABLE) or (config_in(Path(base)) if base else None)
    )
    return _shared_site(path or Path.cwd())


@cache
def _shared_site(path: str | Path) -> Site:
    """Django makes a back end for each thread, and all should share their connections."""
    return load(path)
