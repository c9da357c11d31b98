"""Reads a project's dependencies from the file that its own tools keep them in."""

import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.requirements import (
    MARKERS,
    Requirements,
    package_name,
    without_credentials,
)

_PYPI = "https://pypi.org/simple"


def own_file(root: Path) -> Path | None:
    """A lock comes first, since it says what was tested."""
    for file in (root / name for name in ("uv.lock", "pylock.toml", "requirements.txt")):
        if file.is_file():
            return file
    # One that only configures tools declares nothing.
    if (file := root / "pyproject.toml").is_file():
        settings = _read(file)
        if "project" in settings or "poetry" in settings.get("tool", {}):
            return file
    return None


def add_project_file(wanted: Requirements, file: Path) -> None:
    try:
        if file.name == "uv.lock":
            wanted.add_lines(_uv_lock(file, wanted), file)
        elif file.name == "pyproject.toml":
            wanted.add_lines(_pyproject(file), file)
        elif file.match("pylock*.toml"):
            wanted.add_lines(_pylock(file), file)
        elif file.suffix in (".lock", ".toml") and _is_another_tools(file):
            raise BuildError(
                f"{file.name} cannot be read. Export it as pylock.toml, and name that."
            )
        else:
            wanted.add_file(file)
    except (KeyError, TypeError, AttributeError) as error:
        raise BuildError(
            f"{file.name} does not have the shape of such a file: {error!r}."
        ) from None


def uv_settings(root: Path) -> object:
    """Those in pyproject.toml, which uv follows when it installs."""
    file = root / "pyproject.toml"
    return _read(file).get("tool", {}).get("uv") if file.is_file() else None


def _is_another_tools(file: Path) -> bool:
    """Rye's requirements.lock is a requirements file."""
    return file.suffix == ".toml" or file.name in ("poetry.lock", "pdm.lock", "Pipfile.lock")


def _pyproject(file: Path) -> Iterator[str]:
    settings = _read(file)
    project, tools = settings.get("project", {}), settings.get("tool", {})
    is_elsewhere = "poetry" in tools or "dependencies" in project.get("dynamic", ())
    if "dependencies" not in project and is_elsewhere:
        raise BuildError(
            f"{file.name} has no `dependencies` under [project]. List them there, or export a "
            "pylock.toml or a requirements.txt."
        )
    lines = project.get("dependencies", [])
    if not isinstance(lines, list):
        raise BuildError(f"In {file.name}, `dependencies` must be a list.")
    sources = set(map(package_name, tools.get("uv", {}).get("sources", {}))) - {"fedify-netlify"}
    for line in lines:
        if package_name(line) in sources:
            # A stranger's package of that name could be on the index.
            raise BuildError(
                f"{package_name(line)} comes from [tool.uv.sources], which only uv follows. Run "
                "`uv lock`, and build from uv.lock."
            )
        yield line


def _uv_lock(file: Path, wanted: Requirements) -> Iterator[str]:
    """Without its groups, this package, and whatever only this package's commands need."""
    from uv import find_uv_bin

    locked = _read(file).get("package", ())
    names = {package["name"] for package in locked}
    for line in _read(file.with_name("pyproject.toml")).get("project", {}).get("dependencies", ()):
        if package_name(line) not in names:
            raise BuildError(f"{file.name} lacks {package_name(line)}. Run `uv lock`.")
        if package_name(line) == "fedify-netlify":
            wanted.add_list([line])
    options = ["--frozen", "--offline", "--no-default-groups", "--no-emit-project", "--color=never"]
    result = subprocess.run(
        [find_uv_bin(), "export", "--format=requirements-txt", "--prune=fedify-netlify", *options],
        cwd=file.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    if result.returncode:
        raise BuildError(f"uv cannot read {file.name}:\n{without_credentials(result.stderr)}")
    registries = {package["source"].get("registry") for package in locked if "source" in package}
    yield from _indexes(file, registries)
    yield from result.stdout.splitlines()


def _pylock(file: Path) -> Iterator[str]:
    lock = _read(file)
    if not str(lock.get("lock-version")).startswith("1."):
        raise BuildError(f"{file.name} has no `lock-version` of 1, which is all that is known.")
    packages = lock.get("packages", ())
    yield from _indexes(file, {package.get("index") for package in packages})
    for package in packages:
        if (marker := _marker(package.get("marker"), lock)) is not None and (
            line := _locked(package, file.parent, marker)
        ):
            yield line


def _marker(marker: str | None, lock: Mapping[str, Any]) -> str | None:
    """None for a package of a group or an extra. A requirements file has no such markers."""
    from packaging.markers import Marker

    if not marker or not ("extras" in marker or "dependency_groups" in marker):
        return f" ; {marker}" if marker else ""
    chosen = {"dependency_groups": frozenset(lock.get("default-groups", ()))}
    return "" if Marker(marker).evaluate({**MARKERS, **chosen}, "lock_file") else None


def _locked(package: Mapping[str, Any], folder: Path, marker: str) -> str | None:
    """None for the project itself, whose files are packed by their imports."""
    name, archive = package["name"], package.get("archive")
    if directory := package.get("directory"):
        place = (folder / directory["path"]).resolve()
        return None if place == folder.resolve() else f"{name} @ {place.as_uri()}{marker}"
    if vcs := package.get("vcs"):
        inner = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
        return f"{name} @ {vcs['type']}+{_address(vcs, folder)}@{vcs['commit-id']}{inner}{marker}"
    files = [archive] if archive else package.get("wheels", ())
    digests = (file.get("hashes", {}).get("sha256") for file in files)
    source = f" @ {_address(archive, folder)}" if archive else f"=={package['version']}"
    return f"{name}{source}{marker}" + "".join(f" --hash=sha256:{d}" for d in digests if d)


def _address(source: Mapping[str, str], folder: Path) -> str:
    return source.get("url") or (folder / source["path"]).resolve().as_uri()


def _indexes(file: Path, addresses: set[str | None]) -> Iterator[str]:
    """The lock's hashes keep a namesake on another index out."""
    for address in sorted(filter(None, addresses)):
        if "://" not in address:
            yield f"--find-links {(file.parent / address).resolve().as_uri()}"
        elif address.rstrip("/") != _PYPI:
            yield f"--extra-index-url {address}"


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise BuildError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise BuildError(f"{file} is not valid TOML: {error}") from None
