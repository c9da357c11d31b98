"""Finds, at build time, what would fail only once deployed."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.interpreter import LEFT_OUT_MODULES
from fedify_netlify.export.packing.toolchain import Toolchain

_CHECK = "from fedify_netlify.hosts.function import child, {0}; child.check({0}.{1})"
_TIMEOUT_SECONDS = 120


def unpacked_imports(app: Path, packages: Path, toolchain: Toolchain) -> list[str]:
    """A warning for each module that the user's code imports, anywhere, and the pack lacks."""
    folders = [folder for folder in (app, app / "src", packages) if folder.is_dir()]
    packed = {path.name.partition(".")[0] for folder in folders for path in folder.iterdir()}
    script = Path(__file__).with_name("list_imports.py")
    result = toolchain.run("-Wignore", script, app, *LEFT_OUT_MODULES)
    if result.returncode:
        raise BuildError(f"Python could not read the pack's imports:\n{result.stdout}")
    warnings: dict[str, str] = {}
    for file, line, module in map(json.loads, result.stdout.splitlines()):
        if module not in packed and not _is_test(PurePosixPath(file)):
            advice = (
                "which the packed Python leaves out"
                if module in LEFT_OUT_MODULES
                else "which is not in the pack: list its package under `python.requirements`"
            )
            warnings.setdefault(module, f"{file}:{line} imports {module}, {advice}.")
    return list(warnings.values())


def import_handlers(pack: Path, queues: Sequence[str]) -> list[str]:
    return _import(pack, "handler", _CHECK.format("queues", "QueueHost"), queues) if queues else []


def import_app(pack: Path, reference: str) -> list[str]:
    """By itself, as its function has no other app."""
    return _import(pack, "app", _CHECK.format("apps", "AppHost"), [reference])


def _import(pack: Path, what: str, code: str, names: Sequence[str]) -> list[str]:
    """In the packed Python, with the build's variables. Warns of each file that this writes."""
    app = pack / "app"
    before = set(app.rglob("*"))
    try:
        result = subprocess.run(
            [pack / "python/bin/python3", "-I", "-B", "-X", "utf8", "-c", code, *names],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"Importing the {what} took over {_TIMEOUT_SECONDS} s.") from None
    if result.returncode:
        problem = "\n".join(result.stderr.strip().splitlines()[-30:]).replace(f"{pack}/app/", "")
        hint = (
            "\nIn the YAML, list a missing package under `python.requirements`, or set that to "
            "requirements.txt. List a missing file of your own under `python.include`."
            if any(sign in problem for sign in ("No module", "no module", "No such file"))
            else ""
        )
        cause = problem or f"Python ended with status {result.returncode}."
        raise BuildError(f"The {what} cannot be imported in the pack.\n{cause}{hint}")
    written = sorted(path for path in set(app.rglob("*")) - before if path.is_file())
    # Such a file, as a log, may hold a value of the build's variables.
    for file in written:
        file.unlink()
    said = result.stdout.rpartition("\n")[2]
    warnings: list[str] = json.loads(said) if said.startswith('["') else []
    return warnings + [
        f"importing the {what} wrote {file.relative_to(app).as_posix()}, and the function's "
        "folder is read-only. Write under /tmp."
        for file in written
        if "__pycache__" not in file.parts
    ]


def _is_test(file: PurePosixPath) -> bool:
    """A package is packed whole, and its tests never run there."""
    return "tests" in file.parts or file.name.startswith(("test_", "tests.", "conftest."))
