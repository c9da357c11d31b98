"""Installs wheels that Netlify's functions can load, with pip and its usual settings."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.conda import LAMBDA_GLIBC
from fedify_netlify.export.packing.interpreter import copy_stripped, has_symbols
from fedify_netlify.export.packing.requirements import (
    MARKERS,
    Requirements,
    package_name,
    without_credentials,
)
from fedify_netlify.export.packing.toolchain import Toolchain

# What this package imports in a function. tzdata is there because the packed Python has no zones.
ALWAYS = (
    "cryptography>=44",
    "http-sf>=1.5,<2",
    "httpx>=0.28,<1",
    "pydantic>=2.12,<3",
    "sniffio>=1.3",
    "tzdata",
)
FOR_REMOTE_HTML = ("nh3>=0.3",)
FOR_APPS = ("a2wsgi>=1.10.10,<2",)
FOR_FEEDS = ("feedparser>=6.0.11,<7",)
FOR_SCHEDULES = ("cronsim>=2.6,<3",)
FOR_TASK_SCHEMAS = ("jsonschema-rs>=0.30",)

_PLATFORMS = [
    *(f"manylinux_2_{minor}_x86_64" for minor in range(LAMBDA_GLIBC[1], 4, -1)),
    *(f"manylinux{year}_x86_64" for year in (2014, 2010, 1)),
]
# Whatever --platform says, pip judges `; sys_platform == ...` by the machine that it runs on.
_PIP_FOR_LINUX = """\
import json, runpy, sys
from pip._vendor.packaging import markers
environment = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
markers.default_environment = lambda: dict(environment)
runpy.run_module("pip", run_name="__main__")
"""
_UNAVAILABLE = re.compile(
    r"No matching distribution found for (\S+)|(\S+\.whl) is not a supported wheel"
)
_UNAVAILABLE_IN_CONFLICT = re.compile(r"no matching distributions available.*:\n((?: +\S+\n)+)")
_CONFLICT = re.compile(r"The conflict is caused by:\n((?: +\S.*\n)+)")
_UNREACHABLE = re.compile(r"after connection broken|Could not fetch URL")
_PIN = re.compile(r"[\w.-]+\s*(\[.*?\])?\s*\(?==")
_NEVER_RUNS = frozenset({".c", ".cpp", ".h", ".hpp", ".po", ".pxd", ".pyi", ".pyx"})
_IMPORTS_TESTS = re.compile(rb"^\s*(from|import)\s[^#\n]*\btests\b", re.MULTILINE)


class Dependencies:
    """`own` are this package's needs. They get the versions installed here, if those fit."""

    def __init__(
        self, wanted: Requirements, own: Sequence[str], toolchain: Toolchain, root: Path
    ) -> None:
        self._wanted = wanted
        self._own = own
        self._toolchain = toolchain
        self._root = root

    def inputs(self) -> object:
        """All that decides what pip installs, short of what the index holds."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        lines = [*self._wanted.packages, *self._wanted.options]
        files = [*self._local_state(lines), *self._local_state(settings.values(), folders=False)]
        wanted = (lines, self._wanted.hashes)
        return self._toolchain.version, self._tested(), wanted, sorted(settings.items()), files

    def install(self, target: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            wanted = self._with_checked_wheels(Path(scratch))
            failure = self._install([*self._tested(), *wanted], target)
            if failure and not _UNREACHABLE.search(failure):
                failure = self._install([*self._own, *wanted], target)
        if failure:
            raise BuildError(self._explain(failure))
        _refuse_native_builds(target)
        _trim(target)
        _trim_cffi(target, self._wanted.packages)
        self._toolchain.compile(target)

    def _with_checked_wheels(self, scratch: Path) -> list[str]:
        """What has hashes is fetched first, and then installed from those very files.

        In one call, pip would demand hashes of the packages that `build` adds as well.
        """
        if not (hashes := self._wanted.hashes):
            return self._wanted.packages
        lines = [" --hash=".join([line, *digests]) for line, digests in hashes.items()]
        if failure := self._pip(["download", "--no-deps", f"--dest={scratch}"], lines=lines):
            raise BuildError(self._explain(failure))
        # A line with a version stays for its extras. A path or a URL would be a second source.
        named = [line for line in self._wanted.packages if line not in hashes or _PIN.match(line)]
        return [*map(str, sorted(scratch.glob("*.whl"))), *named]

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
            if re.search(r"\b(git|hg|svn)\+(?!\S+@[0-9a-f]{40})", line):
                yield uuid.uuid4().hex
            for word in _possible_paths(line):
                path = url2pathname(urlsplit(word).path) if word.startswith("file:") else word
                if os.path.isfile(self._root / path):
                    yield hashlib.sha256((self._root / path).read_bytes()).hexdigest()
                elif folders and os.path.isdir(self._root / path):
                    yield uuid.uuid4().hex

    def _install(self, packages: Sequence[str], target: Path, *more: str) -> str | None:
        command = ["install", "--no-compile", "--no-user", f"--target={target}", *more]
        return self._pip(command, packages)

    def _pip(
        self, command: Sequence[str], packages: Sequence[str] = (), *, lines: Sequence[str] = ()
    ) -> str | None:
        """pip's complaint, if it fails. `lines` are those of a requirements file."""
        options = [
            *("--no-input", "--disable-pip-version-check", "--progress-bar=off"),
            *("--only-binary=:all:", *(f"--platform={platform}" for platform in _PLATFORMS)),
        ]
        with tempfile.TemporaryDirectory() as scratch:
            settings = Path(scratch, "options.txt")
            settings.write_text("\n".join([*self._wanted.options, *lines]), "utf-8")
            pip = ["-c", _PIP_FOR_LINUX, json.dumps(MARKERS), *command, *options]
            result = self._toolchain.run(*pip, "-r", settings, "--", *packages, cwd=self._root)
        return (without_credentials(result.stdout) or "pip failed") if result.returncode else None

    def _explain(self, failure: str) -> str:
        if _UNREACHABLE.search(failure):
            return f"pip could not reach the package index:\n{_last_lines(failure)}"
        if "DO NOT MATCH THE HASHES" in failure:
            return (
                "A wheel does not match its hash. The function needs the one for Linux on x86_64 "
                f"and Python {self._toolchain.minor}, so list that wheel's hash too.\n"
                + failure[failure.rindex("ERROR:") :].strip()
            )
        # pip stops at the first package that it cannot find.
        problems = []
        for requirement in self._wanted.packages:
            complaint = self._install([requirement], self._root, "--dry-run")
            if missing := _unavailable(complaint or ""):
                shown = without_credentials(requirement)
                others = [name for name in missing if package_name(name) != package_name(shown)]
                problems.append(f"{', '.join(others)} (needed by {shown})" if others else shown)
        if not problems and (sides := _CONFLICT.search(failure)):
            return self._conflict(sides[1])
        if problems := problems or _unavailable(failure):
            return _no_usable_wheel(problems)
        return f"pip could not install the requirements:\n{_last_lines(failure)}"

    def _conflict(self, sides: str) -> str:
        def side(line: str) -> str:
            asked = line.removeprefix("The user requested ")
            if asked == line:
                return line
            # pip may put a requirement's bounds into another order.
            is_own = any(sorted(asked) == sorted(own) for own in self._own)
            return f"fedify-netlify needs {asked}" if is_own else f"the project asks for {asked}"

        listed = "".join(f"  {side(line.strip())}\n" for line in sides.splitlines())
        return f"These requirements conflict:\n{listed}Change a version so that all of them hold."


