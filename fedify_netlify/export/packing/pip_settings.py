"""Reads pip's variables and configuration files, which uv does not follow by itself.

Ignored, a private index would give way to a stranger's package of the same name on PyPI.
"""

import configparser
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.requirement_files import Option

_TAKE_SEVERAL = ("extra-index-url", "find-links", "constraint", "trusted-host")
_TRUE = ("1", "on", "true", "y", "yes")
_AS_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "trusted-host": "UV_INSECURE_HOST",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
}


def for_uv(options: Sequence[Option], root: Path) -> tuple[list[Option], dict[str, str]]:
    """Options for a requirements file, and variables. `options` are the project's, and go first.

    Those about source distributions are left out, since none is built whatever they say.
    """
    settings = _settings()
    several = {name: settings.get(name, "").split() for name in _TAKE_SEVERAL}
    # pip passes over a folder that is not there.
    several["find-links"] = [x for x in several["find-links"] if "://" in x or (root / x).exists()]
    own = {name: [value for key, value in options if key == name] for name in several}
    several = {name: own[name] + values for name, values in several.items()}
    settings |= {**dict(options), "trusted-host": " ".join(several.pop("trusted-host"))}
    lines = []
    if settings.get("no-index", "").lower() in _TRUE:
        lines.append(("no-index", ""))
        several["extra-index-url"] = []
    elif index := settings.get("index-url", "").strip():
        lines.append(("index-url", index))
    lines += ((name, value) for name, values in several.items() for value in values)
    variables = {name: settings[key] for key, name in _AS_VARIABLES.items() if settings.get(key)}
    if not variables.get("UV_HTTP_TIMEOUT", "1").isdigit():
        del variables["UV_HTTP_TIMEOUT"]
    if settings.get("pre", "").lower() in _TRUE:
        variables["UV_PRERELEASE"] = "allow"
    if several["extra-index-url"]:
        # As pip does. A pinned version may be on any of them.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
    return lines, variables


def _settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_files(), "utf-8")
    except (configparser.Error, UnicodeError) as error:
        # Its message would quote a line, which may hold a password.
        source = getattr(error, "source", "pip.conf")
        raise BuildError(f"pip's configuration in {source} cannot be read.") from None
    found = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    found += [(n[4:], value) for n, value in os.environ.items() if n.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in found}


def _files() -> Iterator[Path]:
    """A later one wins."""
    environ, home = os.environ, Path.home()
    if (named := environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return
    if sys.platform == "win32":
        name = "pip.ini"
        shared = [Path(environ.get("PROGRAMDATA", ""), "pip")]
        own = [home / "pip", Path(environ.get("APPDATA", ""), "pip")]
    else:
        name = "pip.conf"
        shared = [Path(d, "pip") for d in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
        shared += [Path("/etc"), Path("/Library/Application Support/pip")]
        own = [home / ".pip", Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
        own.append(home / "Library/Application Support/pip")
    yield from (folder / name for folder in (*shared, *(() if named else own), Path(sys.prefix)))
    if named:
        yield Path(named)
