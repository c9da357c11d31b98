"""Reads what Python code imports and names, from its syntax tree.

It imports nothing of this package, since it also runs as a script on the pack's version of Python,
whose syntax may be newer than the build's.
"""

import ast
import json
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

NEEDED, OPTIONAL, NEVER_RUN = "needed", "optional", "never run"

_CATCHES_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError"}
_NEVER_TRUE_THERE = {"TYPE_CHECKING", "__main__"}
_IMPORTS_BY_NAME = {"import_module", "__import__", "import_string"}
# What these load is named by a file, by another package or by a pickle's bytes.
_LOADS_ANY_MODULE = {
    *("entry_points", "fileConfig", "resolve_name", "run_module", "run_path"),
    *("spec_from_file_location", "symbol_by_name", "allow_pickle", "read_pickle"),
}
_UNPICKLERS = {"cloudpickle", "dill", "joblib", "jsonpickle", "pickle", "shelve", "torch"}
# What can be done with a task, short of running its body here.
_ONLY_ENQUEUES = ("enqueue", "aenqueue", "using", "get_result", "aget_result", "job", "name")
_STATEMENTS = (ast.stmt, ast.excepthandler, ast.match_case)
_LONGEST_STRING = 200


@dataclass
class Code:
    """A module outside its tasks, or the body of one task."""

    task: str = ""
    is_djangos_task: bool = False
    imports: list[tuple[int, str, str]] = field(default_factory=list)
    """Line, module and need. A relative one starts with dots; `from a import b` gives `a.b`."""
    computes_imports: bool = False
    """Whether it may import a module that it does not name."""
    names: list[str] = field(default_factory=list)
    """Of variables, attributes, definitions, keyword arguments and imported members."""
    may_call: list[str] = field(default_factory=list)
    """Those names that it does more with than enqueue, or than import a module in quotes."""
    strings: list[str] = field(default_factory=list)


def read(source: bytes, *, only_statements: bool = False) -> list[Code]:
    """The module comes first, and then its tasks. Raises SyntaxError or ValueError."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    parts = [Code()]
    waiting: list[tuple[ast.AST, Code, str]] = [(tree, parts[0], NEEDED)]
    passed_over: set[ast.AST] = set()
    while waiting:
        node, code, need = waiting.pop()
        code.imports += ((getattr(node, "lineno", 0), name, need) for name in _imported(node))
        inner: dict[ast.AST, tuple[Code, str]] = {}
        if isinstance(node, ast.If) and _is_never_true(node.test):
            inner = dict.fromkeys(node.body, (code, NEVER_RUN))
        elif isinstance(node, ast.If) and (loaded := _if_loaded(node.test)):
            imports = (s for s in node.body if any(n.startswith(loaded) for n in _imported(s)))
            inner = dict.fromkeys(imports, (code, NEVER_RUN))
        elif isinstance(node, ast.Try | ast.With) and need == NEEDED and _is_guarded(node):
            inner = dict.fromkeys(node.body, (code, OPTIONAL))
        elif not only_statements:
            if not code.task and (task := _task(node)):
                parts.append(task)
                inner = dict.fromkeys(getattr(node, "body", ()), (task, need))
            _note(node, code, passed_over)
        waiting += (
            (child, *inner.get(child, (code, need)))
            for child in ast.iter_child_nodes(node)
            if not only_statements or isinstance(child, _STATEMENTS)
        )
    for code in parts:
        loaders = _LOADS_ANY_MODULE.intersection(code.names)
        loaders |= _IMPORTS_BY_NAME.intersection(code.may_call)
        loaders |= _UNPICKLERS & {name.partition(".")[0] for _, name, _ in code.imports}
        code.computes_imports = bool(loaders)
    return parts


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (f"{node.module}." if node.module else "")
        yield from (module + alias.name for alias in node.names)
    elif isinstance(node, ast.Call) and _name(node.func) in _IMPORTS_BY_NAME:
        names = filter(None, map(_string, node.args[:1]))
        yield from (name.replace(":", ".") for name in names)


def _note(node: ast.AST, code: Code, passed_over: set[ast.AST]) -> None:
    """A node comes before its children."""
    if isinstance(node, ast.Name | ast.Attribute):
        code.names.append(name := _name(node))
        if node not in passed_over:
            code.may_call.append(name)
        if isinstance(node, ast.Attribute) and name.startswith(_ONLY_ENQUEUES):
            passed_over.add(node.value)
    elif isinstance(node, ast.alias):
        code.names.append(node.name)
        code.may_call += [node.name] * bool(node.asname)
    elif isinstance(node, ast.keyword) and node.arg:
        code.names.append(node.arg)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        code.names.append(node.name)
    elif isinstance(node, ast.Call):
        if _name(node.func) in _IMPORTS_BY_NAME and any(map(_string, node.args[:1])):
            passed_over.add(node.func)
        elif _name(node.func).startswith("enqueue"):
            passed_over.update(node.args[:1])
    elif isinstance(node, ast.Assign) and _name(node.targets[0]) == "STATIC_ROOT":
        # Django collects into that folder, and Netlify serves it.
        passed_over.update(filter(_string, ast.walk(node)))
    elif (text := _string(node)) and len(text) <= _LONGEST_STRING and node not in passed_over:
        code.strings.append(text)


def _task(node: ast.AST) -> Code | None:
    """For a function under `@federation.task("name")`, or Django's `@task`."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for decorator in node.decorator_list:
            called = decorator.func if isinstance(decorator, ast.Call) else decorator
            if _name(called) == "task":
                is_ours = isinstance(called, ast.Attribute) and getattr(decorator, "args", None)
                return Code(node.name, is_djangos_task=not is_ours)
    return None


def _is_never_true(test: ast.expr) -> bool:
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
        return _string(test.comparators[0]) in _NEVER_TRUE_THERE
    return _name(test) in _NEVER_TRUE_THERE


def _if_loaded(test: ast.expr) -> str:
    """The module of `"numpy" in sys.modules`. Importing it there loads nothing."""
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In):
        return _string(test.left) if _name(test.comparators[0]) == "modules" else ""
    return ""


def _is_guarded(node: ast.Try | ast.With) -> bool:
    guards = node.items if isinstance(node, ast.With) else [each.type for each in node.handlers]
    nodes = (inner for guard in guards if guard for inner in ast.walk(guard))
    return any(_name(inner) in _CATCHES_A_MISSING_MODULE for inner in nodes)


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _string(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def read_file(file: str | Path, only_statements: bool) -> list[Code]:
    try:
        return read(Path(file).read_bytes(), only_statements=only_statements)
    except (SyntaxError, ValueError, RecursionError):
        # Packages ship templates that are no Python. If one is imported, that says why.
        return [Code()]


if __name__ == "__main__":
    files = [read_file(file, sys.argv[1] == "True") for file in json.load(sys.stdin)]
    print(json.dumps(files, default=asdict))
