"""Puts a project's pack together, and replaces the old one only if the new one works."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.rules import store_kinds, store_rules
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.config import Site
from fedify_netlify.config.apps import site_apps
from fedify_netlify.config.stray_tasks import refuse_stray_tasks
from fedify_netlify.core.wire import given
from fedify_netlify.export.packing import (
    PACK_FOLDER,
    QUEUES_FOLDER,
    BuildError,
    checks,
    dependencies,
    size,
)
from fedify_netlify.export.packing.cache import Cache, Layer
from fedify_netlify.export.packing.interpreter import write_interpreter
from fedify_netlify.export.packing.projects import add_project_file, own_file
from fedify_netlify.export.packing.requirements import Requirements
from fedify_netlify.export.packing.secrets import secret_by_content
from fedify_netlify.export.packing.shares import own_entries
from fedify_netlify.export.packing.sources import (
    Sources,
    collect_sources,
    conventional_data,
    django_modules,
    unpacked_data,
)
from fedify_netlify.export.packing.toolchain import Toolchain, why_pack_cannot_run
from fedify_netlify.generated.models.config import PythonConfig, PythonConsumer
from fedify_netlify.payloads.declared import MODELS_PACKAGE, declared_tasks
from fedify_netlify.tasks.schedules import scheduled_tasks

_OWN_PACKAGE = Path(__file__).parents[2]
# They need tools that only a developer's machine has.
_ONLY_FOR_COMMANDS = (
    *("__main__.py", "cli", "codegen", "dashboard", "export", "testing.py", "validation"),
    *("hosts/local", "local.py"),
    *("config/checking.py", "config/dotenv.py", "config/reading.py", "config/shapes.py"),
    *("config/yaml_nodes.py", "config/yaml_values.py"),
    *("operations/message_file.py", "operations/sending.py", "operations/starter"),
)
_SCHEMAS_FOLDER = "task-schemas"


@dataclass(frozen=True)
class Pack:
    folder: Path
    python: str
    functions: list[str]
    sources: Sources
    packages: dict[str, str]
    size: size.BundleSize
    warnings: list[str]


def pack(site: Site, *, progress: Callable[[str], None] = lambda step: None) -> Pack | None:
    """Packs all apps and `python` consumers together. None if the site has none."""
    queues = {
        name: (netlify_settings.function_names(name, queue), queue.consumer)
        for name, queue in netlify_settings.netlify_queues(site).items()
        if isinstance(queue.consumer, PythonConsumer)
    }
    folder = site.root / PACK_FOLDER
    apps = site_apps(site.config)
    if not queues and not apps:
        for made in (folder, site.root / QUEUES_FOLDER):
            shutil.rmtree(made, ignore_errors=True)
        return None
    consumers = [consumer for _, consumer in queues.values()]
    python = given(site.config.python, PythonConfig())
    cache = Cache(site.root)
    toolchain = Toolchain(given(python.version, "{}.{}".format(*sys.version_info)), cache)
    sources = _sources(site, python, consumers)
    wanted, ours = _requirements(site, python, consumers, sources)
    shared = [*wanted.packages, *ours]
    by_queue = {name: given(consumer.requirements, []) for name, (_, consumer) in queues.items()}
    for lines in by_queue.values():
        wanted.add_list(lines)
    wheels = dependencies.Dependencies(wanted, ours, toolchain, site.root)
    settings_files = _settings_files(site)

    def layer(step: str, kind: str, inputs: object, fill: Callable[[Path], None]) -> Layer:
        def announce_and_fill(folder: Path) -> None:
            progress(step)
            fill(folder)

        return cache.layer(kind, inputs, announce_and_fill)

    interpreter = layer(
        f"fetching Python {toolchain.version}",
        "python",
        toolchain.version,
        lambda to: write_interpreter(to, toolchain),
    )
    packages = layer("installing wheels", "packages", wheels.inputs(), wheels.install)
    own = _own_package(cache, toolchain)
    apart = own_entries(packages.folder, shared, by_queue, toolchain.minor)

    folder.parent.mkdir(exist_ok=True)
    (folder.parent / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
        new = Path(scratch, "pack")
        (new / "app").mkdir(parents=True)
        if not sources.files:
            # The bundler keeps no empty folder, and this one is the function's working directory.
            (new / "app/empty").touch()
        _copy_files({place: site.root / place for place in sources.files}, new / "app")
        toolchain.compile(new / "app", columns=True)
        for module in (_OWN_PACKAGE / "hosts/function").glob("*.mjs"):
            shutil.copyfile(module, new / module.name)
        for name, text in settings_files.items():
            (new / name).parent.mkdir(exist_ok=True)
            (new / name).write_text(text)
        sizes = size.as_one("Python itself", interpreter.sizes) | own.sizes
        sizes |= size.as_one("your files", size.measure(new))
        bundle_size = _largest_function(sizes, packages.sizes, apart)
        site_packages = new / "python" / "lib" / f"python{toolchain.minor}" / "site-packages"
        for part, place in (
            (interpreter, new / "python"),
            (packages, site_packages),
            (own, site_packages),
        ):
            shutil.copytree(part.folder, place, copy_function=shutil.copy, dirs_exist_ok=True)
        warnings = checks.unpacked_imports(new / "app", site_packages, toolchain)
        warnings += unpacked_data(site.root, sources) + size.size_warnings(bundle_size)
        _set_apart(site_packages, apart, Path(scratch, Path(QUEUES_FOLDER).name))
        warnings += _import_each_function(site, new, {n: c for n, (_, c) in queues.items()})
        for made in (folder, site.root / QUEUES_FOLDER):
            if made.exists():
                made.rename(Path(scratch, f"old-{made.name}"))
            if Path(scratch, made.name).exists():
                Path(scratch, made.name).rename(made)

    functions = [each for names, _ in queues.values() for each in names] + [
        app.name for app in apps
    ]
    versions = dependencies.installed_versions(packages.folder)
    return Pack(folder, toolchain.version, functions, sources, versions, bundle_size, warnings)


def _largest_function(
    rest: size.Sizes, packages: size.Sizes, apart: Mapping[str, set[str]]
) -> size.BundleSize:
    not_shared = set().union(*apart.values())
    bundles = (
        rest | {name: pair for name, pair in packages.items() if name not in not_shared - entries}
        for entries in (set(), *apart.values())
    )
    return max(map(size.checked_size, bundles), key=lambda bundle: bundle.zipped)


def _set_apart(site_packages: Path, apart: Mapping[str, set[str]], target: Path) -> None:
    """Moves what only some queues need into a folder for each."""
    present = {path.name: path for path in site_packages.iterdir()}
    for queue, names in apart.items():
        for name in names & present.keys():
            (target / queue).mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if present[name].is_dir() else shutil.copy
            copy(present[name], target / queue / name)
    for name in set().union(*apart.values()) & present.keys():
        shutil.rmtree(present[name]) if present[name].is_dir() else present[name].unlink()


def _import_each_function(
    site: Site, pack: Path, consumers: Mapping[str, PythonConsumer]
) -> list[str]:
    """Each in a process that has only what its function will have. Gives the warnings."""
    if obstacle := why_pack_cannot_run():
        return [f"skipped the check that each handler can be imported: {obstacle}."]
    alike: dict[object, list[str]] = {}
    for name, consumer in consumers.items():
        packages = frozenset(given(consumer.requirements, ()))
        alike.setdefault((consumer.handler.partition(":")[0], packages), []).append(name)
    references = dict.fromkeys(app.config.app for app in site_apps(site.config))
    findings = [checks.import_handlers(pack, queues) for queues in alike.values()]
    findings += [checks.import_app(pack, reference) for reference in references]
    consumed = {queue: tasks for found in findings for queue, tasks in found.consumed.items()}
    for found in findings:
        refuse_stray_tasks(site, consumed, found.defined)
    return list(dict.fromkeys(warning for found in findings for warning in found.warnings))


def _sources(site: Site, python: PythonConfig, consumers: list[PythonConsumer]) -> Sources:
    modules = [MODELS_PACKAGE] if declared_tasks(site) else []
    patterns = [*given(python.include, ())]
    for consumer in consumers:
        references = (consumer.handler, given(consumer.context_data, None))
        modules += [reference.partition(":")[0] for reference in references if reference]
        patterns += given(consumer.include, ())
    apps = given(site.config.apps, {}).values()
    modules += [app.app.partition(":")[0] for app in apps]
    if django := given(site.config.django, None):
        modules += django_modules(site.root, django.settings)
    sources = collect_sources(site.root, modules, patterns)
    if data := conventional_data(site.root, sources, has_framework=bool(apps or django)):
        return collect_sources(site.root, modules, [*patterns, *data])
    return sources


def _requirements(
    site: Site,
    python: PythonConfig,
    consumers: list[PythonConsumer],
    sources: Sources,
) -> tuple[Requirements, list[str]]:
    """What the project gives every function, and what this package needs there."""
    wanted = Requirements()
    if isinstance(python.requirements, str):
        add_project_file(wanted, site.root / python.requirements)
    elif python.requirements is not MISSING:
        wanted.add_list(python.requirements)
    elif file := own_file(site.root):
        add_project_file(wanted, file)
    of_consumers = Requirements()
    for consumer in consumers:
        of_consumers.add_list(given(consumer.requirements, ()))
    code = [(site.root / file).read_bytes() for file in sources.files if file.suffix == ".py"]
    # A store that the code makes itself is in no YAML.
    made_in_code = [
        kind
        for kind in store_kinds()
        if kind.extra in wanted.extras | of_consumers.extras
        or (kind.class_name and any(kind.class_name.encode() in text for text in code))
    ]
    shows_remote_html = bool(given(site.config.actors, None)) or any(
        word in text
        for text in code
        for word in (b"sanitize_html", b".reaction", b"actor_source", b"actors=")
    )
    reads_feeds = any(b"sync_feed" in text for text in code) or any(
        given(actor.feed, None) for actor in given(site.config.actors, {}).values()
    )
    declared = [type(rules) for rules in store_rules(site.config).values()]
    own = [
        *dependencies.ALWAYS,
        *sorted({name for kind in declared + made_in_code for name in kind.packages}),
        *(dependencies.FOR_REMOTE_HTML if shows_remote_html else ()),
        *(dependencies.FOR_FEEDS if reads_feeds else ()),
        *(dependencies.FOR_TASK_SCHEMAS if declared_tasks(site) else ()),
        *(dependencies.FOR_SCHEDULES if scheduled_tasks(site.config) else ()),
        *(dependencies.FOR_APPS if given(site.config.apps, {}) else ()),
        *(name for app in site_apps(site.config) for name in app.packages),
    ]
    wanted.drop_tools(own, sources.imports)
    return wanted, own


def _settings_files(site: Site) -> dict[str, str]:
    """The config, and each task's schema with the files that it refers to joined in."""
    from fedify_netlify.export.schema_bundle import bundled_schema

    # Defaults stay unset, since some of them depend on what else was given.
    config = site.config.model_dump(by_alias=True, exclude_unset=True)
    # Requirements are of no use at run time, and a URL among them may hold a token.
    config.pop("python", None)
    for queue in config.get("queues", {}).values():
        queue.get("consumer", {}).pop("requirements", None)
    files = {}
    for task in declared_tasks(site):
        name = f"{_SCHEMAS_FOLDER}/{task.module}.json"
        files[name] = json.dumps(bundled_schema(task.schema, task.class_name))
        config["queues"][task.queue]["tasks"][task.name]["schema"] = f"../{name}"
    text = json.dumps(config)
    addresses = [store.get("url", "") for store in config.get("stores", {}).values()]
    password = "it holds a password" if any(map(settings.holds_password, addresses)) else None
    if reason := password or secret_by_content(text.encode()):
        raise BuildError(f"The YAML cannot be packed: {reason}. Write ${{NAME}} in its place.")
    return {**files, "config.json": text}


def _own_package(cache: Cache, toolchain: Toolchain) -> Layer:
    """Follows links, as generated/ is one in a checkout."""
    files = {}
    for folder, _, names in os.walk(_OWN_PACKAGE, followlinks=True):
        for file in (Path(folder, name) for name in names if name.endswith((".py", ".js"))):
            if not any(map(file.relative_to(_OWN_PACKAGE).is_relative_to, _ONLY_FOR_COMMANDS)):
                files[file.relative_to(_OWN_PACKAGE.parent)] = file

    def fill(target: Path) -> None:
        _copy_files(files, target)
        toolchain.compile(target)

    contents = [
        (place, hashlib.sha256(file.read_bytes()).digest()) for place, file in files.items()
    ]
    return cache.layer("fedify-netlify", (toolchain.minor, sorted(contents)), fill)


def _copy_files(files: Mapping[Path, Path], target: Path) -> None:
    for place, file in files.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / place)
