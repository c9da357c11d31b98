"""Reads pip's variables and configuration files, which uv does not follow by itself.

Ignored, a private index would give way to a stranger's package of the same name on PyPI.
"""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.requirements import option_of

_TRUE = ("1", "on", "true", "y", "yes")
_AS_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "trusted-host": "UV_INSECURE_HOST",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
}


def for_uv(options: list[str], root: Path) -> tuple[list[str], dict[str, str]]:
    """Lines of a requirements file, and variables. `options` are such lines, and go first."""
    settings, lines = _settings(), []
    for line in options:
        option, value = option_of(line)
        if option == "--trusted-host":
            settings["trusted-host"] = f"{settings.get('trusted-host', '')} {value}".strip()
        elif option == "--pre":
            settings["pre"] = "1"
        elif option in ("-i", "--index-url"):
            settings["index-url"] = value
        # No source distribution is built, whatever these say.
        elif option not in ("--no-binary", "--only-binary", "--prefer-binary"):
            lines.append(line)
    if settings.get("no-index", "").lower() in _TRUE or "--no-index" in lines:
        lines = ["--no-index", *(x for x in lines if not x.startswith("--extra-index-url"))]
    else:
        for key in ("index-url", "extra-index-url"):
            lines += (f"--{key} {url}" for url in settings.get(key, "").split())
    # pip passes over a folder that is not there.
    links = settings.get("find-links", "").split()
    lines += (f"--find-links {link}" for link in links if "://" in link or (root / link).exists())
    lines += (f"-c {file}" for file in settings.get("constraint", "").split())
    variables = {name: settings[key] for key, name in _AS_VARIABLES.items() if settings.get(key)}
    if not variables.get("UV_HTTP_TIMEOUT", "1").isdigit():
        del variables["UV_HTTP_TIMEOUT"]
    if settings.get("pre", "").lower() in _TRUE:
        variables["UV_PRERELEASE"] = "allow"
    if any(line.startswith("--extra-index-url") for line in lines):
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
