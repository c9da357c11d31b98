"""What each packed function needs, by the YAML and by the imports of its code."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement
from pydantic_core import MISSING

from fedify_netlify.backends.netlify.settings import netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.config.actors import actors_queue
from fedify_netlify.config.apps import site_apps
from fedify_netlify.core.wire import given
from fedify_netlify.export.packing import app_folder, needs, queue_folder
from fedify_netlify.export.packing.cache import Cache, Layer
from fedify_netlify.export.packing.package_data import add_package_data
from fedify_netlify.export.packing.projects import add_project_file, own_file, own_package
from fedify_netlify.export.packing.reach import Entry, reaches
from fedify_netlify.export.packing.requirements import MARKERS, Requirements, package_name
from fedify_netlify.export.packing.shares import Imports, Installed, Wants, parsed, required_by
from fedify_netlify.export.packing.sources import (
    Sources,
    collect_sources,
    conventional_data,
    django_modules,
)
from fedify_netlify.export.packing.syntax import NEVER_RUN, Code
from fedify_netlify.generated.models.config import PythonConfig, PythonConsumer
from fedify_netlify.generated.models.pack_records import LayerImports
from fedify_netlify.payloads.declared import MODELS_PACKAGE, declared_tasks


def python_consumers(site: Site) -> dict[str, PythonConsumer]:
    consumers = {name: queue.consumer for name, queue in netlify_queues(site).items()}
    return {name: each for name, each in consumers.items() if isinstance(each, PythonConsumer)}


class Reader(Protocol):
    """Reads syntax: the pack's own Python for `build`, and the running one for `dev`."""

    minor: str

    def read(self, files: Sequence[Path], *, only_statements: bool = False) -> list[list[Code]]: ...

    def read_file(self, file: Path) -> list[Code]: ...


class Functions:
    """Each goes by the folder that holds its own packages."""

    def __init__(self, site: Site, toolchain: Reader) -> None:
        self._toolchain = toolchain
        python, consumers = given(site.config.python, PythonConfig()), python_consumers(site)
        self.own_package = own_package(site.root)
        entries = _entries(site, consumers)
        for entry in entries.values():
            entry.modules.extend(self.own_package.plugins)
        self.sources = _sources(site, python, consumers, entries, toolchain)
        self.wanted = _project_requirements(site, python)
        """The project's requirements, with those of its consumers."""
        self._listed = list(self.wanted.packages)
        listed = {queue_folder(name): given(c.requirements, []) for name, c in consumers.items()}
        for lines in listed.values():
            self.wanted.add_list(lines)
        self._wants = {}
        own = [*needs.ALWAYS]
        django = site.config.django is not MISSING
        for name, reach in reaches(self.sources, entries, django=django).items():
            lines = [*needs.ALWAYS, *([] if name in listed else [needs.FOR_APPS])]
            if name in listed or "fedify_netlify" in reach.imported | reach.quoted:
                lines += needs.needs(site, reach.names, self.wanted.extras)
            own += lines
            # The code, or any package of the project's, may import it without listing it.
            if self.wanted.packages or "cryptography" in reach.imported | reach.quoted:
                own.append(needs.FOR_KEYS)
            self._wants[name] = Wants([*lines, *listed.get(name, ())], reach)
        self.own = sorted(set(own))
        """What this package needs, in any of them."""
        self._tools: set[str] = set()
        if self.wanted.is_frozen:
            self.wanted.drop_programs(self.own, self.sources.imports)
            self._tools = _needed_by_commands()

    def shares(self, packages: Layer, kept: Cache) -> dict[str, set[str]]:
        """The files and folders of the layer that each carries."""

        def imports_of(entries: set[str]) -> Imports:
            def fill(target: Path) -> None:
                target.mkdir()
                imports = LayerImports(files=self.imports_of(installed, entries))
                (target / "imports.json").write_text(json.dumps(imports.to_wire()))

            entry = kept.entry("imports", (str(packages.folder), sorted(entries)), fill)
            return LayerImports.from_wire(json.loads((entry / "imports.json").read_bytes())).files

        found = {package_name(p.name): p for p in distributions(path=[str(packages.folder)])}
        minor = self._toolchain.minor
        python = {"python_version": minor, "python_full_version": f"{minor}.99"}
        installed = Installed(found, MARKERS | python)
        present = {path.name for path in packages.folder.iterdir()} - {"__pycache__"}
        unclaimed = present - installed.entries(found)
        shares = self.packages(installed, imports_of)
        return {name: installed.entries(names) | unclaimed for name, names in shares.items()}

    def packages(
        self, installed: Installed, imports_of: Callable[[set[str]], Imports]
    ) -> dict[str, set[str]]:
        """The names of those that each carries."""
        return installed.shares(self._wants, self._listed, self.own, imports_of, self._tools)

    def imports_of(self, installed: Installed, entries: set[str]) -> dict[str, list[str]]:
        places = installed.worth_reading(entries)
        read = self._toolchain.read(list(places.values()), only_statements=True)
        return {
            place: sorted(
                {name.partition(".")[0] for _, name, need in parts[0].imports if need != NEVER_RUN}
            )
            for place, parts in zip(places, read, strict=True)
        }


