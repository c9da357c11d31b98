"""Compiles the standard library straight into its archive, with no copy of it in between.

It runs as a script on the pack's version of Python, and so imports nothing of this package.
"""

import marshal
import sys
import zipfile
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path

# Of PEP 552: the bytecode is never checked against its source.
_UNCHECKED_HASH = (1).to_bytes(4, "little")


def _write(library: Path, names: list[str], archive: Path) -> None:
    """Left uncompressed, as the bundle is zipped anyway and inflating would slow each start."""
    with zipfile.ZipFile(archive, "w") as zipped:
        for name in names:
            source = (library / name).read_bytes()
            code = compile(source, f"{library.name}/{name}", "exec", dont_inherit=True)
            header = MAGIC_NUMBER + _UNCHECKED_HASH + source_hash(source)
            zipped.writestr(zipfile.ZipInfo(f"{name}c"), header + marshal.dumps(code))


if __name__ == "__main__":
    _write(Path(sys.argv[1]), sys.stdin.read().splitlines(), Path(sys.argv[2]))
