"""Finds syntax errors in changed files, and tells which of those files the site can import."""

import ast
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fedify_netlify.config import Site
from fedify_netlify.hosts.local.watching import source_folders

_REFERENCE = re.compile(r"[\w.]+(?=:[\w.]+$|$)")


def syntax_errors(files: Iterable[str]) -> dict[Path, str]:
    errors = {}
    for file in files:
        try:
            if file.endswith(".py"):
                compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            errors[Path(file)] = "".join(traceback.format_exception_only(error)).rstrip()
        except OSError:
            continue
    return errors


def importable_files(site: Site) -> set[Path]:
    """Those that the YAML leads to, even by an import that waits until a task runs.

    It goes by names alone, and so errs on the side of too many: `sys.path` may yet change.
    """
    files = {file for folder in source_folders(site.root) for file in folder.glob("*.py")}
    reached: set[Path] = set()
    imported: set[str] = set()
    quoted = set(_quoted_names(_strings_in(site.config.to_wire())))

    def is_named(file: Path) -> bool:
        name = file.parent.name if file.stem == "__init__" else file.stem
        # Frameworks search the packages that their settings name, as Django does for tasks.
        is_searched = file.parent != site.root and file.parent.name in quoted
        return name in imported or name in quoted or (is_searched and not name.startswith("test"))

    while found := set(filter(is_named, files - reached)):
        reached |= found
        for node in (node for file in found for node in _nodes(file)):
            if isinstance(node, ast.alias):
                imported.update(node.name.split("."))
            elif isinstance(node, ast.ImportFrom):
                imported.update((node.module or "").split("."))
            elif isinstance(node, ast.Constant):
                quoted.update(_quoted_names(_strings_in(node.value)))
    return reached


def _nodes(file: Path) -> Iterator[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError):
        yield from ast.walk(ast.parse(file.read_bytes()))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(member)


def _quoted_names(texts: Iterable[str]) -> Iterator[str]:
    """The parts of each text that is like `shop.urls` or `app:federation`."""
    for text in texts:
        if match := _REFERENCE.match(text):
            yield from match[0].split(".")
