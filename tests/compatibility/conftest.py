import json
from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


class Release:
    """What record.py wrote for one release."""

    def __init__(self, folder):
        self.folder = folder

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_bytes())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, scope="module")
def release(request):
    return Release(request.param)
