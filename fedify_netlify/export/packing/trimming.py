"""Removes from installed packages what never runs."""

import shutil
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from fedify_netlify.export.packing.interpreter import copy_stripped, has_symbols
from fedify_netlify.export.packing.requirements import package_name
from fedify_netlify.export.packing.toolchain import Toolchain

_NEVER_RUNS = frozenset({".c", ".cpp", ".h", ".hpp", ".po", ".pxd", ".pyi", ".pyx"})
# They name the machine that builds, and may hold a token.
_INSTALLERS_NOTES = ("direct_url.json", "uv_build.json", "uv_cache.json")


def trim(target: Path, wanted: Sequence[str], toolchain: Toolchain) -> None:
    shutil.rmtree(target / "bin", ignore_errors=True)
    for package in target.iterdir():
        suites = [folder for folder in package.glob("**/tests") if folder.is_dir()]
        if suites and not _imports_its_tests(package, toolchain):
            for folder in suites:
                shutil.rmtree(folder, ignore_errors=True)
    for file in [file for file in target.rglob("*") if file.is_file()]:
        # Some packages read their __init__.pyi, to import lazily.
        is_source = file.suffix in _NEVER_RUNS and file.name != "__init__.pyi"
        if is_source or (file.parent.suffix == ".dist-info" and file.name in _INSTALLERS_NOTES):
            file.unlink()
        elif ".so" in file.suffixes and has_symbols(file):
            copy_stripped(file, file)
    _trim_cffi(target, wanted)


def _imports_its_tests(package: Path, toolchain: Toolchain) -> bool:
    files = [
        file
        for file in package.rglob("*.py")
        if "tests" not in file.relative_to(package).parts and file.name != "conftest.py"
    ]
    read = toolchain.read(files, only_statements=True)
    return any("tests" in name.split(".") for parts in read for _, name, _ in parts[0].imports)


def _trim_cffi(target: Path, wanted: Sequence[str]) -> None:
    """cryptography loads only cffi's backend. The rest of it, and pycparser, build bindings."""
    packages = distributions(path=[str(target)])
    others = [p for p in packages if package_name(p.name) not in ("cffi", "cryptography")]
    needs = [*wanted, *(line for package in others for line in package.requires or ())]
    if not {"cffi", "pycparser"}.intersection(map(package_name, needs)):
        for folder in (target / "cffi", target / "pycparser", *target.glob("pycparser-*")):
            shutil.rmtree(folder, ignore_errors=True)
