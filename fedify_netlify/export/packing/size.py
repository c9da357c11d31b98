"""Keeps a pack within what Netlify deploys."""

import os
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fedify_netlify.export.packing import BuildError

FORMER_ZIPPED_LIMIT = 50_000_000
MAX_UNZIPPED_BYTES = 250_000_000
# Zipped and unzipped: the function itself, with Netlify's SDK and bootstrap.
_REST_OF_BUNDLE_BYTES = (450_000, 1_300_000)
# To deflate every block would take a sixth of a first build.
_BLOCK_BYTES, _SAMPLE_STEP = 1 << 15, 8
# A sample may flatter, and the zlib of some versions of Node deflates less than Python's.
_DEFLATE_MARGIN = 1.01
# An entry's headers hold its path twice. This is they, with the path as far as site-packages.
_ZIP_ENTRY_BYTES = 92 + 2 * 57
_PARTS_SHOWN = 8

Sizes = dict[str, tuple[int, int]]
"""Zipped and unzipped bytes, by the name of a package or folder."""


@dataclass(frozen=True)
class BundleSize:
    """In bytes, estimated a little high."""

    zipped: int
    unzipped: int


def measure(folder: Path) -> Sizes:
    kinds: dict[tuple[str, str], dict[str, int]] = {}
    for above, _, names in os.walk(folder):
        start = Path(above).relative_to(folder).parts
        for name in names:
            files = kinds.setdefault(((*start, name)[0], os.path.splitext(name)[1]), {})
            files["/".join([*start, name])] = os.path.getsize(os.path.join(above, name))
    zipped: Counter[str] = Counter()
    unzipped: Counter[str] = Counter()
    for (part, _), files in kinds.items():
        total, headers = sum(files.values()), sum(_ZIP_ENTRY_BYTES + 2 * len(n) for n in files)
        zipped[part] += int(total * _deflation(folder, files) * _DEFLATE_MARGIN) + headers
        unzipped[part] += total
    return {part: (zipped[part], unzipped[part]) for part in zipped}


def as_one(name: str, sizes: Sizes) -> Sizes:
    return {
        name: (sum(pair[0] for pair in sizes.values()), sum(pair[1] for pair in sizes.values()))
    }


def checked_size(sizes: Sizes) -> BundleSize:
    zipped, unzipped = (
        sum(pair[index] for pair in sizes.values()) + rest
        for index, rest in enumerate(_REST_OF_BUNDLE_BYTES)
    )
    if unzipped > MAX_UNZIPPED_BYTES:
        largest = Counter({part: pair[1] for part, pair in sizes.items()}).most_common(_PARTS_SHOWN)
        listed = "".join(f"  {megabytes(size):>9}  {part}\n" for part, size in largest)
        raise BuildError(
            f"The function would take {megabytes(unzipped)} unzipped, and Netlify allows "
            f"{megabytes(MAX_UNZIPPED_BYTES)}. Its largest parts:\n{listed}"
            "Trim `requirements` and `include`, or use a consumer of type `remote`."
        )
    return BundleSize(zipped, unzipped)


def size_warnings(size: BundleSize) -> list[str]:
    if size.zipped <= FORMER_ZIPPED_LIMIT:
        return []
    return [
        f"the largest function takes {megabytes(size.zipped)} zipped. Netlify once allowed only "
        f"{megabytes(FORMER_ZIPPED_LIMIT)}, and no longer lists that limit. If it refuses the "
        "deploy, trim `requirements` and `include`."
    ]


def megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


def _deflation(folder: Path, files: dict[str, int]) -> float:
    """The share of their bytes that is left, in a sample, at the level of Netlify's bundler."""
    blocks = [(n, start) for n in sorted(files) for start in range(0, files[n], _BLOCK_BYTES)]
    read = deflated = 0
    for name, start in blocks[:: min(_SAMPLE_STEP, 1 + len(blocks) // _SAMPLE_STEP)]:
        with (folder / name).open("rb") as stream:
            stream.seek(start)
            read += len(block := stream.read(_BLOCK_BYTES))
        deflated += len(zlib.compress(block, zlib.Z_BEST_SPEED, wbits=-15))
    return deflated / read if read else 0
