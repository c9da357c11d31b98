"""Makes a small CPython that runs from any folder, out of conda-forge's build."""

import json
import os
import shutil
import struct
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from fedify_netlify.export.packing.toolchain import LICENCES, Toolchain

LEFT_OUT_MODULES = (
    # They need a screen, a terminal or a compiler. readline is also under the GPL.
    *("curses", "ensurepip", "idlelib", "lib2to3", "nis", "pydoc_data", "readline", "test"),
    *("tkinter", "turtle", "turtledemo", "venv"),
    # They stand in for extension modules, which the packed Python has.
    *("_pydatetime", "_pydecimal"),
)
_LEFT_OUT_EXTENSIONS = (
    *("_ctypes_test", "_curses", "_test", "_tkinter", "_xxtest", "nis", "readline", "xx"),
)
_LEFT_OUT_FOLDERS = ("__pycache__", "config-*", "lib-dynload", "site-packages", "tests")
_LIBRARY = (64, "EM_X86_64", "ET_DYN")
_PAGE_BYTES = 4096


def write_interpreter(target: Path, toolchain: Toolchain) -> None:
    prefix = toolchain.for_lambda.resolve()
    library = prefix / "lib" / f"python{toolchain.minor}"
    archive = target / "lib" / f"{library.name.replace('.', '')}.zip"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        zipping = threads.submit(
            toolchain.write_bytecode, library.parent, _modules(library), target=archive
        )
        binaries = {prefix / "bin" / library.name: target / "bin" / "python3"}
        for module in (library / "lib-dynload").glob("*.so"):
            if not module.name.startswith(_LEFT_OUT_EXTENSIONS):
                binaries[module] = target / module.relative_to(prefix)
        linked = _linked_libraries(binaries, prefix / "lib")
        binaries |= {file: target / "lib" / name for name, file in linked.items()}
        for file, copy in binaries.items():
            copy_stripped(file, copy)
        _copy_licences(prefix, binaries, target / "licences")
        zipping.result()


def _modules(library: Path) -> list[str]:
    """The paths, from its parent, of the sources that are packed."""
    patterns = [*_LEFT_OUT_FOLDERS, *LEFT_OUT_MODULES, *(f"{m}.py" for m in LEFT_OUT_MODULES)]
    left_out, files = shutil.ignore_patterns(*patterns), list[Path]()
    for folder, inner, names in os.walk(library):
        inner[:] = set(inner) - left_out(folder, inner)
        files += (Path(folder, name) for name in set(names) - left_out(folder, names))
    return sorted(
        file.relative_to(library.parent).as_posix() for file in files if file.suffix == ".py"
    )


def _linked_libraries(binaries: Iterable[Path], folder: Path) -> dict[str, Path]:
    """By the name that they are asked for. What conda-forge lacks is the system's, such as libc."""
    linked: dict[str, Path] = {}
    pending = list(binaries)
    while pending:
        for name in _needed_libraries(pending.pop()):
            if name not in linked and (folder / name).exists():
                linked[name] = (folder / name).resolve()
                pending.append(linked[name])
    return linked


def _needed_libraries(binary: Path) -> list[str]:
    with binary.open("rb") as stream:
        sections = ELFFile(stream).iter_sections("SHT_DYNAMIC")
        return [tag.needed for only in islice(sections, 1) for tag in only.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]


def has_symbols(file: Path) -> bool:
    """Whether it is a library for x86_64, with tables that only a debugger reads."""
    try:
        with file.open("rb") as stream:
            elf = ELFFile(stream)
            is_library = (elf.elfclass, elf["e_machine"], elf["e_type"]) == _LIBRARY
            return is_library and any(map(elf.has_section, (".symtab", ".debug_info")))
    except ELFError:
        return False


def copy_stripped(binary: Path, target: Path) -> None:
    """Keeps only what the loader maps. `strip` itself is on no Mac or Windows machine.

    Symbols can lie between segments, as in a wheel that auditwheel has mended. Those become zeros,
    which take no room in a zip, so that nothing moves.
    """
    with binary.open("rb") as stream:
        elf = ELFFile(stream)
        # Only the headers: `iter_segments` would read all the sections too.
        stream.seek(elf["e_phoff"])
        headers = [elf.structs.Elf_Phdr.parse_stream(stream) for _ in range(elf["e_phnum"])]
        spans = [(each["p_offset"], each["p_offset"] + each["p_filesz"]) for each in headers]
        spans.append((0, elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"]))
    whole = binary.read_bytes()
    content = bytearray(max(end for _, end in spans))
    for start, end in spans:
        pages = slice(start - start % _PAGE_BYTES, min(end + -end % _PAGE_BYTES, len(content)))
        content[pages] = whole[pages]
    # The header must no longer point at the table of sections: e_shoff, e_shnum and e_shstrndx.
    struct.pack_into("<Q", content, 0x28, 0)
    struct.pack_into("<HH", content, 0x3C, 0, 0)
    target.parent.mkdir(parents=True, exist_ok=True)
    # An installed file is a link into uv's cache, and must not be written to.
    target.unlink(missing_ok=True)
    target.write_bytes(content)
    target.chmod(0o755)


def _copy_licences(prefix: Path, packed: Iterable[Path], target: Path) -> None:
    """Those of each package that has a file in the pack."""
    names = {file.relative_to(prefix).as_posix() for file in packed}
    for record in (prefix / "conda-meta").glob("*.json"):
        package = json.loads(record.read_bytes())
        if names.intersection(package["files"]):
            folder = target / f"{package['name']}-{package['version']}"
            texts = prefix / LICENCES / record.stem
            if texts.is_dir():
                shutil.copytree(texts, folder)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "SOURCE").write_text(f"conda-forge: {record.stem}\n{package['license']}\n")