def installed_versions(folder: Path) -> dict[str, str]:
    packages = distributions(path=[str(folder)])
    return dict(sorted((package_name(package.name), package.version) for package in packages))


def _possible_paths(line: str) -> list[str]:
    """Its words that look like paths, and the whole of a path that has spaces in it."""
    links = re.match(r"(-f|--find-links)[\s=]*", line)
    value = line[links.end() :] if links else re.sub(r"^[\w.-]+(\[.*?\])?\s*@\s*", "", line)
    whole = re.split(r"[;\[]", value)[0].strip(" \"'")
    paths = re.findall(r"[^\s;\[]*[./\\][^\s;\[]*", value)
    return sorted({*paths, whole}) if paths or links else []


def _refuse_native_builds(target: Path) -> None:
    """pip builds a folder or a repository for this machine, whatever platform it is given."""
    usable = re.compile(rf"^Tag: .*[-.](any|{'|'.join(_PLATFORMS)})\b", re.MULTILINE)
    packages = distributions(path=[str(target)])
    if native := [p.name for p in packages if not usable.search(p.read_text("WHEEL") or "")]:
        raise BuildError(_no_usable_wheel(native))


def _trim(target: Path) -> None:
    """Removes what never runs. A package that imports its own tests keeps them."""
    shutil.rmtree(target / "bin", ignore_errors=True)
    for library in [*target.rglob("*.so"), *target.rglob("*.so.*")]:
        if library.is_file() and has_symbols(library):
            copy_stripped(library, library)
    for package in target.iterdir():
        if suites := [folder for folder in package.glob("**/tests") if folder.is_dir()]:
            code = (f for f in package.rglob("*.py") if not _is_test(f.relative_to(package)))
            if package.name == "tests" or not any(
                _IMPORTS_TESTS.search(f.read_bytes()) for f in code
            ):
                for folder in suites:
                    shutil.rmtree(folder, ignore_errors=True)
    for file in list(target.rglob("*")):
        # Some packages read their __init__.pyi, to import lazily.
        is_source = file.suffix in _NEVER_RUNS and file.name != "__init__.pyi"
        if (is_source or file.match("*.dist-info/direct_url.json")) and file.is_file():
            file.unlink()


def _trim_cffi(target: Path, wanted: Sequence[str]) -> None:
    """cryptography loads only cffi's backend. The rest of it, and pycparser, build bindings."""
    packages = distributions(path=[str(target)])
    others = [p for p in packages if package_name(p.name) not in ("cffi", "cryptography")]
    needs = [*wanted, *(line for package in others for line in package.requires or ())]
    if not any(re.search(r"(?i)\b(cffi|pycparser)\b", line) for line in needs):
        for folder in (target / "cffi", target / "pycparser", *target.glob("pycparser-*")):
            shutil.rmtree(folder, ignore_errors=True)


def _is_test(path: Path) -> bool:
    return "tests" in path.parts or path.name == "conftest.py"


def _unavailable(failure: str) -> list[str]:
    names = ["".join(match) for match in _UNAVAILABLE.findall(failure)]
    return names + " ".join(_UNAVAILABLE_IN_CONFLICT.findall(failure)).split()


def _no_usable_wheel(names: Sequence[str]) -> str:
    listed = "".join(f"  {name}\n" for name in names)
    return (
        f"There is no wheel that Netlify's functions can load of:\n{listed}"
        "They load pure Python, and manylinux x86_64 up to glibc {}.{}. Check the name, the "
        "version and `python.version`. For a package that is published only as source, make a "
        "wheel with `pip wheel` and list its path.".format(*LAMBDA_GLIBC)
    )


def _last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-12:])
