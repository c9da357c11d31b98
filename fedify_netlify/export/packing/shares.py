"""Decides which of the installed packages only some queues' functions carry."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fedify_netlify.export.packing.requirements import MARKERS


def own_entries(
    installed: Path, shared: Sequence[str], by_queue: Mapping[str, Sequence[str]], python: str
) -> dict[str, set[str]]:
    """By queue, the names in `installed` that it needs and the site as a whole does not.

    All were resolved together, so every function has the same version of whatever it carries.
    """
    packages = {str(canonicalize_name(p.name)): p for p in distributions(path=[str(installed)])}
    environment = {**MARKERS, "python_version": python, "python_full_version": f"{python}.99"}

    def needed(lines: Iterable[str]) -> set[str]:
        seen: set[tuple[str, str]] = set()
        waiting = [(line, "") for line in lines]
        while waiting:
            line, extra = waiting.pop()
            try:
                wanted = Requirement(line)
            except InvalidRequirement:
                continue
            name = canonicalize_name(wanted.name)
            applies = not wanted.marker or wanted.marker.evaluate({**environment, "extra": extra})
            if applies and name in packages:
                for _, more in {(name, each) for each in ("", *wanted.extras)} - seen:
                    seen.add((name, more))
                    waiting += [(inner, more) for inner in packages[name].requires or ()]
        return {name for name, _ in seen}

    def entries(names: Iterable[str]) -> set[str]:
        return {entry for name in names for entry in _entries_of(packages[name])}

    of_queues = {queue: needed(lines) for queue, lines in by_queue.items()}
    # What a path or a URL brought cannot be traced to its line, and goes everywhere.
    untraced = packages.keys() - set().union(*of_queues.values())
    common = needed([*shared, *untraced])
    # A namespace's folder is not split: whoever has a part of it keeps the whole package.
    while joined := {n for n in packages.keys() - common if entries([n]) & entries(common)}:
        common |= needed(joined)
    return {queue: entries(names - common) for queue, names in of_queues.items()}


def _entries_of(package: Distribution) -> set[str]:
    return {file.parts[0] for file in package.files or ()} - {"..", "__pycache__", "bin"}
