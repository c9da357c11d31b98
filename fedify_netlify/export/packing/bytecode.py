"""Compiles the files that stdin names, into a folder or straight into an archive.

It runs as a script on the pack's version of Python, and so imports nothing of this package.
"""

import gc
import marshal
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

# Of PEP 552. The bytecode is never checked against its source, since a zip keeps no exact times.
_UNCHECKED_HASH = (1).to_bytes(4, "little")


def _compiled(names: list[str]) -> Iterator[tuple[str, bytes]]:
    for name in names:
        # Unlike compileall, it takes the bytecode that a source already has, if that is current.
        loader = SourceFileLoader(name, name)
        try:
            code = marshal.dumps(loader.get_code(name))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            # Packages ship templates that are no Python. If one is imported, that says why.
            continue
        yield name, MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(loader.get_data(name)) + code


def _write_folder(names: list[str], folder: str) -> None:
    for name, content in _compiled(names):
        path = os.path.join(folder, cache_from_source(name))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # A wheel's own bytecode is a link into uv's cache, and must not be written to.
        if os.path.exists(path):
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(content)


def _write_archive(names: list[str], archive: str) -> None:
    """Left uncompressed, as the bundle is zipped anyway and inflating would slow each start."""
    import zipfile

    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in _compiled(names):
            zipped.writestr(zipfile.ZipInfo(f"{name.partition('/')[2]}c"), content)


if __name__ == "__main__":
    gc.disable()
    source, target = sys.argv[1:]
    os.chdir(source)
    write = _write_archive if target.endswith(".zip") else _write_folder
    write(sys.stdin.read().split("\0"), target)
