"""A project from `init`, given a form, a schedule, and a queue that may deliver to loopback."""

import shutil
from pathlib import Path

from fedify_netlify.operations.starter import write_starter

_FILES = Path(__file__).parents[1] / "function/welcome_site"


def write_welcome_site(folder):
    write_starter(folder)
    # It needs none of the template's packages or tests.
    (folder / "requirements.txt").write_text("")
    (folder / "test_app.py").unlink()
    return shutil.copytree(_FILES, folder, dirs_exist_ok=True)
