"""A test that uses a private name breaks when the code is tidied, though nothing is wrong."""

import ast
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
READER = TESTS / "support" / "internals.py"
# What a store implements, and so what one that wraps another calls.
STORE_CONTRACT = {"_get", "_set", "_delete", "_list", "_cas"}
DEFINITION = re.compile(r"(?:^|def |class |self\.)(_[A-Za-z]\w*)", re.MULTILINE)


def uses(code, private):
    """The lines that read, import, set or patch one. Those on `self` are the test's own."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Attribute(value=ast.Name("self") | ast.Call(func=ast.Name("super"))):
                continue
            case ast.Attribute(attr=name, ctx=ast.Load()) if name in STORE_CONTRACT:
                continue
            case ast.Attribute(attr=name) | ast.alias(name=name):
                names = [name]
            case ast.Call(args=parts) | ast.Tuple(elts=parts):
                texts = [part.value for part in parts if isinstance(part, ast.Constant)]
                names = [str(text).rpartition(".")[2] for text in texts]
            case _:
                continue
        yield from (f"{node.lineno}: {name}" for name in names if name in private)


def test_no_test_uses_a_private_name_of_the_package():
    sources = (TESTS.parent / "fedify_netlify").rglob("*.py")
    private = {name for file in sources for name in DEFINITION.findall(file.read_text("utf-8"))}
    found = []
    for file in sorted({*TESTS.glob("*.py"), *TESTS.glob("*/*.py")} - {READER, Path(__file__)}):
        code = file.read_text("utf-8")
        if private.intersection(re.findall(r"(?<!self\.)\b_[A-Za-z]\w*", code)):
            found += [f"{file.relative_to(TESTS)}:{use}" for use in uses(code, private)]
    assert not found, "Use the public behaviour, a seam, or tests/support/internals.py."


def test_the_one_reader_of_private_names_changes_nothing():
    for function in ast.parse(READER.read_text("utf-8")).body[1:]:
        assert isinstance(function.body[-1], ast.Return)
        assert len(function.body) == 1 + bool(ast.get_docstring(function))


@pytest.mark.parametrize(
    "code",
    [
        "queue._part.run()",
        "self.queue._part = 1",
        "kv._get = None",
        "from fedify_netlify.core import _part",
        "monkeypatch.setattr(Queue, '_part', None)",
        "patch('fedify_netlify.core._part')",
        "CASES = [(Queue, '_part')]",
    ],
)
def test_each_kind_of_use_is_noticed(code):
    assert list(uses(code, {"_part", "_get"}))
