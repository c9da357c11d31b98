"""Finds the configuration, and makes a Site of it."""

import os
from pathlib import Path

from fedify_netlify.config.site import Site, hosted_site, view_of
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ConfigError

FILE_NAME = "fedify-netlify.yaml"
# `dev` sets it, so that a bare `load()` in its command finds the file that it was given.
CONFIG_VARIABLE = "FEDIFY_NETLIFY_CONFIG"


def load(path: str | os.PathLike[str] | None = None, *, runtime: Runtime | None = None) -> Site:
    """Reads `path`, or fedify-netlify.yaml here or in config/. It needs no credentials.

    In a handler and in the modules that it imports, the Site shares the host's stores and queues.
    """
    host: Site | None = Runtime().site or _hosted(path)
    if host is None:
        from fedify_netlify.config.reading import read_config

        file = find_config(path)
        return Site(read_config(file), project_root(file), path=file.absolute(), runtime=runtime)
    if runtime is None:
        return view_of(host)
    return Site(host.config, host.root, path=host.path, runtime=runtime)


def _hosted(path: str | os.PathLike[str] | None) -> Site | None:
    host = hosted_site.get()
    if host is None or path is None:
        return host
    return host if host.path and host.path.resolve() == find_config(path).resolve() else None


def find_config(path: str | os.PathLike[str] | None = None) -> Path:
    given = Path(path or os.environ.get(CONFIG_VARIABLE) or ".")
    if not given.is_dir():
        if not given.exists():
            raise ConfigError(f"{given} does not exist.")
        return given
    if found := config_in(given):
        return found
    if (misnamed := given / FILE_NAME.replace(".yaml", ".yml")).is_file():
        raise ConfigError(f"There is no {FILE_NAME}, only {misnamed}: rename it, or give its path.")
    raise ConfigError(
        f"There is no {FILE_NAME} in {given.absolute()} or its config/. Give its path with "
        "--config or to load(), or start a project with `fedify-netlify init`."
    )


def config_in(folder: Path) -> Path | None:
    candidates = (folder / FILE_NAME, folder / "config" / FILE_NAME)
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def load_if_present(path: str | os.PathLike[str] | None = None) -> Site | None:
    """None only if no file was named and none is here."""
    named = path or os.environ.get(CONFIG_VARIABLE)
    return load(path) if named or config_in(Path()) else None


def project_root(file: Path) -> Path:
    folder = Path(os.path.abspath(file)).parent
    return folder.parent if folder.name == "config" else folder
