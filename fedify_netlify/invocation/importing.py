"""Imports what the YAML names as `module:name`."""

import os
import sys
import traceback
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from fedify_netlify.errors import ConfigError


def enter_project(root: Path) -> None:
    """As a function runs."""
    os.chdir(root)
    sys.path[:0] = [str(folder) for folder in (root, root / "src") if folder.is_dir()]


def import_object(root: Path, reference: str) -> Any:
    module_name, _, attributes = reference.partition(":")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        module = import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise ConfigError(f"{reference}: there is no module {module_name} in {root}.") from None
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(str(root))]
        own = [frame for frame in own if "/site-packages/" not in frame.filename]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise ConfigError(
            f"{reference}: importing {module_name} failed{place}: {type(error).__name__}: {error}"
        ) from error
    try:
        return reduce(getattr, attributes.split("."), module)
    except AttributeError:
        raise ConfigError(f"{reference}: {module_name} has no {attributes}.") from None
