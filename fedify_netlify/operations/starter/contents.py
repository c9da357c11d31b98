"""What a template gives, and how its files are filled in."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Literal

from fedify_netlify.errors import FedifyNetlifyError

Consumer = Literal["python", "remote"]

_TEMPLATES = Path(__file__).with_name("templates")


class StarterError(FedifyNetlifyError):
    """The project cannot be made in that folder."""


@dataclass
class Contents:
    title: str
    config: str
    """The YAML, after its `version`."""
    files: dict[str, str]
    packages: list[str] = field(default_factory=list)
    """Those that it needs beside this one."""
    ignored: list[str] = field(default_factory=list)
    build_first: list[str] = field(default_factory=list)
    """Commands that go before `fedify-netlify build`."""
    test: str = "pip install pytest && pytest"
    deploy_steps: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    """What is left to do by hand."""


def render(name: str, **values: str) -> str:
    template = (_TEMPLATES / f"{name}.template").read_text("utf-8")
    return re.sub(r"@@\{(\w+)\}", lambda field: values[field[1]], template)


def render_folder(name: str, **values: str) -> dict[str, str]:
    paths = sorted((_TEMPLATES / name).rglob("*.template"))
    names = (path.relative_to(_TEMPLATES / name).with_suffix("").as_posix() for path in paths)
    return {file: render(f"{name}/{file}", **values) for file in names}


def addition(sentence: str, text: str) -> str:
    return f"{sentence}\n\n{indent(text.rstrip(), '    ')}"
