import sys

import pytest


@pytest.fixture(autouse=True)
def without_django(monkeypatch):
    """Once another test has loaded it, its connections are cared for on a real thread."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "django"]:
        monkeypatch.delitem(sys.modules, name)
