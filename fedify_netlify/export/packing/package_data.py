"""Adds the data files that lie in the project's packed packages, as a wheel would have them."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from fedify_netlify.export.packing.size import megabytes
from fedify_netlify.export.packing.sources import (
    Sources,
    is_test,
    reason_to_withhold,
    visible_files,
)

# Every function carries them, and unzips them at each cold start.
MOST_BYTES = 10_000_000

_NOT_DATA = ("*.py", "*.py[cdio]", "*.so", "*.po", "*.pot", "py.typed", "*~", "*.orig")
# What running the project here has left, and what may be a secret that we cannot recognise.
_PRIVATE = (
    *("*.sqlite*", "*.db", "*.db-*", "*.log", "*.log.*", "*.dump", "*.bak"),
    *("*secret*", "*credential*", "*password*.txt", "token.*", "*.local.*"),
)
_CURE = "To pack it, list it under `python.include`"


def add_package_data(root: Path, sources: Sources, entries: Iterable[str], *, django: bool) -> None:
    """A file goes in with the rest of its folder, or the code would quietly see only some."""
    packages = _packages(sources, entries)
    is_ignored = ignored_by_git(root)
    groups: dict[Path, list[Path]] = {}
    for package in sorted(packages - {p for p in packages if packages.intersection(p.parents)}):
        for file in sorted(visible_files(root / package)):
            place = file.relative_to(root)
            home = next(folder for folder in place.parents if folder in packages)
            group = home / place.relative_to(home).parts[0]
            # Django collects the one, and Netlify serves it. The other has uploads made here.
            is_served = django and group.name in ("static", "staticfiles", "media")
            if place in sources.files or is_served or is_test(place) or _fits(place, _NOT_DATA):
                continue
            if file.name.startswith(".") or is_ignored(place):
                continue
            # A package that is linked in from elsewhere brings its own files.
            if reason_to_withhold(root, file) and (why := reason_to_withhold(root / package, file)):
                sources.withheld[place] = why
            elif _fits(place, _PRIVATE):
                sources.withheld[place] = f"its name is that of a private file. {_CURE}"
            else:
                groups.setdefault(group, []).append(place)
    sizes = {group: sum((root / f).stat().st_size for f in groups[group]) for group in groups}
    total = 0
    for group in sorted(groups, key=sizes.__getitem__):
        if (total := total + sizes[group]) <= MOST_BYTES:
            sources.files.update(groups[group])
        else:
            most = megabytes(MOST_BYTES)
            sources.withheld[group] = f"with it, the packages' data is over {most}. {_CURE}"


def ignored_by_git(root: Path) -> Callable[[Path], bool]:
    """Goes by the .gitignore files alone, so that it is the same on every machine."""

    @cache
    def rules(folder: Path) -> GitIgnoreSpec:
        file = folder / ".gitignore"
        lines = file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ()
        return GitIgnoreSpec.from_lines(filter(_is_pattern, lines))

    def says(top: Path, path: Path, ending: str = "") -> bool:
        """Git looks into no folder that it ignores, and the nearest file has the last word."""
        folders = [folder for folder in path.parents if folder.is_relative_to(top)]
        if len(folders) > 1 and says(top, path.parent, "/"):
            return True
        found = (rules(f).check_file(path.relative_to(f).as_posix() + ending) for f in folders)
        return next((each.include for each in found if each.include is not None), False)

    real = root.resolve()
    top = next((folder for folder in (real, *real.parents) if (folder / ".git").exists()), real)
    # A repository that ignores the whole project is not the project's.
    top = real if says(top, real, "/") else top
    return lambda place: says(top, real / place)


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _packages(sources: Sources, entries: Iterable[str]) -> set[Path]:
    """A folder without __init__.py counts only if it is imported, and not merely named."""
    imports = (n for parts in sources.code.values() for code in parts for _, n, _ in code.imports)
    imported = {name.partition(".")[0] for name in (*entries, *imports)}
    folders = {file.parent for file in sources.code} - {Path(), Path("src")}
    tops = {folder: Path(*folder.parts[: 1 + (folder.parts[0] == "src")]) for folder in folders}
    return {
        folder
        for folder, top in tops.items()
        if top / "__init__.py" in sources.code or imported.intersection(top.parts)
    }


def _fits(place: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatch(place.name.lower(), pattern) for pattern in patterns)
