"""The manual's pages that are written from the code."""

import pkgutil
import re
from importlib import import_module

import pytest

import fedify_netlify
from fedify_netlify.cli.app import COMMANDS, build_parser
from fedify_netlify.codegen.api_pages import EVERYDAY_NAMES, render_api
from fedify_netlify.codegen.manual import generate_manual
from fedify_netlify.errors import FedifyNetlifyError
from tests.support.node import CHECKOUT


def public_modules():
    found = pkgutil.walk_packages(fedify_netlify.__path__, "fedify_netlify.")
    names = ["fedify_netlify", *(m.name for m in found if not m.name.endswith("__main__"))]
    return [name for name in names if hasattr(import_module(name), "__all__")]


REFERENCE = CHECKOUT / "docs" / "reference"
PACKAGE = '''\
"""A package."""
__all__ = ["greet"]
async def greet(name: str, /, *, loud: bool = False) -> str:
    {body}
'''


def test_the_pages_are_fresh():
    parsers = [build_parser([name]) for name in COMMANDS]
    assert generate_manual(CHECKOUT, parsers, check=True) == [], "run `make generate`"


def test_every_public_name_has_a_heading():
    for module in (name for name in public_modules() if ".blocking" not in name):
        page = (REFERENCE / "api" / f"{module.replace('.', '-')}.md").read_text("utf-8")
        assert re.findall(r"^## `(\w+)`", page, re.M) == sorted(import_module(module).__all__)


def test_every_command_has_a_heading():
    page = (REFERENCE / "commands.md").read_text("utf-8")
    assert re.findall(r"^## `fedify-netlify (.+)`", page, re.M) == list(COMMANDS)


def test_each_blocking_name_links_to_its_async_twin_and_repeats_nothing():
    page = (REFERENCE / "api" / "fedify_netlify-blocking.md").read_text("utf-8")
    for module in (name for name in public_modules() if ".blocking" in name):
        assert all(f"[`{name}`](" in page for name in import_module(module).__all__)
    assert "def " not in page


def test_the_index_leads_with_each_everyday_name_and_what_it_does():
    leading = (REFERENCE / "api" / "index.md").read_text("utf-8").partition("## Every module")[0]
    described = re.findall(r"^\| \[`[\w.]+`\]\(.*?\) \| \S.* \|$", leading, re.M)
    assert len(described) == len(" ".join(EVERYDAY_NAMES.values()).split())


def test_a_signature_and_its_docstring_reach_the_page(project):
    project.write("fedify_netlify/__init__.py", PACKAGE.format(body='"""Says hello."""'))
    signature = "async def greet(name: str, /, *, loud: bool = False) -> str"
    assert f"{signature}\n```\n\nSays hello.\n" in render_api(project.root)["fedify_netlify.md"]


def test_a_missing_docstring_is_named(project):
    project.write("fedify_netlify/__init__.py", PACKAGE.format(body="pass"))
    with pytest.raises(FedifyNetlifyError, match=r"fedify_netlify\.greet"):
        render_api(project.root)
