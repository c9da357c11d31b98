"""A Python of the pack's version that runs on this machine: it compiles, and reads syntax."""

import json
import math
import os
import platform
import shutil
import struct
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

from fedify_netlify.export.packing import BuildError, bytecode, conda, syntax
from fedify_netlify.export.packing.cache import Cache
from fedify_netlify.export.packing.syntax import Code
from fedify_netlify.generated.models.pack_records import FilesRead

LICENCES = "licences"

_FILES_WORTH_A_PROCESS = 200
# They serve what the pack leaves out, and have half of all the files.
_NOT_INSTALLED = ("ld_impl_linux-64", "ncurses", "readline", "tk", "tzdata")


def python_spec(version: str) -> str:
    """The usual build, and not the free-threaded one."""
    minor = int(version.split(".")[1])
    return f"python {version}.* " + (f"*_cp3{minor}" if minor >= 13 else "*_cpython")


def why_pack_cannot_run() -> str | None:
    """What keeps this machine from running what Netlify's functions run."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return f"this is {platform.system()} on {platform.machine()}, and not Linux on x86_64"
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < conda.LAMBDA_GLIBC:
        return "this machine lacks glibc {}.{}".format(*conda.LAMBDA_GLIBC)
    return None


def in_pack(pack: Path, code: str) -> list[str | Path]:
    """The command that runs it in the packed Python, and leaves no bytecode there."""
    return [pack / "python/bin/python3", "-I", "-B", "-u", "-X", "utf8", "-c", code]


def _date_bytecode(library: Path) -> None:
    """Packaging has shifted the sources' times, so Python would compile each of them again."""
    for file in library.rglob("__pycache__/*.pyc"):
        source = file.parent.with_name(f"{file.name.partition('.')[0]}.py")
        if source.is_file():
            content, status = bytearray(file.read_bytes()), source.stat()
            flags, _, size = struct.unpack_from("<3I", content, 4)
            if (flags, size) == (0, status.st_size):
                struct.pack_into("<I", content, 8, int(status.st_mtime))
                # It is a link into conda's own cache.
                file.unlink()
                file.write_bytes(content)


class Toolchain:
    def __init__(self, version: str, cache: Cache) -> None:
        self.version = version
        self.minor = ".".join(version.split(".")[:2])
        self._cache = cache

    def run(
        self, *arguments: str | Path, stdin: str = "", **variables: str
    ) -> "subprocess.CompletedProcess[str]":
        """Both streams come as `stdout`. Of Python's own variables, it gets only those given."""
        environ = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
        return subprocess.run(
            [self.program, "-s", "-P", "-X", "utf8", *arguments],
            env=environ | variables,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def compile(self, folder: Path, *, origin: Path | None = None, columns: bool = False) -> None:
        """Its files may be copies of those in `origin`, whose bytecode then saves the work.

        `columns` let a traceback underline a part of its line, and make bytecode a sixth larger.
        """
        names = [
            file.relative_to(folder).as_posix() for file in folder.rglob("*.py") if file.is_file()
        ]
        count = min(os.cpu_count() or 1, math.ceil(len(names) / _FILES_WORTH_A_PROCESS))
        write = partial(self.write_bytecode, origin or folder, target=folder, columns=columns)
        with ThreadPoolExecutor() as threads:
            list(threads.map(write, (names[start::count] for start in range(count))))

    def write_bytecode(
        self, folder: Path, names: Sequence[str], *, target: Path, columns: bool = False
    ) -> None:
        """Of the files with those paths in `folder`. A zip leaves out the first part of each."""
        script = ("-BS", "-Wignore", bytecode.__file__, folder, target.absolute())
        plain = "" if columns else "1"
        result = self.run(*script, stdin="\0".join(names), PYTHONNODEBUGRANGES=plain)
        if result.returncode:
            raise BuildError(f"Python could not compile the pack:\n{result.stdout}")

    def read(self, files: Sequence[Path], *, only_statements: bool = False) -> list[list[Code]]:
        """`syntax.read` for each. One that is no Python has no imports."""
        if not files:
            return []
        script = (syntax.__file__, str(only_statements))
        result = self.run(*script, stdin=json.dumps(list(map(str, files))))
        if result.returncode:
            raise BuildError(f"Python could not read the pack's imports:\n{result.stdout}")
        read = FilesRead.from_wire({"files": json.loads(result.stdout)})
        return [[Code(**dict(code)) for code in parts] for parts in read.files]

    def standard_modules(self) -> set[str]:
        return set(self.run("-Sc", "import sys; print(*sys.stdlib_module_names)").stdout.split())

    def read_file(self, file: Path) -> list[Code]:
        try:
            return syntax.read(file.read_bytes())
        except (SyntaxError, ValueError, RecursionError):
            # Its syntax may be newer than the Python that runs `build`.
            return self.read([file])[0]

    @cached_property
    def for_lambda(self) -> Path:
        """conda-forge's Python for the functions, whole."""
        specs = [python_spec(self.version)]

        def fill(prefix: Path) -> None:
            # Paths that are built in must not name the machine that builds.
            conda.install(
                specs, prefix, for_lambda=True, final_prefix="/opt/python", without=_NOT_INSTALLED
            )
            _date_bytecode(prefix / "lib" / f"python{self.minor}")
            # They are only in conda's own cache, which may not last as long as this one.
            for record in (prefix / "conda-meta").glob("*.json"):
                folder = json.loads(record.read_bytes())["extracted_package_dir"]
                if (texts := Path(folder, "info", "licenses")).is_dir():
                    shutil.copytree(texts, prefix / LICENCES / record.stem)

        return self._cache.entry("toolchain", (specs, "for Lambda"), fill)

    @cached_property
    def program(self) -> Path:
        """Not the Python that runs `build`, whose version may be another."""
        if not why_pack_cannot_run():
            return self.for_lambda / f"bin/python{self.minor}"
        specs = [python_spec(self.version)]
        inputs = (specs, conda.this_platform())
        prefix = self._cache.entry("toolchain", inputs, lambda to: conda.install(specs, to))
        return prefix / ("python.exe" if sys.platform == "win32" else f"bin/python{self.minor}")
