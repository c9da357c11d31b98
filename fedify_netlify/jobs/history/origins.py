"""Tells the project's own code from installed libraries."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from inspect import unwrap
from pathlib import Path
from types import CodeType
from typing import Any

_LIBRARY_FOLDERS = (
    os.path.dirname(os.__file__) + os.sep,
    str(Path(__file__).parents[2]) + os.sep,
    "<frozen ",
)
_INSTALLED = frozenset({"site-packages", "dist-packages"})


class Project:
    """The code around one function of the user's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        function = unwrap(getattr(function, "func", function))
        self._code: CodeType | None = getattr(function, "__code__", None)
        # A project may itself be installed, like a library.
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._package = None if package == __name__.partition(".")[0] else package

    def owns(self, module: dict[str, Any]) -> bool:
        """`module` is the globals of a module, or of one of its frames."""
        return _owns(self._package, module)

    @property
    def version(self) -> str:
        """Changes with the function, and with the source of any module that the project loaded."""
        return _version(self._package, self._code)


def _owns(package: str | None, module: dict[str, Any]) -> bool:
    name, file = module.get("__name__"), module.get("__file__")
    if not isinstance(file, str):
        return name not in sys.stdlib_module_names
    return not _is_library(file) or str(name).partition(".")[0] == package


@lru_cache(maxsize=4096)
def _is_library(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or not _INSTALLED.isdisjoint(Path(file).parts)


@lru_cache(maxsize=256)
def _version(package: str | None, code: CodeType | None) -> str:
    return hashlib.sha256(ascii((_sources(package), _essence(code))).encode()).hexdigest()


@lru_cache(maxsize=16)
def _sources(package: str | None) -> list[str]:
    """Read once, since a process keeps the code that it has imported."""
    digests = []
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if isinstance(file := names.get("__file__"), str) and _owns(package, names):
            with suppress(OSError):
                digests.append(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    return sorted(digests)


def _essence(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_essence(part) for part in value.co_consts]
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value
