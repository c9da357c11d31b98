"""Keeps a function's process under `dev` to the modules and files that `build` would give it.

Its packages are links in a folder of their own, so that entry points and metadata agree too. The
project's files stay where they are, for debuggers and for edits, and the others are hidden.
"""

import errno
import os
import site
import stat
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from fedify_netlify.hosts.local.dev import hiding
from fedify_netlify.hosts.local.lines import logger

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_LISTINGS = {"os.listdir", "os.scandir"}
# With the places of each path and of its folder's descriptor among the event's arguments.
_CHANGES = {
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.rmdir": [(0, 1)],
}
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


@dataclass(frozen=True)
class Bundle:
    """What one function will have."""

    path: list[str]
    """Its `sys.path`, before the project's folders are added."""
    packages: str
    """The folder of its packages."""
    machines_path: list[str]
    left_out: dict[str, str]
    """Why it lacks a module, where the reason is not `undeclared`."""
    undeclared: str
    roots: set[str]
    """The project's folder, with and without its links resolved."""
    files: set[str]
    """From the root, with their folders."""
    foreign: list[str]
    """Folders inside the root that are no part of the project, such as a virtual environment."""


class Isolation:
    """`why_unpacked` is asked about each file that the bundle lacks, as it may be a new one."""

    def __init__(
        self, function: str, bundle: Bundle, why_unpacked: Callable[[str], str | None]
    ) -> None:
        self.hidden: set[str] = set()
        """The installed modules that have been looked for in vain."""
        self._function, self._bundle, self._why_unpacked = function, bundle, why_unpacked
        self._roots = [os.path.join(root, "") for root in bundle.roots]
        self._foreign = tuple(os.path.join(folder, "") for folder in bundle.foreign)
        self._reasons: dict[str, str] = {}
        self._said: set[str] = set()

    def begin(self) -> None:
        """It lasts as long as the process."""
        isolation = self

        class Finder(FileFinder):
            def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
                return isolation._if_packed(super().find_spec(name, target))

        # Python has run the .pth file of every installed package. Only ours may add finders.
        sys.meta_path[:] = [machinery.BuiltinImporter, machinery.FrozenImporter, PathFinder]
        site.addsitedir(self._bundle.packages)
        sys.path_hooks.insert(0, Finder.path_hook(*_LOADERS))
        sys.path_importer_cache.clear()
        sys.meta_path.append(self)
        sys.addaudithook(self._audit)
        hiding.hide(self._is_listed, self._is_found)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        """As the last finder, it says why the others have not found a module that is here."""
        reason, bundle = self._reasons.pop(name, None), self._bundle
        # `importlib.util.find_spec` must get None.
        if not (importer := _importer(sys._getframe(2))):
            return
        if not reason and path is None:
            found = PathFinder.find_spec(name, bundle.machines_path)
            if found and (found.origin or name in bundle.left_out):
                reason = bundle.left_out.get(name, bundle.undeclared)
        if reason:
            self.hidden.add(name)
            problem = f"No module named {name!r} in {self._function}: {reason}"
            # A library may put its own words in the error's place. At a module's top, it most
            # likely tries what it can do without.
            if importer.f_code.co_name != "<module>":
                self._say(problem)
            raise ModuleNotFoundError(problem, name=name)

    def _if_packed(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is None:
            return None
        if spec.name in sys.stdlib_module_names and spec.name in self._bundle.left_out:
            reason: str | None = self._bundle.left_out[spec.name]
        else:
            place = self._place(spec.origin or next(iter(spec.submodule_search_locations or [""])))
            reason = self._reason_to_lack(place) if place else None
        if reason:
            self._reasons[spec.name] = reason
        return None if reason else spec

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            self._check_change(arguments[0])
        elif event == "open":
            self._check_reading(arguments[0], stat.S_ISREG)
        elif event in _LISTINGS:
            self._check_reading(arguments[0], stat.S_ISDIR)
        elif event == "sqlite3.connect":
            self._check_database(arguments[0])
        elif event in _CHANGES:
            for path, descriptor in _CHANGES[event]:
                if arguments[descriptor] in (None, -1):
                    self._check_change(arguments[path], is_folder=event == "os.mkdir")

    def _is_listed(self, path: Any) -> bool:
        if place := self._place(path):
            return not self._reason_to_lack(place)
        return os.path.abspath(os.fsdecode(path)) not in self._bundle.foreign

    def _is_found(self, path: Any) -> bool:
        place = self._place(path)
        if not place or _is_other_dotenv(place) or _may_be_sqlites(place):
            return True
        reason = self._reason_to_lack(place)
        # Libraries look for many a hidden file, and do without it.
        if reason and not os.path.basename(place).startswith("."):
            self._say(f"{self._function} will lack {place}: {reason}")
        return not reason

    def _check_reading(self, path: Any, is_of_kind: Callable[[int], bool]) -> None:
        place = self._place(path)
        if not place or not is_of_kind(hiding.mode_of(path)) or _is_other_dotenv(place):
            return
        if place == ".env":
            # `dev` has read it, and has left a real site's keys out.
            raise FileNotFoundError(errno.ENOENT, "A function has no .env. Read os.environ.")
        if reason := self._reason_to_lack(place):
            self._refuse(errno.ENOENT, f"{self._function} will lack {place}: {reason}")

    def _check_database(self, path: Any) -> None:
        """It is not refused, since it often stands in for PostgreSQL, as Django's usually does."""
        place = self._place(path)
        is_file = place and not place.startswith((":memory:", "file:"))
        if is_file and place not in self._bundle.files and "django.db" not in sys.modules:
            self._say(
                f"warning: {self._function} will not have the database {place} once deployed."
            )

    def _check_change(self, path: Any, *, is_folder: bool = False) -> None:
        place = self._place(path)
        if place and not (is_folder and (place in self._bundle.files or _may_be_sqlites(place))):
            self._refuse(
                errno.EROFS,
                f"{self._function} cannot change {place}: a function's folder is read-only. "
                "Write under /tmp, and keep what must last in a store or in `site.files`.",
            )

    def _refuse(self, number: int, problem: str) -> None:
        # Frameworks swallow such errors, as Django does for a template.
        raise OSError(number, self._say(problem))

    def _place(self, path: Any) -> str | None:
        """From the root, if it is one of the project's own."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        whole = os.path.abspath(os.fsdecode(path))
        if "/__pycache__" in whole or f"{whole}/".startswith(self._foreign):
            return None
        return next((whole[len(root) :] for root in self._roots if whole.startswith(root)), None)

    def _reason_to_lack(self, place: str) -> str | None:
        if place in self._bundle.files:
            return None
        if (reason := self._why_unpacked(place)) is None:
            self._bundle.files.add(place)
        return reason

    def _say(self, problem: str) -> str:
        problem = "T" + problem[1:] if problem.startswith("the ") else problem
        if problem not in self._said:
            self._said.add(problem)
            logger.warning("%s", problem)
        return problem


def _importer(frame: FrameType) -> FrameType | None:
    """The code that has asked for a module to be loaded, and not only to be looked for."""
    found = frame if frame.f_code.co_name == "_find_and_load_unlocked" else None
    while found and found.f_globals.get("__name__", "").partition(".")[0] == "importlib":
        found = found.f_back
    return found


def _may_be_sqlites(place: str) -> bool:
    """Flask-SQLAlchemy makes a folder for the file."""
    name = os.path.basename(place)
    is_its_folder = name == "instance" and "flask_sqlalchemy" in sys.modules
    return is_its_folder or name.endswith((".db", ".sqlite", ".sqlite3"))


def _is_other_dotenv(place: str) -> bool:
    """Such a file stands for the site's variables, and `dev` does not read it by itself."""
    name = os.path.basename(place)
    return place != ".env" and any(fnmatch(name, pattern) for pattern in ("*.env", "*.env.*"))
