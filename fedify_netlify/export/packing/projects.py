"""Reads a project's dependencies from the file that its own tools keep them in."""

import re
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.requirement_files import read_lines
from fedify_netlify.export.packing.requirements import (
    MARKERS,
    Requirements,
    package_name,
    without_credentials,
)

_PYPI = "https://pypi.org/simple"
_RELATIVE = re.compile(r"(?:-e )?(\..*?)(?= ;| \\$|$)")


def own_file(root: Path) -> Path | None:
    """A lock comes first, since it says what was tested."""
    for file in (root / name for name in ("uv.lock", "pylock.toml", "requirements.txt")):
        if file.is_file():
            return file
    # One that only configures tools declares nothing.
    if (file := root / "pyproject.toml").is_file():
        settings = _read(file)
        if "project" in settings or "poetry" in settings.get("tool", {}):
            return lock if (lock := _workspace(root) / "uv.lock").is_file() else file
    return None


def _workspace(project: Path) -> Path:
    """The root of the uv workspace that it is a member of, or else its own folder."""
    if not any((above / "pyproject.toml").is_file() for above in project.resolve().parents):
        return project
    result = _uv(project, "workspace", "dir")
    return project if result.returncode else Path(result.stdout.strip())


def _uv(project: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    from uv import find_uv_bin

    return subprocess.run(
        [find_uv_bin(), *arguments, "--offline", "--color=never"],
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )


def add_project_file(wanted: Requirements, file: Path, root: Path) -> None:
    try:
        if file.name == "uv.lock":
            wanted.add_lines(read_lines(_uv_lock(file, wanted, root), file), file)
        elif file.name == "pyproject.toml":
            wanted.add_lines(read_lines(_pyproject(file), file), file)
        elif file.match("pylock*.toml"):
            wanted.add_lines(read_lines(_pylock(file), file), file)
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


class OwnPackage(NamedTuple):
    """A project that its tools install, as `importlib.metadata` then knows it."""

    files: dict[str, str]
    plugins: list[str]
    """The modules of its entry points."""


def own_package(root: Path) -> OwnPackage:
    """Its code is packed by its imports, and so is never installed."""
    settings = _read(file) if (file := root / "pyproject.toml").is_file() else {}
    project = settings.get("project", {})
    try:
        name = project["name"]
        # A dynamic version is known only to the copy that is installed here.
        number = project.get("version") or version(name)
    except (KeyError, PackageNotFoundError):
        return OwnPackage({}, [])
    fields = {"Metadata-Version": "2.1", "Name": name, "Version": number}
    fields["Summary"] = " ".join(project.get("description", "").split())
    groups = project.get("entry-points", {})
    lines = [
        line
        for group, points in groups.items()
        for line in (f"[{group}]", *(f"{key} = {value}" for key, value in points.items()))
    ]
    folder = f"{package_name(name).replace('-', '_')}.dist-info"
    files = {
        f"{folder}/METADATA": "".join(f"{key}: {value}\n" for key, value in fields.items()),
        f"{folder}/entry_points.txt": "\n".join(lines),
    }
    references = (reference for points in groups.values() for reference in points.values())
    return OwnPackage(files, [reference.partition(":")[0].strip() for reference in references])


def uv_settings(root: Path) -> Any:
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
    # A member has its workspace's sources too.
    of_uv = (uv_settings(folder) or {} for folder in (file.parent, _workspace(file.parent)))
    sources = {package_name(name) for each in of_uv for name in each.get("sources", {})}
    sources -= {"fedify-netlify"}
    for line in lines:
        if package_name(line) in sources:
            # A stranger's package of that name could be on the index.
            raise BuildError(
                f"{package_name(line)} comes from [tool.uv.sources], which only uv follows. Run "
                "`uv lock`, and build from uv.lock."
            )
        yield line


def _uv_lock(file: Path, wanted: Requirements, root: Path) -> Iterator[str]:
    """Without its groups, this package, and whatever only this package's commands need."""
    folder = file.parent.resolve()
    is_member = (root / "pyproject.toml").is_file() and _workspace(root).resolve() == folder
    project = root if is_member else folder
    locked = _read(file).get("package", ())
    names = {package["name"] for package in locked}
    for line in _read(project / "pyproject.toml").get("project", {}).get("dependencies", ()):
        if package_name(line) not in names:
            raise BuildError(f"{file.name} lacks {package_name(line)}. Run `uv lock`.")
        if package_name(line) == "fedify-netlify":
            wanted.add_list([line])
    options = ["--frozen", "--no-default-groups", "--no-emit-project", "--prune=fedify-netlify"]
    result = _uv(project, "export", "--format=requirements-txt", *options)
    if result.returncode:
        raise BuildError(f"uv cannot read {file.name}:\n{without_credentials(result.stderr)}")
    registries = {package["source"].get("registry") for package in locked if "source" in package}
    yield from _indexes(file, registries)
    for line in result.stdout.splitlines():
        # uv counts a path from the lock's folder.
        if (path := _RELATIVE.match(line)) and folder != root.resolve():
            line = (folder / path[1]).resolve().as_uri() + line[path.end() :]
        yield line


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
