"""Works out, as `build` does, what each function will have, from the packages installed here."""

import os
import shutil
import site as python_site
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from fedify_netlify.config import Site
from fedify_netlify.core.wire import given
from fedify_netlify.export.packing import needs, queue_folder, syntax
from fedify_netlify.export.packing.functions import Functions, python_consumers
from fedify_netlify.export.packing.interpreter import LEFT_OUT_MODULES
from fedify_netlify.export.packing.projects import own_file
from fedify_netlify.export.packing.requirements import package_name
from fedify_netlify.export.packing.secrets import secret_by_name
from fedify_netlify.export.packing.shares import Installed, parsed
from fedify_netlify.export.packing.sources import Sources
from fedify_netlify.generated.models.config import PythonConfig
from fedify_netlify.hosts.local.dev.installed import installed_for, source_folder
from fedify_netlify.hosts.local.dev.isolation import Bundle
from fedify_netlify.hosts.local.dev.session import DIRECTORY

FOLDER = f"{DIRECTORY}/dev"

_OWN_PACKAGE = Path(__file__).parents[3]
_OF_ANOTHER_FUNCTION = (
    "`build` gives it only to the functions whose code leads to it. Import it in this one's code, "
    "if only inside a function."
)
_NEVER = "`build` never packs it, as {}. Keep secrets in environment variables."
_NOT_INCLUDED = "`build` would not pack it. List it under `python.include` in the YAML."
# A file's time may be as coarse as this.
_STAMP_SECONDS = 2


class RunningPython:
    """It reads syntax in this process."""

    minor = "{}.{}".format(*sys.version_info)

    def read(
        self, files: Sequence[Path], *, only_statements: bool = False
    ) -> list[list[syntax.Code]]:
        return [syntax.read_file(file, only_statements) for file in files]

    def read_file(self, file: Path) -> list[syntax.Code]:
        return syntax.read_file(file, False)


class Bundles:
    """Raises BuildError for a project that `build` would refuse."""

    def __init__(self, site: Site) -> None:
        self._site, self._root = site, site.root
        self._read_at = time.time()
        self._functions = functions = Functions(site, RunningPython())
        self._sources, self._files = functions.sources, _places(functions.sources)
        self._declared_in = _where_declared(site)
        lines = [*functions.wanted.packages, *functions.own]
        self._packages = installed_for(lines, site.root)
        self._installed = Installed(self._packages, {})
        imports_of = partial(functions.imports_of, self._installed)
        self._shares = functions.packages(self._installed, imports_of)
        self._lacking: set[tuple[str, int]] = set()

    def warnings(self) -> Iterator[str]:
        for wanted in parsed(self._functions.wanted.packages):
            package = self._packages.get(package_name(wanted.name))
            if (
                package
                and not wanted.marker
                and not wanted.specifier.contains(package.version, True)
            ):
                yield (
                    f"{wanted.name} {package.version} is installed, and `build` will pack "
                    f"{wanted.name}{wanted.specifier}."
                )

    def of(self, function: str) -> Bundle:
        """`function` is the folder that `build` gives it. Its packages are linked anew."""
        own = (self._root, self._root / "src")
        machines = [folder for folder in sys.path if Path(folder).absolute() not in own]
        left_out = dict.fromkeys(LEFT_OUT_MODULES, "the Python that `build` packs leaves it out.")
        # A debugger's prompt uses it.
        del left_out["readline"]
        names = self._shares[function]
        others = self._installed.entries(self._packages.keys() - names)
        left_out |= {entry.partition(".")[0]: _OF_ANOTHER_FUNCTION for entry in others}
        folder = self._root / FOLDER / "-".join(Path(function).parts[-2:]) / "site-packages"
        links = self._installed.paths(names) | {_OWN_PACKAGE.name: _OWN_PACKAGE}
        if function in map(queue_folder, python_consumers(self._site)):
            # It stands for the packed Python's OpenSSL, with which any queue can sign.
            signing = installed_for([needs.FOR_KEYS], self._root)
            links |= Installed(signing, {}).paths(signing)
        _fill(folder, links, self._functions.own_package.files)
        return Bundle(
            path=[*_standard_library(), str(folder)],
            packages=str(folder),
            machines_path=machines,
            left_out=left_out,
            undeclared="it is installed here, but `build` packs only what the project declares. "
            f"Add its package to {self._declared_in}, or run `dev --no-isolation` if it is only "
            "for development.",
            roots={str(self._root), str(self._root.resolve())},
            files=self._files,
            foreign=list(self._foreign_folders()),
        )

    def why_unpacked(self, place: str) -> str | None:
        """None if it is packed after all, being new. Raises BuildError."""
        file = self._root / place
        if reason := secret_by_name(Path(place)):
            return _NEVER.format(reason)
        try:
            steps = [
                (self._root / step).lstat() for step in (Path(place), *Path(place).parents[:-1])
            ]
        except OSError:
            return _NOT_INCLUDED
        # A log changes all the time, and a folder that has gained a file may now be packed.
        known = place, steps[0].st_mtime_ns if file.is_dir() else steps[0].st_ino
        is_new = max(step.st_ctime for step in steps) > self._read_at - _STAMP_SECONDS
        if is_new and known not in self._lacking:
            self._read_at = time.time()
            self._sources = Functions(self._site, RunningPython()).sources
            self._files = _places(self._sources)
        if place in self._files:
            return None
        self._lacking.add(known)
        if reason := self._sources.withheld.get(Path(place)):
            return f"`build` leaves it out, as {reason}."
        return _NOT_INCLUDED

    def _foreign_folders(self) -> Iterator[str]:
        """Among them the packages of a workspace, which are installed in place."""
        folders: list[Path | str] = [self._root / DIRECTORY, _OWN_PACKAGE, tempfile.gettempdir()]
        folders += (sys.prefix, sys.base_prefix, python_site.getusersitepackages())
        folders += filter(None, map(source_folder, self._packages.values()))
        root = self._root.resolve()
        # A virtual environment may be a link that leads out of the project.
        yield from (str(each) for each in map(Path, folders) if self._root in each.parents)
        for folder in (Path(each).resolve() for each in folders):
            if root in folder.parents:
                yield from {str(folder), str(self._root / folder.relative_to(root))}


def _places(sources: Sources) -> set[str]:
    return {str(place) for file in sources.files for place in (file, *file.parents)}


def _where_declared(site: Site) -> str:
    named = given(given(site.config.python, PythonConfig()).requirements, None)
    if isinstance(named, list):
        return "`python.requirements` in the YAML"
    if file := Path(named) if named else own_file(site.root):
        return "the project with `uv add`" if file.name == "uv.lock" else file.name
    return "a requirements.txt"


def _standard_library() -> Iterable[str]:
    library = sysconfig.get_path("stdlib")
    archive = "python{}{}.zip".format(*sys.version_info)
    return [f for f in sys.path if f == library or Path(f).name in (archive, "lib-dynload")]


def _fill(folder: Path, links: Mapping[str, Path], files: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        if old.is_symlink() or old.is_file():
            old.unlink()
        elif old.name != "__pycache__":
            shutil.rmtree(old)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    for name, target in links.items():
        if target.exists() and not (folder / name).exists():
            os.symlink(target.absolute(), folder / name)
