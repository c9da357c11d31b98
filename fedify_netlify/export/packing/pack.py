"""Puts a project's pack together, and replaces the old one only if the new one works."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedify_netlify.backend_api import settings
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.config import Site
from fedify_netlify.config.apps import site_apps
from fedify_netlify.config.stray_tasks import refuse_stray_tasks
from fedify_netlify.core.wire import given
from fedify_netlify.export.packing import (
    PACK_FOLDER,
    PACKAGES_FOLDER,
    BuildError,
    app_folder,
    checks,
    dependencies,
    queue_folder,
    size,
)
from fedify_netlify.export.packing.cache import Cache, Layer
from fedify_netlify.export.packing.functions import Functions, lay_out, python_consumers
from fedify_netlify.export.packing.interpreter import write_interpreter
from fedify_netlify.export.packing.secrets import secret_by_content
from fedify_netlify.export.packing.settings import packed_settings
from fedify_netlify.export.packing.sources import (
    Sources,
    unpacked_data,
)
from fedify_netlify.export.packing.toolchain import Toolchain, why_pack_cannot_run
from fedify_netlify.generated.models.config import PythonConfig

_OWN_PACKAGE = Path(__file__).parents[2]
# They need tools that only a developer's machine has.
_ONLY_FOR_COMMANDS = (
    *("__main__.py", "cli", "codegen", "dashboard", "export", "testing.py", "validation"),
    *("hosts/local", "local.py"),
    *("config/checking.py", "config/dotenv.py", "config/reading.py", "config/shapes.py"),
    *("config/yaml_nodes.py", "config/yaml_values.py"),
    *("operations/message_file.py", "operations/sending.py", "operations/starter"),
)
_MADE = (PACK_FOLDER, PACKAGES_FOLDER)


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
    consumers, apps = python_consumers(site), site_apps(site.config)
    folder = site.root / PACK_FOLDER
    if not consumers and not apps:
        for made in _MADE:
            shutil.rmtree(site.root / made, ignore_errors=True)
        return None
    python = given(site.config.python, PythonConfig())
    cache = Cache(site.root)
    toolchain = Toolchain(given(python.version, "{}.{}".format(*sys.version_info)), cache)
    functions = Functions(site, toolchain)
    sources = functions.sources
    wheels = dependencies.Dependencies(functions.wanted, functions.own, toolchain, site.root)
    settings_files = _settings_files(site)
    settings_files |= {f"app/{name}": text for name, text in functions.own_package.files.items()}
    interpreter, packages, own = _layers(cache, toolchain, wheels, progress)
    shares = functions.shares(packages, cache)
    carried = set().union(*shares.values())

    folder.parent.mkdir(exist_ok=True)
    (folder.parent / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
        new = Path(scratch, PACK_FOLDER)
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
            (new / name).write_text(text, "utf-8")
        sizes = size.as_one("Python itself", interpreter.sizes) | own.sizes
        sizes |= size.as_one("your files", size.measure(new))
        bundle_size = _largest_function(sizes, packages.sizes, shares)
        site_packages = new / "python" / "lib" / f"python{toolchain.minor}" / "site-packages"
        for part, place in ((interpreter, new / "python"), (own, site_packages)):
            shutil.copytree(part.folder, place, copy_function=shutil.copy, dirs_exist_ok=True)
        lay_out(packages.folder, shares, site_packages, Path(scratch))
        warnings = checks.unpacked_imports(sources, carried, toolchain.standard_modules())
        warnings += unpacked_data(site.root, sources) + size.size_warnings(bundle_size)
        show = partial(_show_folders, site_packages, Path(scratch))
        warnings += _import_each_function(site, new, shares, show)
        show(shares)
        for made in _MADE:
            if (site.root / made).exists():
                (site.root / made).rename(Path(scratch, Path(made).name))
            if Path(scratch, made).exists():
                Path(scratch, made).rename(site.root / made)

    queues = netlify_settings.netlify_queues(site)
    names = [each for n in consumers for each in netlify_settings.function_names(n, queues[n])]
    names += (app.name for app in apps)
    versions = dependencies.installed_versions(packages.folder, carried)
    return Pack(folder, toolchain.version, names, sources, versions, bundle_size, warnings)


def _layers(
    cache: Cache,
    toolchain: Toolchain,
    wheels: dependencies.Dependencies,
    progress: Callable[[str], None],
) -> tuple[Layer, Layer, Layer]:
    """The interpreter, the packages and this package, made side by side."""

    def layer(step: str, kind: str, inputs: object, fill: Callable[[Path], None]) -> Layer:
        def announce_and_fill(folder: Path) -> None:
            progress(step)
            fill(folder)

        return cache.layer(kind, inputs, announce_and_fill)

    inputs, version = wheels.inputs(), toolchain.version
    # Fetched here, or each thread would fetch it.
    _ = toolchain.program
    with ThreadPoolExecutor() as threads:
        write = partial(write_interpreter, toolchain=toolchain)
        interpreter = threads.submit(layer, f"packing Python {version}", "python", version, write)
        own = threads.submit(_own_package, cache, toolchain)
        packages = layer("installing wheels", "packages", inputs, wheels.install)
        return interpreter.result(), packages, own.result()


def _largest_function(
    rest: size.Sizes, packages: size.Sizes, shares: Mapping[str, set[str]]
) -> size.BundleSize:
    bundles = (
        rest | {name: pair for name, pair in packages.items() if name in {"__pycache__", *entries}}
        for entries in shares.values()
    )
    return max(map(size.checked_size, bundles), key=lambda bundle: bundle.zipped)


def _show_folders(site_packages: Path, root: Path, folders: Iterable[str]) -> None:
    """Python takes those that exist, and a function's bundle has only its own.

    So a subprocess finds them too.
    """
    paths = (Path(os.path.relpath(root / name, site_packages)).as_posix() for name in folders)
    (site_packages / "function.pth").write_text("".join(f"{path}\n" for path in paths))


def _import_each_function(
    site: Site, pack: Path, shares: Mapping[str, set[str]], show: Callable[[list[str]], None]
) -> list[str]:
    """Each in a process that has only what its function will have. Gives the warnings."""
    if obstacle := why_pack_cannot_run():
        return [f"skipped the check that each handler can be imported: {obstacle}."]
    alike: dict[object, list[str]] = {}
    for name, consumer in python_consumers(site).items():
        packages = frozenset(shares[queue_folder(name)])
        alike.setdefault((consumer.handler.partition(":")[0], packages), []).append(name)
    findings = []
    for queues in alike.values():
        show([queue_folder(queues[0])])
        findings.append(checks.import_handlers(pack, queues))
    for reference, name in {app.config.app: app.name for app in site_apps(site.config)}.items():
        show([app_folder(name)])
        findings.append(checks.import_app(pack, reference))
    consumed = {queue: tasks for found in findings for queue, tasks in found.consumed.items()}
    for found in findings:
        refuse_stray_tasks(site, consumed, found.defined)
    return list(dict.fromkeys(warning for found in findings for warning in found.warnings))


def _settings_files(site: Site) -> dict[str, str]:
    config, files = packed_settings(site, "..")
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
        toolchain.compile(target, origin=_OWN_PACKAGE.parent)

    contents = [
        (place, hashlib.sha256(file.read_bytes()).digest()) for place, file in files.items()
    ]
    return cache.layer("fedify-netlify", (toolchain.minor, sorted(contents)), fill)


def _copy_files(files: Mapping[Path, Path], target: Path) -> None:
    for place, file in files.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / place)
