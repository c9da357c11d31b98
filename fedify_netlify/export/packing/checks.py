"""Finds, at build time, what would fail only once deployed."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.interpreter import LEFT_OUT_MODULES
from fedify_netlify.export.packing.sources import Sources, is_test
from fedify_netlify.export.packing.syntax import NEEDED
from fedify_netlify.export.packing.toolchain import in_pack
from fedify_netlify.generated.models.pack_records import ImportCheck
from fedify_netlify.invocation.unset_settings import UNSET

_CHECK = "from fedify_netlify.hosts.function import child, {0}; child.check({0}.{1})"
_TIMEOUT_SECONDS = 120
_OF_A_MISSING_PART = ("No module", "no module", "No such file")
_MISSING_PART_HINT = (
    "\nAdd a missing package to the project's dependencies, or to `python.requirements` if the "
    "YAML has that. List a missing file of your own under `python.include`."
)
_OF_A_VARIABLE = re.compile(r"(?i)\benv(ironment)?[ -]?var")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b")


def unpacked_imports(sources: Sources, packages: Iterable[str], python: set[str]) -> list[str]:
    """A warning for each module that the user's code imports, anywhere, and the pack lacks.

    `packages` are the installed files and folders, and `python` the standard library's modules.
    """
    own = (part for file in sources.code for part in file.parts[: 1 + (file.parts[0] == "src")])
    packed = {name.partition(".")[0] for name in (*own, *packages)}
    packed |= {"", "fedify_netlify", *(python - set(LEFT_OUT_MODULES))}
    warnings: dict[str, str] = {}
    for file, parts in sorted(sources.code.items()):
        for line, name, need in sorted(each for code in parts for each in code.imports):
            module = name.partition(".")[0]
            if need == NEEDED and module not in packed and not is_test(file):
                advice = (
                    "which the packed Python leaves out"
                    if module in LEFT_OUT_MODULES
                    else "which is not in the pack: list its package under `python.requirements`"
                )
                warnings.setdefault(module, f"{file.as_posix()}:{line} imports {module}, {advice}.")
    return list(warnings.values())


def import_handlers(pack: Path, queues: Sequence[str]) -> ImportCheck:
    """Together, so they must be of one module and have the same packages."""
    return _import(pack, "handler", _CHECK.format("queues", "QueueHost"), queues)


def import_app(pack: Path, reference: str) -> ImportCheck:
    """By itself, as its function has no other app."""
    return _import(pack, "app", _CHECK.format("apps", "AppHost"), [reference])


def _import(pack: Path, what: str, code: str, names: Sequence[str]) -> ImportCheck:
    """In the packed Python, with the build's variables. Warns of each file that this writes."""
    app = pack / "app"
    before = set(app.rglob("*"))
    stand_ins: dict[str, str] = {}
    problem = None
    while (result := _run([*in_pack(pack, code), *names], what, stand_ins)).returncode:
        earlier = problem
        problem = "\n".join(result.stderr.strip().splitlines()[-30:]).replace(f"{pack}/app/", "")
        lacks_a_part = any(sign in problem for sign in _OF_A_MISSING_PART)
        unset = [] if lacks_a_part else _unset_variables(problem, stand_ins)
        if lacks_a_part or problem == earlier or not (unset or stand_ins):
            cause = problem or f"Python ended with status {result.returncode}."
            hint = _MISSING_PART_HINT if lacks_a_part else ""
            raise BuildError(f"The {what} cannot be imported in the pack.\n{cause}{hint}")
        if not unset:
            # The code has found a stand-in wanting, as it should.
            break
        stand_ins |= dict.fromkeys(unset, "1")
    written = sorted(path for path in set(app.rglob("*")) - before if path.is_file())
    # Such a file, as a log, may hold a value of the build's variables.
    for file in written:
        file.unlink()
    said = result.stdout.rpartition("\n")[2]
    is_whole = said.startswith('{"warnings"') and not result.returncode
    findings = ImportCheck(warnings=[], defined={}, consumed={})
    if is_whole:
        findings = ImportCheck.from_wire(json.loads(said))
    if stand_ins:
        findings.warnings.append(
            f"importing the {what} needs {', '.join(stand_ins)}, which this build does not have. "
            "It will fail unless the site gives that to its functions."
            + ("" if is_whole else f" With a made-up value, the check ended at: {problem}")
        )
    findings.warnings.extend(
        f"importing the {what} wrote {file.relative_to(app).as_posix()}, and the function's "
        "folder is read-only. Write under /tmp."
        for file in written
        if "__pycache__" not in file.parts
    )
    return findings


def _run(
    command: Sequence[str | Path], what: str, variables: Mapping[str, str]
) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"Importing the {what} took over {_TIMEOUT_SECONDS} s.") from None


def _unset_variables(problem: str, stand_ins: Mapping[str, str]) -> list[str]:
    """Those that a failure names. Netlify gives some, such as an AI key, only at run time."""
    named = dict.fromkeys(name for line in problem.splitlines() for name in _asked_for(line))
    return [name for name in named if name not in os.environ and name not in stand_ins]


def _asked_for(line: str) -> list[str]:
    if line.startswith(UNSET):
        return [line.removeprefix(UNSET)]
    if key := re.search(r"KeyError: '([A-Z][A-Z0-9_]+)'", line):
        return [key[1]]
    return _VARIABLE.findall(line) if _OF_A_VARIABLE.search(line) else []
