"""Keeps the garbage collector out of a command's start."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def starting() -> Iterator[None]:
    """Imports make no garbage, and searching them for some takes up to a tenth of a run."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
        # A program that has imported it all before may have garbage of its own.
        if len(sys.modules) > modules:
            gc.freeze()
    finally:
        gc.enable()
