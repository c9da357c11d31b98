"""Records a release, for the tests beside this file. Run it with that release installed:

python tests/compatibility/record.py tests/compatibility/releases/VERSION
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from fedify_netlify import blocking, load
from fedify_netlify.cli import main
from fedify_netlify.testing import LocalPlatform

PROJECT = Path(__file__).with_name("project").resolve()
REPORTS = ("status", "dead-letters list", "check")


def write_json(path, members):
    """A line for each member, so that a diff is easy to read."""
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in members.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_stored_data(folder):
    os.chdir(PROJECT)
    os.environ["FAILING"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        with LocalPlatform(load(), directory=directory) as platform, blocking.load() as site:
            store, federation = site.stores["main"], site.federation("main")
            store.set(("plain",), {"text": "한글", "numbers": [1, 1.5, None]})
            store.set(("https://a.example/u#key", ""), None)
            store.set(("expiring",), True, ttl="10d")
            federation.enqueue_task("note", "ran", ordering_key="line", deduplication_key="once")
            platform.settle_blocking()
            federation.enqueue_task("flaky", "retrying", ordering_key="line")
            platform.settle_blocking()
            federation.enqueue_task_many("note", ["parked 1", "parked 2"], ordering_key="line")
            federation.enqueue_task("note", "delayed", delay="2d")
            federation.enqueue_task("fatal", "dead")
            platform.settle_blocking()
            assert main(["kv", "export", str(folder / "backup.jsonl")]) == 0
            reports = {"recorded_at": time.time()}
            for command in REPORTS:
                with redirect_stdout(StringIO()) as output:
                    main([*command.split(), "--json"])
                reports[command] = output.getvalue().replace(f"{PROJECT}/", "")
            write_json(folder / "reports.json", reports)
        shutil.copy(Path(directory, "local.sqlite3"), folder)


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    release.mkdir(parents=True)
    record_stored_data(release)
