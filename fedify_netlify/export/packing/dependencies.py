"""Installs wheels that Netlify's functions can load, with uv."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import PackageNotFoundError, PathDistribution, distributions, version
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from uv import find_uv_bin

from fedify_netlify.core.version import VERSION
from fedify_netlify.export.packing import BuildError, pip_settings
from fedify_netlify.export.packing.conda import LAMBDA_GLIBC
from fedify_netlify.export.packing.projects import uv_settings
from fedify_netlify.export.packing.requirements import (
    Requirements,
    package_name,
    without_credentials,
)
from fedify_netlify.export.packing.toolchain import Toolchain
from fedify_netlify.export.packing.trimming import trim

_OPTIONS = (
    "--python-platform=x86_64-manylinux_{}_{}".format(*LAMBDA_GLIBC),
    # Not the user's mode, which may be symbolic links. Across file systems, uv copies.
    "--link-mode=hardlink",
    *("--no-sources", "--no-compile-bytecode", "--no-progress", "--color=never", "--quiet"),
)
_OWN_INFO = f"fedify_netlify-{VERSION}.dist-info"
_UNRESOLVED = "No solution found"
_REPOSITORY = re.compile(r"\b(git|hg|svn)\+")
_SOURCE_ARCHIVE = re.compile(r"\.(tar\.\w+|tgz|zip)\b")


class Dependencies:
    """`own` are this package's needs. They get the versions installed here, if those fit."""

    def __init__(
        self, wanted: Requirements, own: Sequence[str], toolchain: Toolchain, root: Path
    ) -> None:
        self._wanted = wanted
        self._own = own
        self._toolchain = toolchain
        self._root = root
        self._options, self._variables = pip_settings.for_uv(wanted.options, root)

    def inputs(self) -> object:
        """All that decides what uv installs, short of what the index holds."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
        lines, places = self._wanted.packages, [value for _, value in self._options if value]
        # A folder of links that is not the project's own counts as an index does.
        links = [value for name, value in self._wanted.options if name == "find-links"]
        files = [
            *self._local_state(
                [*lines, *(x if "://" in x else os.path.join(".", x) for x in links)]
            ),
            *self._local_state([*places, "./uv.toml"], folders=False),
            uv_settings(self._root),
        ]
        wanted = (lines, self._wanted.hashes, self._options, self._variables.get("UV_PRERELEASE"))
        return self._toolchain.version, self._tested(), wanted, sorted(settings.items()), files

    def install(self, target: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            built = dict(self._build_sources(Path(scratch)))
            # A clone of this package may have any name, which only its build tells.
            lines = [x for x in self._wanted.packages if built.get(x) != "fedify-netlify"]
            names = (built[line] for line in lines if line in built)
            options = ["--only-binary=:all:", *(f"--no-binary={name}" for name in names)]
            for number, needs in enumerate((self._tested(), self._own)):
                own = _wheel_that_needs(needs, Path(scratch, str(number)))
                failure = self._uv([own.as_uri(), *lines], target, *options)
                if _UNRESOLVED not in failure:
                    break
            if failure:
                raise BuildError(self._explain(failure, lines, Path(scratch, "unused"), options))
        shutil.rmtree(target / _OWN_INFO)
        trim(target, self._wanted.packages, self._toolchain)
        self._toolchain.compile(target)

    def _build_sources(self, scratch: Path) -> Iterator[tuple[str, str]]:
        """Builds each folder, repository and archive that a line names, with its package."""
        for number, line in enumerate(filter(self._is_source, self._wanted.packages)):
            target = scratch / f"source-{number}"
            if failure := self._uv([line], target, "--no-deps", "--reinstall"):
                raise BuildError(f"uv could not build {without_credentials(line)}:\n{failure}")
            for package in distributions(path=[str(target)]):
                # It is built for this machine, whatever platform uv is given.
                if not re.search(r"^Tag: .*-any$", package.read_text("WHEEL") or "", re.MULTILINE):
                    raise BuildError(_no_usable_wheel(f"  {package.name}\n"))
                yield line, package_name(package.name)

    def _is_source(self, line: str) -> bool:
        is_folder = any((self._root / path).is_dir() for path in _possible_paths(line))
        return is_folder or bool(_REPOSITORY.search(line) or _SOURCE_ARCHIVE.search(line))

    def _tested(self) -> list[str]:
        def pinned(requirement: str) -> str:
            try:
                return f"{package_name(requirement)}=={version(package_name(requirement))}"
            except PackageNotFoundError:
                return requirement

        return [pinned(requirement) for requirement in self._own]

    def _local_state(self, lines: Iterable[str], *, folders: bool = True) -> Iterator[str]:
        """A file counts by its content. A folder or a branch may change unseen, so it is new."""
        for line in lines:
            if _REPOSITORY.search(line) and not re.search(r"@[0-9a-f]{40}", line):
                yield uuid.uuid4().hex
            for path in _possible_paths(line):
                if os.path.isfile(self._root / path):
                    yield hashlib.sha256((self._root / path).read_bytes()).hexdigest()
                elif folders and os.path.isdir(self._root / path):
                    yield uuid.uuid4().hex

    def _uv(self, packages: Sequence[str], target: Path, *options: str) -> str:
        """uv's complaint, if it fails."""
        hashes = self._wanted.hashes
        lines = [" --hash=".join([_quoted(line), *hashes.get(line, ())]) for line in packages]
        places = (f"--python={self._toolchain.program}", f"--target={target}")
        result = subprocess.run(
            [find_uv_bin(), "pip", "install", *places, *_OPTIONS, *options, "--requirement=-"],
            # Not as arguments, which other users of the machine can read.
            input="\n".join([*(f"--{name} {value}" for name, value in self._options), *lines]),
            cwd=self._root,
            env={**os.environ, **self._variables, "UV_NO_WRAP": "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        (target / ".lock").unlink(missing_ok=True)
        said = without_credentials(result.stderr).strip()
        return (said or f"uv ended with status {result.returncode}") if result.returncode else ""

    def _explain(
        self, failure: str, lines: list[str], scratch: Path, options: Sequence[str]
    ) -> str:
        if "Hash mismatch" in failure:
            return (
                "A wheel does not match its hash. The function needs the one for Linux on x86_64 "
                f"and Python {self._toolchain.minor}, so list that wheel's hash too.\n{failure}"
            )
        if _UNRESOLVED not in failure:
            return f"uv could not install the requirements:\n{failure}"
        # uv stops at the first package that it cannot find.
        problems = "".join(
            f"  {without_credentials(line)}\n{_reasoning(complaint, '    ')}"
            for line in lines
            if (complaint := self._uv([line], scratch, *options, "--dry-run"))
        )
        if problems:
            return _no_usable_wheel(problems)
        return (
            f"These requirements conflict:\n{_reasoning(failure, '  ')}"
            "Change a version so that all of them hold."
        )


def installed_versions(folder: Path, entries: set[str] | None = None) -> dict[str, str]:
    """Of all packages, or of those among these files and folders."""
    infos = (path for path in folder.glob("*.dist-info") if entries is None or path.name in entries)
    packages = map(PathDistribution, infos)
    return dict(sorted((package_name(package.name), package.version) for package in packages))


def _wheel_that_needs(needs: Sequence[str], folder: Path) -> Path:
    """It stands for this package, so that uv names it in a conflict and never fetches it."""
    folder.mkdir()
    fields = ["Metadata-Version: 2.1", "Name: fedify-netlify", f"Version: {VERSION}"]
    fields += (f"Requires-Dist: {line}" for line in needs)
    file = folder / f"fedify_netlify-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr(f"{_OWN_INFO}/METADATA", "\n".join(fields))
        wheel.writestr(f"{_OWN_INFO}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{_OWN_INFO}/RECORD", "")
    return file


def _quoted(line: str) -> str:
    """pip takes a wheel's bare file name for a path."""
    return f"./{line}" if re.match(r"[\w.+!-]+\.whl\b", line) else line


def _possible_paths(line: str) -> list[str]:
    """Its words that look like paths, and the whole of a path that has spaces in it."""
    value = re.sub(r"^[\w.-]+(\[.*?\])?\s*@\s*", "", line)
    whole = re.split(r"[;\[]", value)[0].strip(" \"'")
    paths = re.findall(r"[^\s;\[]*[./\\][^\s;\[]*", value)
    words = sorted({*paths, whole}) if paths else []
    return [url2pathname(urlsplit(w).path) if w.startswith("file:") else w for w in words]


def _reasoning(failure: str, indent: str) -> str:
    """uv's own, which names each side."""
    text = re.sub(r"(?s).*?(?=Because)", "", failure, count=1)
    text = text.replace("you require", "the project requires").replace("your req", "its req")
    return "".join(f"{indent}{line.strip()}\n" for line in text.splitlines() if line.strip())


def _no_usable_wheel(listed: str) -> str:
    return (
        f"There is no wheel that Netlify's functions can load of:\n{listed}"
        "They load pure Python, and manylinux x86_64 up to glibc {}.{}. Check the name, the "
        "version and `python.version`. For a package that is published only as source, make a "
        "wheel with `pip wheel` and list its path.".format(*LAMBDA_GLIBC)
    )
