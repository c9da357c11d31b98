"""Keeps the slow parts of a pack from one build to the next."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fedify_netlify.export.packing.size import Sizes, measure
from fedify_netlify.generated.models.pack_records import LayerSizes

CACHE_VARIABLE = "FEDIFY_NETLIFY_CACHE"

# Of each kind. Netlify uploads the whole cache after each build.
_LAYERS_KEPT = 4
_SHAPE_A_LAYER = ("bytecode", "cache", "conda", "size", "toolchain")
_SHAPE_A_KIND = {
    "python": ("interpreter",),
    "packages": ("dependencies", "interpreter", "syntax", "trimming"),
    "imports": ("functions", "needs", "shares", "syntax"),
}


class Layer(NamedTuple):
    """A finished folder that goes into a pack as it is."""

    folder: Path
    sizes: Sizes


class Cache:
    def __init__(self, root: Path) -> None:
        # Netlify keeps node_modules between builds.
        default = root / "node_modules" / ".cache" / "fedify-netlify"
        self.folder = Path(os.environ.get(CACHE_VARIABLE) or default).absolute()

    def entry(self, kind: str, inputs: object, fill: Callable[[Path], None]) -> Path:
        """The folder that `fill` made for these inputs, now or in an earlier build."""
        key = hashlib.sha256(repr((_recipe(kind), inputs)).encode()).hexdigest()[:20]
        entry = self.folder / kind / key
        if not entry.exists():
            entry.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                fill(draft := Path(scratch, kind))
                _publish(draft, entry)
        os.utime(entry)
        newest_first = sorted(entry.parent.iterdir(), key=lambda path: -path.stat().st_mtime)
        for old in newest_first[_LAYERS_KEPT:] if CACHE_VARIABLE not in os.environ else ():
            shutil.rmtree(old, ignore_errors=True)
        return entry

    def layer(self, kind: str, inputs: object, fill: Callable[[Path], None]) -> Layer:
        def fill_and_measure(draft: Path) -> None:
            (draft / "files").mkdir(parents=True)
            fill(draft / "files")
            sizes = LayerSizes(parts=measure(draft / "files"))
            (draft / "sizes.json").write_text(json.dumps(sizes.to_wire()))

        entry = self.entry(kind, inputs, fill_and_measure)
        sizes = LayerSizes.from_wire(json.loads((entry / "sizes.json").read_bytes()))
        return Layer(entry / "files", sizes.parts)


def _publish(draft: Path, entry: Path) -> None:
    try:
        draft.rename(entry)
    except OSError:
        # Another build may have been quicker.
        if not entry.exists():
            raise


@cache
def _recipe(kind: str) -> str:
    """Another release may pack differently."""
    names = (*_SHAPE_A_LAYER, *_SHAPE_A_KIND.get(kind, ()))
    sources = (Path(__file__).with_name(f"{name}.py") for name in names)
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
