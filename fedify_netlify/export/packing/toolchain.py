"""A Python of the pack's version that runs on this machine: it compiles, and runs pip."""

import os
import platform
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from fedify_netlify.export.packing import BuildError, conda
from fedify_netlify.export.packing.cache import Cache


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
        self, *arguments: str | Path, cwd: Path | None = None, **variables: str
    ) -> "subprocess.CompletedProcess[str]":
        """Both streams come as `stdout`. Of Python's own variables, it gets only those given."""
        environ = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
        return subprocess.run(
            [self._program, "-s", "-P", "-X", "utf8", *arguments],
            cwd=cwd,
            env=environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def compile(self, folder: Path, *options: str, columns: bool = False) -> None:
        """The bytecode is never checked against its source, since a zip keeps no exact times.

        Packages ship templates that are no Python. If one is imported after all, that says why.
        `columns` let a traceback underline a part of its line, and make bytecode a sixth larger.
        """
        mode = "--invalidation-mode=unchecked-hash"
        command = ["-Wignore", "-m", "compileall", "-qq", "-j0", mode, *options]
        # A variable, since compileall's workers would not inherit the option.
        plain = "" if columns else "1"
        result = self.run(*command, "-s", folder, folder, PYTHONNODEBUGRANGES=plain)
        if result.stdout:
            raise BuildError(f"Python could not compile the pack:\n{result.stdout}")

    @cached_property
    def _program(self) -> Path:
        """Not the Python that runs `build`, whose version or pip may be another."""
        specs = [python_spec(self.version), "pip"]
        inputs = (specs, conda.this_platform())
        prefix = self._cache.entry("toolchain", inputs, lambda to: conda.install(specs, to))
        return prefix / ("python.exe" if sys.platform == "win32" else f"bin/python{self.minor}")
