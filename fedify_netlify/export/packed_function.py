"""What every exported function that runs the packed Python needs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedify_netlify.backend_api.typescript import literal, members, render
from fedify_netlify.export.netlify_toml import NetlifyToml
from fedify_netlify.export.packing import INCLUDED_FILES, PACK_FOLDER


def included_files(root: Path, function: Path, packages: str) -> list[str]:
    """The patterns of the files to bundle, from the function's own folder.

    `packages` is the folder of those that not all functions carry.
    """
    patterns = [INCLUDED_FILES, f"{packages}/**"]
    pack = [Path(os.path.relpath(root / p, function.parent)).as_posix() for p in patterns]
    of_the_site = NetlifyToml(root).included_files(function.stem, function.parent)
    return list(dict.fromkeys([*pack, *of_the_site]))


def render_from_pack() -> str:
    return render(__package__, "from_pack.mts.template", pack=literal(PACK_FOLDER))


def render_config(included: Sequence[str], options: Mapping[str, object] | None = None) -> str:
    """All in literals, since Netlify reads it from the syntax tree."""
    patterns = "".join(f"    {literal(pattern)},\n" for pattern in included)
    sources = {name: literal(value) for name, value in (options or {}).items()}
    body = members({**sources, "includedFiles": f"[\n{patterns}  ]"})
    return (
        "// Netlify's bundler follows only JavaScript's imports. `includedFiles` replaces\n"
        "// included_files of netlify.toml, so `export` copies that in.\n"
        f"export const config = {{\n{body}\n}};\n"
    )
