import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import CHECKOUT
from tests.support.node import node_environ

USAGE = Path(__file__).with_name("typed_usage.py")


@pytest.mark.parametrize("checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]])
def test_a_checker_finds_exactly_the_wrong_calls(checker):
    said = subprocess.run(
        [sys.executable, "-m", *checker, USAGE],
        cwd=CHECKOUT,
        env=node_environ(PYRIGHT_PYTHON_IGNORE_WARNINGS="1"),
        capture_output=True,
        text=True,
    ).stdout
    found = {int(line) for line in re.findall(r"typed_usage.py:(\d+)\S* (?:- )?error", said)}
    lines = enumerate(USAGE.read_text().splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, said
