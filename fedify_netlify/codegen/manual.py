"""Writes the manual's pages that come from the code: the Python API and the commands."""

import argparse
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from fedify_netlify.codegen.bindings import write_stale
from fedify_netlify.codegen.commands_page import render_commands
from fedify_netlify.errors import FedifyNetlifyError


def generate_manual(
    checkout: Path, parsers: Iterable[argparse.ArgumentParser], *, check: bool = False
) -> list[Path]:
    """Returns the pages that were stale. `check` writes none."""
    reference = checkout / "docs" / "reference"
    if not (reference / "api").is_dir():
        return []
    if not find_spec("griffe"):
        raise FedifyNetlifyError("The API reference needs a `dev` package: pip install griffelib")
    from fedify_netlify.codegen.api_pages import render_api

    wanted = {reference / "api" / name: text for name, text in render_api(checkout).items()}
    wanted[reference / "commands.md"] = render_commands(parsers)
    return write_stale(wanted, (reference / "api").glob("*.md"), check=check)
