"""`python -m tests.scenarios.live_site DIR` writes the site that test_live.py needs deployed."""

import sys
from pathlib import Path

from fedify_netlify import load
from fedify_netlify.export import export
from fedify_netlify.operations.starter.contents import Contents
from fedify_netlify.operations.starter.existing import Existing
from fedify_netlify.operations.starter.hosting import hosting_for
from fedify_netlify.operations.starter.installing import source_of_this_release
from tests.scenarios.stage import write_project


def write_live_site(folder):
    write_project(folder, consumer="python")
    source = source_of_this_release()
    texts = hosting_for(Existing(folder), Contents("", "", {}), source.requirement).files
    for name, content in ({n: text.encode() for n, text in texts.items()} | source.files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    export(load(folder))
    return folder


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Name a new folder: python -m tests.scenarios.live_site DIR")
    write_live_site(Path(sys.argv[1]))
