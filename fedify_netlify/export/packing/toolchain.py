"""A Python of the pack's version that runs on this machine: it compiles, and reads syntax."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fedify_netlify.export.packing import BuildError, conda, syntax, zipping
from fedify_netlify.export.packing.cache import Cache
from fedify_netlify.export.packing.syntax import Code

LICENCES = "licences"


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

    def compile(self, folder: Path, *, columns: bool = False) -> None:
        """The bytecode is never checked against its source, since a zip keeps no exact times.

        Packages ship templates that are no Python. If one is imported after all, that says why.
        `columns` let a traceback underline a part of its line, and make bytecode a sixth larger.
        """
        mode = "--invalidation-mode=unchecked-hash"
        command = ["-Wignore", "-m", "compileall", "-qq", "-j0", mode]
        # A variable, since compileall's workers would not inherit the option.
        plain = "" if columns else "1"
        result = self.run(*command, "-s", folder, folder, PYTHONNODEBUGRANGES=plain)
        if result.stdout:
            raise BuildError(f"Python could not compile the pack:\n{result.stdout}")

    def zip_bytecode(self, library: Path, names: Sequence[str], archive: Path) -> None:
        """Of the files with those paths in `library`. It is compiled as `compile` would."""
        script = ("-Wignore", zipping.__file__, library, archive)
        result = self.run(*script, stdin="\n".join(names), PYTHONNODEBUGRANGES="1")
        if result.returncode:
            raise BuildError(f"Python could not compile its own library:\n{result.stdout}")

    def read(self, files: Sequence[Path], *, only_statements: bool = False) -> list[list[Code]]:
        """`syntax.read` for each. One that is no Python has no imports."""
        if not files:
            return []
        script = (syntax.__file__, str(only_statements))
        result = self.run(*script, stdin=json.dumps(list(map(str, files))))
        if result.returncode:
            raise BuildError(f"Python could not read the pack's imports:\n{result.stdout}")
        return [[Code(**code) for code in parts] for parts in json.loads(result.stdout)]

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
            conda.install(specs, prefix, for_lambda=True, final_prefix="/opt/python")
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
