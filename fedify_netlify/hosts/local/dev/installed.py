"""Finds a project's dependencies among the packages that are installed here."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

from fedify_netlify.export.packing.requirements import named_by, package_name
from fedify_netlify.export.packing.shares import parsed, required_by


def installed_for(lines: Sequence[str], root: Path) -> dict[str, Distribution]:
    """What uv would install for these lines, as far as it is installed here."""

    @cache
    def package(name: str) -> Distribution | None:
        found = None if name == "fedify-netlify" else next(iter(distributions(name=name)), None)
        return _Editable(found, modules) if found and (modules := _linked(found)) else found

    @cache
    def requirements_of(name: str) -> list[Requirement] | None:
        return [*parsed(found.requires or ())] if (found := package(name)) else None

    named = [_with_name(line, root) for line in lines]
    return {n: found for n in required_by(named, requirements_of, {}) if (found := package(n))}


def _with_name(line: str, root: Path) -> str:
    """A path or an address stands for the package that was installed from there."""
    if any(parsed([line])) and not line.endswith(".whl"):
        return line
    place, bracket, extras = line.partition(" ;")[0].partition("[")
    addresses = {place.partition("#")[0], (root / place).resolve().as_uri()}
    for package in distributions():
        if _origin(package).get("url") in addresses:
            return package.name + bracket + extras
    return package_name(named_by(line)) + bracket + extras


def _origin(package: Distribution) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(package.read_text("direct_url.json") or "{}"))
    return {}


def source_folder(package: Distribution) -> Path | None:
    origin = _origin(package)
    return Path(url2pathname(urlsplit(origin["url"]).path)) if "dir_info" in origin else None


def _linked(package: Distribution) -> dict[str, Path]:
    """The modules of an editable install, such as a workspace's member, if they can be told."""
    if not _origin(package).get("dir_info", {}).get("editable"):
        return {}
    names = (package.read_text("top_level.txt") or package_name(package.name)).split()
    specs = [find_spec(name) for each in names if (name := each.replace("-", "_")).isidentifier()]
    files = [Path(spec.origin) for spec in specs if spec and spec.origin]
    paths = [file.parent if file.stem == "__init__" else file for file in files]
    # Without a list of its modules, one of another name beside that one would be lost.
    beside = {file.parent for path in paths for file in path.parent.glob("*/__init__.py")}
    is_whole = package.read_text("top_level.txt") or {f.name for f in beside - {*paths}} <= {
        "tests"
    }
    return {path.name: path for path in paths} if is_whole and len(paths) == len(names) else {}


class _Editable(Distribution):
    """As `build` will install it: with its modules, in place of a .pth file that leads to them."""

    def __init__(self, package: Distribution, modules: dict[str, Path]) -> None:
        self._package, self._modules = package, modules

    def read_text(self, filename: str) -> str | None:
        text = self._package.read_text(filename)
        if filename != "RECORD":
            return text
        metadata = (line for line in (text or "").splitlines() if ".dist-info/" in line)
        return "\n".join([*metadata, *self._modules])

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return self._modules.get(str(path)) or Path(str(self._package.locate_file(path)))
