"""Decides which of the installed packages each function carries.

All were resolved together, so every function has the same version of whatever it carries.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from fedify_netlify.export.packing.needs import ALWAYS
from fedify_netlify.export.packing.reach import Reach
from fedify_netlify.export.packing.requirements import package_name

Imports = Mapping[str, Sequence[str]]
"""What each file of the installed packages imports."""

# What such a subpackage imports is for those who ask for it, as `django.contrib.gis` shows.
_OPT_IN = ("contrib", "integrations")
_NOT_FOR_RUNNING = re.compile(r"dev|test|doc|lint|typ|mypy|bench|check|cli|example")
# These import cryptography only to tell its version, which is not worth 5 MB.
_ONLY_REPORT = ("requests/__init__.py", "requests/help.py")
_IMPORT_LINE = re.compile(rb"import\b(?:\\\r?\n|[^\n])*"), re.compile(rb"from(?=[\s\\]+(\w+))")
_WORD = re.compile(rb"\w+")


class Wants(NamedTuple):
    """Of one function."""

    requirements: Sequence[str]
    reach: Reach


class Installed:
    """`markers` say how the machine that will run the packages differs from this one."""

    def __init__(self, packages: Mapping[str, Distribution], markers: Mapping[str, str]) -> None:
        self._packages, self._markers = packages, markers
        self._entries = {name: _entries_of(package) for name, package in packages.items()}
        self._requirements = {n: [*parsed(p.requires or ())] for n, p in self._packages.items()}
        self._extras = {name: self._extras_of(name) for name in self._packages}
        self._hosts = {
            name: {g.partition(mark)[0] for g in package.entry_points.groups for mark in "._"}
            | {name.partition("-")[0]} - set(map(package_name, ALWAYS))
            for name, package in self._packages.items()
        }
        """The modules that each may be a plugin of: by entry points, or by name as django-redis."""
        self._by_module: dict[str, set[str]] = {}
        for name, entries in self._entries.items():
            for entry in entries:
                self._by_module.setdefault(entry.partition(".")[0], set()).add(name)

    def entries(self, names: Iterable[str]) -> set[str]:
        """Their files and folders."""
        return {entry for name in names for entry in self._entries[name]}

    def paths(self, names: Iterable[str]) -> dict[str, Path]:
        """Where each of their entries is."""
        return {
            entry: Path(str(self._packages[name].locate_file(entry)))
            for name in names
            for entry in self._entries[name]
        }

    def required_by(self, lines: Iterable[str]) -> set[str]:
        return required_by(lines, self._requirements.get, self._markers)

    def worth_reading(self, entries: set[str]) -> dict[str, Path]:
        """The files that may import a package which does not go with their own in any case.

        They are few, and parsing them all would take seconds.
        """
        found = {}
        for name in self._packages:
            others = self._packages.keys() - self.required_by([name, *ALWAYS])
            modules = {entry.partition(".")[0] for entry in self.entries(others)}
            words = {module.encode() for module in (*modules, "fedify_netlify")}
            for entry, path in self.paths([name]).items():
                files = path.rglob("*.py") if entry in entries else ()
                for file in [path] if entry in entries and path.suffix == ".py" else files:
                    if file.is_file() and _may_import(file.read_bytes(), words):
                        found[file.relative_to(path.parent).as_posix()] = file
        return {place: file for place, file in found.items() if place not in _ONLY_REPORT}

    def shares(
        self,
        functions: Mapping[str, Wants],
        listed: Sequence[str],
        ours: Sequence[str],
        imports_of: Callable[[set[str]], Imports],
        tools: Iterable[str] = (),
    ) -> dict[str, set[str]]:
        """The packages of each function. `listed` are the project's, for any function.

        A package that no function imports can only be loaded by its name, as a database's driver
        is, and so goes into all. Not so the `tools`, which are listed for this package's commands.
        """
        of_ours = self.required_by(ours)
        imports = imports_of(self.entries(self._packages.keys() - of_ours))
        asked = self.required_by(line for w in functions.values() for line in w.requirements)
        # What a path or a URL brought cannot be traced to its line.
        roots = {*map(package_name, listed), *(self._packages.keys() - asked - of_ours)}
        roots &= self._packages.keys() - tools
        used = set().union(*(self._named(wants.reach.imported) for wants in functions.values()))
        # A lock lists the dependencies of dependencies too.
        indirect = {n for root in roots for n in self.required_by([root]) - {root}}
        indirect |= {n for line in listed for n in self.required_by([line]) - {package_name(line)}}
        everywhere = roots - used - indirect
        everywhere |= {
            n for n in self._packages if any(e.endswith(".pth") for e in self._entries[n])
        }
        # Packages that require each other would all count as indirect.
        everywhere |= roots - self._closure(everywhere | used, listed, {}, Reach())
        shares = {}
        for function, (requirements, reach) in functions.items():
            names = self.required_by(requirements) | self._named(reach.imported | reach.quoted)
            names |= roots if reach.computes_imports else set()
            shares[function] = self._closure(names | everywhere, listed, imports, reach)
            if "fedify_netlify" in self._imported_by(shares[function], imports, reach)[0]:
                shares[function] = self._closure(shares[function] | of_ours, listed, imports, reach)
        return shares

    def _closure(
        self, names: set[str], listed: Sequence[str], imports: Imports, reach: Reach
    ) -> set[str]:
        """With all that they require, or would use if it is there."""
        while True:
            modules, declined = self._imported_by(names, imports, reach)
            found = self.required_by([*names, *(x for x in listed if package_name(x) in names)])
            found |= self._named(modules)
            found |= {e for name in names for e in self._extras[name]} - self._named(declined)
            own_modules = {entry.partition(".")[0] for entry in self.entries(names)}
            # A folder that two packages write to is not split, and a plugin goes with its host.
            found |= self._named(own_modules) | {
                n for n in self._hosts if self._hosts[n] & own_modules
            }
            if found <= names:
                return names
            names = names | found

    def _imported_by(
        self, names: set[str], imports: Imports, reach: Reach
    ) -> tuple[set[str], set[str]]:
        """Top-level modules: those that count, and those of opt-in parts that nobody asked for."""
        entries, counted, declined = self.entries(names), set[str](), set[str]()
        for file, modules in imports.items():
            if (parts := file.removesuffix(".py").split("/"))[0] in entries or file in entries:
                part = ".".join(parts[:3])
                is_opt_in = len(parts) > 2 and parts[1] in _OPT_IN
                is_wanted = not is_opt_in or part in reach.imported or part in reach.quoted
                (counted if is_wanted else declined).update(modules)
        return counted, declined

    def _named(self, modules: Iterable[str]) -> set[str]:
        return {name for module in modules for name in self._by_module.get(module, ())}

    def _extras_of(self, name: str) -> set[str]:
        extras = self._packages[name].metadata.get_all("Provides-Extra") or ()
        return self._packages.keys() & {
            package_name(wanted.name)
            for wanted in self._requirements[name]
            for extra in extras
            if not _NOT_FOR_RUNNING.search(extra) and _holds(wanted, extra, self._markers)
        }


def required_by(
    lines: Iterable[str],
    requirements_of: Callable[[str], Sequence[Requirement] | None],
    markers: Mapping[str, str],
) -> set[str]:
    """`requirements_of` gives None for a package that is not installed."""
    seen: set[tuple[str, str]] = set()
    waiting = [(wanted, "") for wanted in parsed(lines)]
    while waiting:
        wanted, extra = waiting.pop()
        name = package_name(wanted.name)
        if _holds(wanted, extra, markers) and (inner := requirements_of(name)) is not None:
            for _, more in {(name, each) for each in ("", *wanted.extras)} - seen:
                seen.add((name, more))
                waiting += [(each, more) for each in inner]
    return {name for name, _ in seen}


def _holds(wanted: Requirement, extra: str, markers: Mapping[str, str]) -> bool:
    return not wanted.marker or wanted.marker.evaluate({**markers, "extra": extra})


def _entries_of(package: Distribution) -> set[str]:
    if record := package.read_text("RECORD"):
        # `files` would look at each file.
        entries = {re.split("[/,]", line.lstrip('"'))[0] for line in record.splitlines()}
    else:
        # As a system's own packages are installed.
        modules = (package.read_text("top_level.txt") or package.name.replace("-", "_")).split()
        entries = {module + ending for module in modules for ending in ("", ".py")}
    return entries - {"", "..", "__pycache__", "bin"}


def _may_import(source: bytes, modules: set[bytes]) -> bool:
    lines = (line for pattern in _IMPORT_LINE for line in pattern.findall(source))
    return not modules.isdisjoint(_WORD.findall(b" ".join(lines)))


def parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue
