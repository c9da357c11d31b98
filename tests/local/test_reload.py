"""`dev` reloads after an edit, and keeps its address, its events and their attempts."""

import re
import signal
import threading
import time
from datetime import datetime

import httpx
import pytest

from fedify_netlify import load
from fedify_netlify.hosts.local.dev import watching
from fedify_netlify.hosts.local.dev.syntax import importable_files
from fedify_netlify.hosts.local.dev.watching import FileWatcher
from tests.support.dev import Dev, beside
from tests.support.processes import wait_until

CONFIG = "fedify-netlify.yaml"
FILES = {
    CONFIG: """\
version: 1
stores:
  main: {type: netlify-blobs}
apps:
  web: {app: "app:web", paths: ["/web"]}
queues:
  main:
    retries: {max: 0}
    ordering: {store: main}
    consumer: {type: python, handler: "app:federation"}
""",
    "lib/words.py": 'WORD = "one"\n',
    "app.py": """\
import asyncio
import time
from pathlib import Path

from fedify_netlify import load

federation = load().federation("main")


def note(ctx, name):
    from lib.words import WORD

    with open(f"{Path.cwd()}.ran", "a") as file:
        print(f"{name}:{WORD}:{ctx.attempt}", file=file)


@federation.task("awaiting")
async def awaiting(ctx, name):
    note(ctx, name)
    while name == "spinning":
        pass
    while Path(f"{Path.cwd()}.hold").exists():
        await asyncio.sleep(0.02)


@federation.task("plain")
def plain(ctx, name):
    note(ctx, name)
    while Path(f"{Path.cwd()}.hold").exists():
        time.sleep(0.02)


def web(environ, start_response):
    start_response("200 OK", [])
    return [b"up"]
""",
}
WAITING = "Events wait until this is mended."


@pytest.fixture
def dev(tmp_path):
    with Dev(tmp_path, FILES) as dev:
        yield dev


def enqueue(dev, name, task="awaiting", **options):
    dev.site.federation("main").enqueue_task(task, name, **options)


def wait_for_runs(dev, *expected):
    file = beside(dev.folder, "ran")

    def runs():
        return sorted(file.read_text().split()) if file.exists() else []

    wait_until(lambda: len(runs()) >= len(expected), f"the runs {expected}")
    assert runs() == sorted(expected)


def test_new_code_runs_the_old_events_at_the_same_address_and_time(dev):
    enqueue(dev, "first")
    enqueue(dev, "later", delay="2h")
    wait_for_runs(dev, "first:one:0")
    dev.skip_ahead("1h")
    answers, reloaded = [], threading.Event()

    def visit():
        while not reloaded.is_set():
            try:
                answers.append(httpx.get(f"{dev.url}/web", timeout=60).status_code)
            except httpx.TransportError as error:
                answers.append(type(error))

    visitor = threading.Thread(target=visit)
    visitor.start()
    # The same size and, often, the same second: what Python's own cache cannot tell apart.
    dev.edit("lib/words.py", "one", "two")
    reloaded.set()
    visitor.join()
    assert 200 in answers
    assert httpx.ConnectError not in answers
    read_at = max(re.findall('datetime="(.+?)"', httpx.get(dev.dashboard).text))
    assert datetime.fromisoformat(read_at).timestamp() > time.time() + 3000
    enqueue(dev, "second")
    wait_for_runs(dev, "first:one:0", "second:two:0")
    dev.skip_ahead("1h")
    wait_for_runs(dev, "first:one:0", "second:two:0", "later:two:0")
    dev.process.terminate()
    assert dev.process.wait(30) == 0


def test_running_events_lose_no_attempt(dev):
    names = []
    beside(dev.folder, "hold").touch()
    for task in ("awaiting", "plain"):
        for key in (None, task):
            names.append(f"slow-{task}-{key}")
            enqueue(dev, names[-1], task, ordering_key=key)
    wait_for_runs(dev, *[f"{name}:one:0" for name in names])
    dev.edit("lib/words.py", "one", "two", then="Waiting for running events")
    enqueue(dev, "next", ordering_key="other")
    beside(dev.folder, "hold").unlink()
    wait_for_runs(dev, *[f"{name}:one:0" for name in names], "next:two:0")
    assert dev.log.partition("Reloaded.")[0].count(": done") == 4


def test_ctrl_c_lets_a_running_job_end(dev):
    beside(dev.folder, "hold").touch()
    enqueue(dev, "slow", ordering_key="k")
    wait_for_runs(dev, "slow:one:0")
    dev.process.send_signal(signal.SIGINT)
    dev.wait_for_log("Ctrl-C again stops them")
    beside(dev.folder, "hold").unlink()
    assert (dev.process.wait(60), "[k #1]: done" in dev.log) == (0, True)


def test_code_that_never_lets_go_delays_a_reload_only_until_its_deadline(tmp_path):
    with Dev(tmp_path, FILES, "--function-timeout", "1s") as dev:
        enqueue(dev, "spinning")
        wait_for_runs(dev, "spinning:one:0")
        dev.edit("app.py", 'name == "spinning"', "False")
        enqueue(dev, "next")
        wait_for_runs(dev, "spinning:one:0", "next:one:0")


