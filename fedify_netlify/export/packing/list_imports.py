"""Prints the imports that a folder's code cannot do without, as lines of JSON.

It runs as a script on the pack's version of Python, whose syntax may be newer than the build's.
"""

import ast
import json
import sys
from collections.abc import Iterator
from pathlib import Path

_CATCHES_A_MISSING_MODULE = ("ImportError", "ModuleNotFoundError")
_NEVER_TRUE_THERE = ("TYPE_CHECKING", "__main__")


def needed_imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Import):
        yield from ((node.lineno, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.lineno, node.module
    elif isinstance(node, ast.Call) and _mentions(node.func, ("import_module", "__import__")):
        if node.args and isinstance(name := getattr(node.args[0], "value", None), str):
            yield node.lineno, name
    elif isinstance(node, ast.If) and _mentions(node.test, _NEVER_TRUE_THERE):
        children = list(node.orelse)
    elif isinstance(node, ast.Try | ast.With):
        guards = node.items if isinstance(node, ast.With) else [h.type for h in node.handlers]
        if any(guard and _mentions(guard, _CATCHES_A_MISSING_MODULE) for guard in guards):
            children = [child for child in children if child not in node.body]
    for child in children:
        yield from needed_imports(child)


def _mentions(node: ast.AST, words: tuple[str, ...]) -> bool:
    return any(word in ast.unparse(node) for word in words)


def main(folder: Path) -> None:
    left_out = sys.argv[2:]
    for file in sorted(folder.rglob("*.py")):
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            continue
        for line, module in needed_imports(tree):
            name = module.partition(".")[0]
            if name and (name not in sys.stdlib_module_names or name in left_out):
                print(json.dumps([file.relative_to(folder).as_posix(), line, name]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
