"""What netlify.toml says about the static files, the functions, and what their bundles hold."""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedify_netlify.export.files import ExportError

DEFAULT_FUNCTIONS_FOLDER = Path("netlify", "functions")

_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class NetlifyToml:
    """The file that governs the project at `root`. Without one, Netlify's defaults."""

    def __init__(self, root: Path) -> None:
        self.file = _find(root)
        self._root = root
        self._settings = _read(self.file)
        base = self.file.parent / str(_table(self._settings, "build").get("base", "")).lstrip("/")
        self._base = (
            root if self.file.parent == root and not (base / "package.json").exists() else base
        )

    @property
    def names_functions_folder(self) -> bool:
        return self._named_folder() is not None

    @property
    def functions_folder(self) -> Path:
        named = self._named_folder()
        folder = self._root / DEFAULT_FUNCTIONS_FOLDER if named is None else self._base / named
        return Path(os.path.abspath(folder))

    @property
    def build_command(self) -> str | None:
        command = _table(self._settings, "build").get("command")
        return command if isinstance(command, str) else None

    @property
    def publish_folder(self) -> Path | None:
        named = _table(self._settings, "build").get("publish")
        return self._base / named.lstrip("/") if isinstance(named, str) else None

    def included_files(self, function: str, start: Path) -> list[str]:
        """A function's patterns, counted from `start`."""
        rebased = []
        for pattern in self._patterns(function):
            path = pattern.removeprefix("!")
            relative = Path(os.path.relpath(self._base / path.lstrip("/"), start)).as_posix()
            rebased.append(pattern.removesuffix(path) + relative)
        return rebased

    def harmful_exclusions(self, functions: Iterable[str], needed: Iterable[Path]) -> str | None:
        """What to change so that these functions get the files `needed`, or None if they do."""
        exclusions = {p for name in functions for p in self._patterns(name) if p.startswith("!")}
        paths = [Path(os.path.relpath(p, self._base)).as_posix() for p in needed if exclusions]
        harmful = [p for p in sorted(exclusions) if any(map(_glob(p[1:]).fullmatch, paths))]
        if not harmful:
            return None
        return (
            f"Netlify would deploy the function without part of its Python. In {self.file}, "
            f"remove {', '.join(map(repr, harmful))} from included_files, or make it narrower."
        )

    def _named_folder(self) -> str | None:
        older_setting = _table(self._settings, "build").get("functions")
        named = _table(self._settings, "functions").get("directory", older_setting)
        return named.lstrip("/") if isinstance(named, str) else None

    def _patterns(self, function: str) -> list[str]:
        shared = _table(self._settings, "functions")
        own = [t for n, t in shared.items() if isinstance(t, dict) and _glob(n).fullmatch(function)]
        lists = [table.get("included_files", []) for table in (shared, *own)]
        if not all(isinstance(x, list) and all(isinstance(p, str) for p in x) for x in lists):
            raise ExportError(f"In {self.file}, included_files must be a list of strings.")
        return [pattern for patterns in lists for pattern in patterns]


def _find(root: Path) -> Path:
    """In a monorepo, it may stand higher in the repository."""
    for folder in (root, *root.parents):
        if (folder / "netlify.toml").is_file():
            return folder / "netlify.toml"
        if (folder / ".git").exists():
            break
    return root / "netlify.toml"


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise ExportError(f"{file} is not UTF-8. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ExportError(f"{file} is not valid TOML: {error}") from None


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    table = parent.get(name)
    return table if isinstance(table, dict) else {}


def _glob(pattern: str) -> re.Pattern[str]:
    return re.compile(_translate(pattern.removeprefix("./")))


def _translate(pattern: str) -> str:
    def part(match: re.Match[str]) -> str:
        if match[1] is not None:
            return f"(?:{'|'.join(map(_translate, match[1].split(',')))})"
        return _GLOB_PARTS.get(match[0]) or re.escape(match[0])

    return re.sub(r"\{([^{}]*)\}|\*\*/?|.", part, pattern)
