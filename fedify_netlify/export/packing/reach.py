"""Works out which of the project's code each function can run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedify_netlify.export.packing.sources import REFERENCE, Sources, is_test
from fedify_netlify.export.packing.syntax import NEVER_RUN, Code

# Django imports these of each installed app, though no code names them.
_FOUND_BY_DJANGO = {"admin", "apps", "checks", "migrations", "models", "templatetags"}
_OUR_TASK_BACKEND = "fedify_netlify.django.TaskBackend"


class Entry(NamedTuple):
    """Where a function starts."""

    modules: list[str]
    runs_tasks: bool


@dataclass
class Reach:
    modules: set[str] = field(default_factory=set)
    """The project's own."""
    imported: set[str] = field(default_factory=set)
    """All that its code imports, with each package above that."""
    quoted: set[str] = field(default_factory=set)
    """The same for strings, by which settings name a module."""
    names: set[str] = field(default_factory=set)
    computes_imports: bool = False


def reaches(sources: Sources, entries: Mapping[str, Entry], *, django: bool) -> dict[str, Reach]:
    """It errs on the side of too much: whatever may be imported by name counts."""
    project = _Project(sources, django)
    if not any(entry.runs_tasks for entry in entries.values()):
        entries = {name: entry._replace(runs_tasks=True) for name, entry in entries.items()}
    found = {name: project.follow(entry, set()) for name, entry in entries.items()}
    # No function imports these, so they are in the pack to be found in some other way.
    by_name = project.runnable.difference(*(reach.modules for reach in found.values()))
    return {name: project.follow(entry, by_name) for name, entry in entries.items()}


class _Project:
    def __init__(self, sources: Sources, django: bool) -> None:
        self._django = django
        self._code: dict[str, list[tuple[str, Code]]] = {}
        self.runnable: set[str] = set()
        self._included: set[str] = set()
        for file, parts in sources.code.items():
            for module, package in _modules_of(file):
                self._code.setdefault(module, []).extend((package, code) for code in parts)
            # Of a file under src/, only the shorter name stands for itself.
            module = min(_modules_of(file), key=lambda names: len(names[0]))[0]
            if not is_test(file):
                self.runnable.add(module)
                self._included.update([module] * (file in sources.included))
        strings = {text for parts in sources.code.values() for text in parts[0].strings}
        self._has_our_task_backend = _OUR_TASK_BACKEND in strings

    def follow(self, entry: Entry, by_name: set[str]) -> Reach:
        reach, may_call = Reach(), set[str]()
        reach.imported.update(*map(_with_parents, [*entry.modules, *self._included]))
        taken: set[tuple[str, int]] = set()
        while True:
            reach.modules |= self._wanted(reach, entry, by_name)
            new = [
                (package, code)
                for module in reach.modules
                for package, code in self._code[module]
                if (package, id(code)) not in taken and self._runs(code, entry, may_call)
            ]
            if not new:
                return reach
            for package, code in new:
                taken.add((package, id(code)))
                may_call.update(code.may_call)
                reach.names.update(code.names, code.strings)
                for _, name, need in code.imports:
                    if need != NEVER_RUN:
                        reach.imported.update(_with_parents(absolute(name, package)))
                for match in filter(None, map(REFERENCE.fullmatch, code.strings)):
                    reach.quoted.update(_with_parents(match[1]))
                    if self._django or not match[0].isidentifier():
                        reach.modules |= self._code.keys() & set(_with_parents(match[1]))
                if code.computes_imports:
                    reach.computes_imports = True
                    reach.modules |= self.runnable

    def _wanted(self, reach: Reach, entry: Entry, by_name: set[str]) -> set[str]:
        named = reach.imported | reach.modules | (reach.quoted if self._django else set())
        beside = {module for module in self.runnable if module.partition(".")[0] in named}
        searched = {m for m in beside if self._django and self._is_searched(m, entry)}
        return (reach.imported & self._code.keys()) | (beside & by_name) | searched

    def _is_searched(self, module: str, entry: Entry) -> bool:
        has_tasks = entry.runs_tasks and any(code.task for _, code in self._code[module])
        return has_tasks or not _FOUND_BY_DJANGO.isdisjoint(module.split("."))

    def _runs(self, code: Code, entry: Entry, may_call: set[str]) -> bool:
        """An app imports a task in order to enqueue it, and leaves its body to the queue."""
        # Django's own back end runs a task where it is enqueued.
        is_immediate = code.is_djangos_task and not self._has_our_task_backend
        return not code.task or entry.runs_tasks or code.task in may_call or is_immediate


def absolute(name: str, package: str) -> str:
    rest = name.lstrip(".")
    if not (level := len(name) - len(rest)):
        return name
    parts = package.split(".")
    return ".".join([*parts[: len(parts) - level + 1], rest])


def _modules_of(file: Path) -> Iterator[tuple[str, str]]:
    """With the package that its relative imports start from. src/ is on the path as well."""
    for parts in {file.with_suffix("").parts, file.with_suffix("").parts[file.parts[0] == "src" :]}:
        package = ".".join(parts[:-1])
        yield package if parts[-1] == "__init__" else ".".join(parts), package


def _with_parents(module: str) -> Iterable[str]:
    parts = module.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts) + 1))