def _needed_by_commands() -> set[str]:
    """All that installing this package has brought. A database's driver may be the project's."""

    def requirements_of(name: str) -> list[Requirement] | None:
        found = next(iter(distributions(name=name)), None)
        return [*parsed(found.requires or ())] if found else None

    return required_by(["fedify-netlify[delivery]"], requirements_of, {})


def lay_out(
    packages: Path, shares: Mapping[str, set[str]], site_packages: Path, above_pack: Path
) -> None:
    """What all functions carry goes into the pack, and the rest into their folders beside it."""
    common = set.intersection(*shares.values())
    targets = {above_pack / name: entries - common for name, entries in shares.items()}
    for target, entries in {site_packages: common, **targets}.items():
        for entry in entries:
            bytecode = packages.glob(f"__pycache__/{entry.removesuffix('.py')}.*.pyc")
            for path in filter(Path.exists, (packages / entry, *bytecode)):
                place = target / path.relative_to(packages)
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copytree(path, place) if path.is_dir() else shutil.copy(path, place)


def _entries(site: Site, consumers: Mapping[str, PythonConsumer]) -> dict[str, Entry]:
    django = given(site.config.django, None)
    settings = [django.settings] if django else []
    models = [MODELS_PACKAGE] if declared_tasks(site) else []
    entries = {}
    for name, consumer in consumers.items():
        references = filter(None, (consumer.handler, given(consumer.context_data, None)))
        modules = [reference.partition(":")[0] for reference in references]
        entries[queue_folder(name)] = Entry([*modules, *settings, *models], runs_tasks=True)
    for app in site_apps(site.config):
        modules = [app.config.app.partition(":")[0]]
        # The actors' app serves the federation of their queue's handler.
        if app.place[0] == "actors" and (queue := actors_queue(site.config) or "") in consumers:
            modules += entries[queue_folder(queue)].modules
        entries[app_folder(app.name)] = Entry([*modules, *settings], runs_tasks=False)
    return entries


def _sources(
    site: Site,
    python: PythonConfig,
    consumers: Mapping[str, PythonConsumer],
    entries: Mapping[str, Entry],
    toolchain: Reader,
) -> Sources:
    starts = [module for entry in entries.values() for module in entry.modules]
    modules, read = [*starts], cache(toolchain.read_file)
    patterns = [*given(python.include, ())]
    patterns += (pattern for each in consumers.values() for pattern in given(each.include, ()))
    if django := given(site.config.django, None):
        modules += django_modules(site.root, django.settings, read)
    sources = collect_sources(site.root, modules, patterns, read)
    has_framework = bool(django or given(site.config.apps, {}))
    if data := conventional_data(site.root, sources, has_framework=has_framework):
        sources = collect_sources(site.root, modules, [*patterns, *data], read)
    add_package_data(site.root, sources, starts, django=bool(django))
    return sources


def _project_requirements(site: Site, python: PythonConfig) -> Requirements:
    wanted = Requirements()
    if isinstance(python.requirements, str):
        add_project_file(wanted, site.root / python.requirements, site.root)
    elif python.requirements is not MISSING:
        wanted.add_list(python.requirements)
    elif file := own_file(site.root):
        add_project_file(wanted, file, site.root)
    return wanted
