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
from fedify_netlify.export.packing import checks, needs, queue_folder, syntax
from fedify_netlify.export.packing.functions import Functions, python_consumers
from fedify_netlify.export.packing.interpreter import LEFT_OUT_MODULES
from fedify_netlify.export.packing.projects import own_file
from fedify_netlify.export.packing.requirements import package_name
from fedify_netlify.export.packing.shares import Installed, parsed
from fedify_netlify.export.packing.sources import Sources, reason_to_withhold
from fedify_netlify.generated.models.config import PythonConfig
from fedify_netlify.hosts.local.installed import installed_for, source_folder
from fedify_netlify.hosts.local.isolation import Bundle
from fedify_netlify.hosts.local.session import DIRECTORY

FOLDER = f"{DIRECTORY}/dev"

_OWN_PACKAGE = Path(__file__).parents[2]
_OF_ANOTHER_FUNCTION = (
    "`build` gives it only to the functions whose code leads to it. Import it in this one's code, "
    "if only inside a function."
)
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
        self._files = _places(functions.sources)
        self._declared_in = _where_declared(site)
        lines = [*functions.wanted.packages, *functions.own]
        self._packages = installed_for(lines, site.root)
        self._installed = Installed(self._packages, {})
        imports_of = partial(functions.imports_of, self._installed)
        self._shares = functions.packages(self._installed, imports_of) if self._declared_in else {}

    def warnings(self) -> Iterator[str]:
        if not self._declared_in:
            entries = self._installed.entries(self._packages)
            modules = set(sys.stdlib_module_names)
            yield from checks.unpacked_imports(self._functions.sources, entries, modules)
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
        path, packages = machines, None
        if self._declared_in:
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
            path, packages = [*_standard_library(), str(folder)], str(folder)
        return Bundle(
            path=path,
            packages=packages,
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
        steps = (self._root / step for step in (Path(place), *Path(place).parents[:-1]))
        if max(step.lstat().st_ctime for step in steps) > self._read_at - _STAMP_SECONDS:
            self._read_at = time.time()
            self._files = _places(Functions(self._site, RunningPython()).sources)
        if place in self._files:
            return None
        if file.is_file() and (reason := reason_to_withhold(self._root, file)):
            return f"`build` never packs it, as {reason}. Keep secrets in environment variables."
        return _NOT_INCLUDED

    def _foreign_folders(self) -> Iterator[str]:
        """Among them the packages of a workspace, which are installed in place."""
        folders: list[Path | str] = [self._root / DIRECTORY, _OWN_PACKAGE, tempfile.gettempdir()]
        folders += (sys.prefix, sys.base_prefix, python_site.getusersitepackages())
        folders += filter(None, map(source_folder, self._packages.values()))
        root = self._root.resolve()
        for folder in (Path(each).resolve() for each in folders):
            if root in folder.parents:
                yield from {str(folder), str(self._root / folder.relative_to(root))}


def _places(sources: Sources) -> set[str]:
    return {str(place) for file in sources.files for place in (file, *file.parents)}


def _where_declared(site: Site) -> str | None:
    """None while the project declares no dependencies at all."""
    named = given(given(site.config.python, PythonConfig()).requirements, None)
    if isinstance(named, list):
        return "`python.requirements` in the YAML"
    if file := Path(named) if named else own_file(site.root):
        return "the project with `uv add`" if file.name == "uv.lock" else file.name
    is_listed = any(given(each.requirements, None) for each in python_consumers(site).values())
    return "`python.requirements` in the YAML" if is_listed else None


def _standard_library() -> Iterable[str]:
    library = sysconfig.get_path("stdlib")
    archive = "python{}{}.zip".format(*sys.version_info)
    return [f for f in sys.path if f == library or Path(f).name in (archive, "lib-dynload")]


def _fill(folder: Path, links: Mapping[str, Path], files: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        if old.is_symlink():
            old.unlink()
        elif old.name != "__pycache__":
            shutil.rmtree(old)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    for name, target in links.items():
        if target.exists() and not (folder / name).exists():
            os.symlink(target.absolute(), folder / name)
