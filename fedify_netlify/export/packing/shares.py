"""Decides which of the installed packages each function carries.

All were resolved together, so every function has the same version of whatever it carries.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from fedify_netlify.export.packing.needs import ALWAYS
from fedify_netlify.export.packing.reach import Reach
from fedify_netlify.export.packing.requirements import MARKERS, package_name

Imports = Mapping[str, Sequence[str]]
"""What each file of the installed packages imports."""

# What such a subpackage imports is for those who ask for it, as `django.contrib.gis` shows.
_OPT_IN = ("contrib", "integrations")
_NOT_FOR_RUNNING = re.compile(r"dev|test|doc|lint|typ|mypy|bench|check|cli|example")


class Wants(NamedTuple):
    """Of one function."""

    requirements: Sequence[str]
    reach: Reach


class Installed:
    def __init__(self, folder: Path, python: str) -> None:
        self._packages = {package_name(p.name): p for p in distributions(path=[str(folder)])}
        self._markers = {**MARKERS, "python_version": python, "python_full_version": f"{python}.99"}
        self._entries = {
            name: {file.parts[0] for file in package.files or ()} - {"..", "__pycache__", "bin"}
            for name, package in self._packages.items()
        }
        present = {path.name for path in folder.iterdir()} - {"__pycache__"}
        self.unclaimed = present - self.entries(self._packages)
        """Files and folders that no package lists as its own."""
        self._requirements = {n: [*_parsed(p.requires or ())] for n, p in self._packages.items()}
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

    def required_by(self, lines: Iterable[str]) -> set[str]:
        seen: set[tuple[str, str]] = set()
        waiting = [(wanted, "") for wanted in _parsed(lines)]
        while waiting:
            wanted, extra = waiting.pop()
            if (name := package_name(wanted.name)) in self._packages and self._holds(wanted, extra):
                for _, more in {(name, each) for each in ("", *wanted.extras)} - seen:
                    seen.add((name, more))
                    waiting += [(inner, more) for inner in self._requirements[name]]
        return {name for name, _ in seen}

    def shares(
        self,
        functions: Mapping[str, Wants],
        listed: Sequence[str],
        ours: Sequence[str],
        imports_of: Callable[[set[str]], Imports],
    ) -> dict[str, set[str]]:
        """The packages of each function. `listed` are the project's, for any function.

        A package that no function imports can only be loaded by its name, as a database's driver
        is, and so goes into all.
        """
        of_ours = self.required_by(ours)
        imports = imports_of(self.entries(self._packages.keys() - of_ours))
        asked = self.required_by(line for w in functions.values() for line in w.requirements)
        # What a path or a URL brought cannot be traced to its line.
        roots = {*map(package_name, listed), *(self._packages.keys() - asked - of_ours)}
        roots &= self._packages.keys()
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
            if any(self._holds(wanted, e) for e in extras if not _NOT_FOR_RUNNING.search(e))
        }

    def _holds(self, wanted: Requirement, extra: str) -> bool:
        return not wanted.marker or wanted.marker.evaluate({**self._markers, "extra": extra})


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue
