"""Lets a package's public names load at their first use."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `modules` lists each one's names, as NAME or as NAME=ORIGINAL.

    `NAME=` stands for the module itself.
    """
    homes = {
        entry.partition("=")[0]: (module, entry.rpartition("=")[2])
        for module, entries in modules.items()
        for entry in entries.split()
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, original = homes[name]
        found = import_module(f"{__package__}.{module}".rstrip("."))
        return getattr(found, original) if original else found

    return find