def test_a_mistake_is_shown_and_events_wait_until_it_is_mended(dev):
    mistakes = [
        ("lib/words.py", "WORD =", "WORD = = <b>", "line 1"),
        ("app.py", "import time", "import no_such_module", "No module named"),
        ("app.py", "import time", "raise SystemExit(3)", "SystemExit(3)"),
        (CONFIG, "retries:", "retrys:", "retrys"),
    ]
    for number, (file, right, wrong, said) in enumerate(mistakes, 1):
        dev.edit(file, right, wrong, then=WAITING)
        enqueue(dev, "held", ordering_key="k")
        page, visit = httpx.get(dev.dashboard), httpx.get(f"{dev.url}/web")
        assert (page.status_code, visit.status_code) == (200, 503)
        assert all(said in text for text in (dev.log, page.text, visit.text))
        assert "<b>" not in page.text
        # The header is not refreshed, so a tag there would outlast the mistake.
        assert "read-only" not in page.text
        letters = httpx.get(f"{dev.dashboard}dead-letters").text
        assert ("No dead letters" in letters) == (file != CONFIG)
        if number == 1:
            dev.edit("app.py", "import asyncio", "import asyncio ", then=WAITING)
        wait_for_runs(dev, *["held:one:0"] * (number - 1))
        dev.edit(file, wrong, right)
        wait_for_runs(dev, *["held:one:0"] * number)
    assert "Traceback" not in dev.log


def test_a_broken_file_holds_events_up_only_once_it_is_imported(tmp_path):
    with Dev(tmp_path, {**FILES, "draft.py": "x = 1"}) as dev:
        dev.edit("draft.py", "=", "= =", then="so events go on")
        assert "SyntaxError" in dev.log
        enqueue(dev, "first")
        wait_for_runs(dev, "first:one:0")
        dev.edit("app.py", "    from lib", "    import draft\n    from lib", then=WAITING)


def test_imports_are_followed_through_packages_and_settings(tmp_path):
    needed = {
        "app.py": "def task():\n    from lib.deep import late",
        "shop/settings.py": "INSTALLED_APPS = ['orders']",
        "orders/tasks.py": "",
        "lib/deep/__init__.py": "from ..near import x",
        "lib/deep/late.py": "(",
        "lib/near.py": "",
    }
    others = dict.fromkeys(["seed.py", "orders/tests.py", "tests/test_app.py"], "")
    config = FILES[CONFIG] + "django: {settings: shop.settings}"
    for name, text in {CONFIG: config, **needed, **others}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert importable_files(load(tmp_path)) == {tmp_path / name for name in needed}


def test_no_reload_keeps_the_old_code(tmp_path):
    with Dev(tmp_path, FILES, "--no-reload") as dev:
        enqueue(dev, "first")
        wait_for_runs(dev, "first:one:0")
        (tmp_path / "lib/words.py").write_text('WORD = "second"\n')
        time.sleep(1)
        enqueue(dev, "second")
        wait_for_runs(dev, "first:one:0", "second:one:0")
        assert "changed" not in dev.log


def test_only_code_configuration_and_schemas_count_as_changes(tmp_path):
    (tmp_path / CONFIG).write_text("schema: order.json")
    ignored = ["out.json", "notes.md", ".#app.py", "node_modules/a.py", ".git/a.py", "env/a.py"]
    for name in [*ignored, "env/pyvenv.cfg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    watcher = FileWatcher(tmp_path, tmp_path / CONFIG)
    try:
        for name in ignored:
            (tmp_path / name).write_text("changed")
        for name in ("order.json", "a.schema.json", "netlify.toml", "uv.lock", "new/deep/one.py"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("changed")
            assert watcher.changes(30) == {tmp_path / name}
    finally:
        watcher.close()


def test_edits_between_two_watches_are_noticed(tmp_path, monkeypatch):
    (tmp_path / "old.py").touch()
    watcher, watch = FileWatcher(tmp_path, tmp_path / CONFIG), watching.watchfiles.watch
    edited = {tmp_path / name for name in ("old.py", "new/a.py", "new/deeper/b.py")}

    def edit_and_watch(*folders, **options):
        monkeypatch.undo()
        (tmp_path / "new/deeper").mkdir()
        for file in edited:
            file.write_text("changed")
        return watch(*folders, **options)

    monkeypatch.setattr(watching.watchfiles, "watch", edit_and_watch)
    try:
        (tmp_path / "new").mkdir()
        assert watcher.changes(30) == edited
    finally:
        watcher.close()


def test_a_package_that_is_moved_away_is_a_change(tmp_path):
    root, module = tmp_path / "site", tmp_path / "site/package/deep/module.py"
    module.parent.mkdir(parents=True)
    module.touch()
    watcher = FileWatcher(root, root / CONFIG)
    try:
        (root / "package").rename(tmp_path / "trash")
        assert watcher.changes(30) == {module}
    finally:
        watcher.close()
