"""Decides what uv is asked for: the user's requirements, and what this package needs to run."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.requirement_files import Option, RequirementLine, read_file

# Where the packages will run.
MARKERS = {
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_system": "Linux",
    "sys_platform": "linux",
}
# What follows a package's name in that of its archive, folder or repository.
_AFTER_NAME = re.compile(r"(-\d+\.|\.git\b|[@#\[;\s]).*")
# The programs among this package's dependencies, each with its module. They are large, and no
# library takes them up because they are there, so they are not even installed.
_PROGRAMS = {
    "black": "black",
    "datamodel-code-generator": "datamodel_code_generator",
    "isort": "isort",
    "jsonschema-rs": "jsonschema_rs",
    "py-rattler": "rattler",
    "pyelftools": "elftools",
    "urlpattern": "urlpattern",
    "uv": "uv",
    "uvicorn": "uvicorn",
    "watchfiles": "watchfiles",
}
_SIGNS_OF_A_LOCK = {"datamodel-code-generator", "py-rattler"}
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")


@dataclass
class Requirements:
    packages: list[str] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    """Those of a requirements file."""
    extras: set[str] = field(default_factory=set)
    """Those of this package that a line asks for."""
    hashes: dict[str, list[str]] = field(default_factory=dict)
    """By the line in `packages`, such as "sha256:..."."""

    def add_list(self, lines: Iterable[str]) -> None:
        for line in map(str.strip, lines):
            if not line or line.startswith("-") or "\n" in line:
                raise BuildError(
                    f"`requirements` takes packages, such as markdown==3.7, and not {line!r}. For "
                    "pip's options, make `python.requirements` the path of a requirements file."
                )
            self._add(line)

    def add_file(self, file: Path) -> None:
        self.add_lines(read_file(file), file)

    def add_lines(self, lines: Iterable[RequirementLine], file: Path) -> None:
        for requirement, options in lines:
            if requirement:
                self._add(requirement, [value for name, value in options if name == "hash"])
            else:
                self.options += options
        unpinned = [line for line in self.packages if line not in self.hashes]
        # uv would demand hashes of the packages that `build` adds as well.
        if unpinned and "require-hashes" in dict(self.options):
            raise BuildError(
                f"{file.name} says --require-hashes, and {without_credentials(unpinned[0])} has "
                "no hash. Give it one, or remove that option."
            )

    @property
    def is_frozen(self) -> bool:
        """Whether it lists all that this package depends on, as `pip freeze` does."""
        return _SIGNS_OF_A_LOCK.issubset(map(package_name, self.packages))

    def drop_programs(self, own: Iterable[str], modules: set[str]) -> None:
        """What is among the `own` needs stays, and so does what the code imports as `modules`."""
        unused = {name for name, module in _PROGRAMS.items() if module not in modules}
        unused -= set(map(package_name, own))
        self.packages = [line for line in self.packages if package_name(line) not in unused]
        self.hashes = {line: self.hashes[line] for line in self.packages if line in self.hashes}

    def _add(self, line: str, hashes: Sequence[str] = ()) -> None:
        # The pack gets the copy that runs `build`, without the tools that only commands use.
        if package_name(named_by(line)) == "fedify-netlify":
            self.extras.update(re.findall(r"\w+", " ".join(re.findall(r"\[(.*?)\]", line))))
            return
        self.packages.append(line)
        if hashes and not _names_one_release(line):
            # uv would pass over the hashes.
            raise BuildError(f"{line} has a hash, so it needs one version: pin it with ==.")
        if hashes:
            self.hashes.setdefault(line, []).extend(hashes)


def package_name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _by_name(line: str) -> Requirement | None:
    """None for a path or an address. A wheel's bare file name would also be a valid name."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    return None if requirement.name.endswith((".whl", ".tar.gz", ".zip")) else requirement


def _names_one_release(line: str) -> bool:
    if not (wanted := _by_name(line)) or wanted.url:
        return True
    return any(s.operator in ("==", "===") and "*" not in s.version for s in wanted.specifier)


def named_by(line: str) -> str:
    """The package that a requirement names, or that its path or address ends in."""
    if requirement := _by_name(line):
        return requirement.name
    if named := re.search(r"#egg=([\w.-]+)", line):
        return _AFTER_NAME.sub("", named[1])
    place = re.sub(r"(?<=\.git)@.*|;.*", "", line).strip().rstrip("/\\")
    return _AFTER_NAME.sub("", re.split(r"[/\\]", place)[-1])


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)
