"""Keeps a pack within what Netlify deploys."""

import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fedify_netlify.export.packing import BuildError

FORMER_ZIPPED_LIMIT = 50_000_000
MAX_UNZIPPED_BYTES = 250_000_000
# Zipped and unzipped: the function itself, with Netlify's SDK and bootstrap.
_REST_OF_BUNDLE_BYTES = (450_000, 1_300_000)
# The zlib of some versions of Node deflates less than Python's.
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
    files = [file for file in folder.rglob("*") if file.is_file()]
    zipped: Counter[str] = Counter()
    unzipped: Counter[str] = Counter()
    with ThreadPoolExecutor() as threads:
        for file, deflated in zip(files, threads.map(_deflated_size, files), strict=True):
            # A wheel keeps the libraries that it links to in a folder beside the package.
            place = file.relative_to(folder)
            part = place.parts[0].removesuffix(".libs")
            zipped[part] += int(deflated * _DEFLATE_MARGIN) + _ZIP_ENTRY_BYTES + 2 * len(str(place))
            unzipped[part] += file.stat().st_size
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


def _deflated_size(file: Path) -> int:
    """At the level that Netlify's bundler uses."""
    compressor, size = zlib.compressobj(zlib.Z_BEST_SPEED), 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            size += len(compressor.compress(block))
    return size + len(compressor.flush())
