"""`fedify-netlify dev` and the pytest fixture, in processes of their own."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from fedify_netlify.testing import LocalPlatform
from tests.support.limits import bound_by_modes, full_disk
from tests.support.operating import run_command
from tests.support.processes import stop, wait_until

DEV = [sys.executable, "-m", "fedify_netlify", "dev"]
CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    retries: {max: 1, backoff: [10m]}
    ordering: {store: main}
    consumer: {type: remote, handler: "app:consumer"}
"""
APP = """\
import asyncio
from pathlib import Path


class Consumer:
    async def process_queued_task(self, context_data, message):
        name = message["taskName"]
        with open("ran", "a") as file:
            print(name, file=file)
        if name == "bad":
            raise OSError("no luck")
        while name == "slow" and Path("hold").exists():
            await asyncio.sleep(0.02)


consumer = Consumer()
"""
PRODUCER = """\
import os, sys
from fedify_netlify import blocking

assert "NETLIFY_AUTH_TOKEN" not in os.environ
assert os.environ["FEDIFY_NETLIFY_WORKER_SECRET"].startswith("whsec_")
with blocking.load() as site:
    for name in sys.argv[1:]:
        message = {"type": "task", "taskName": name}
        delay = "1d" if name == "late" else None
        site.queues["main"].enqueue(message, ordering_key="k", delay=delay)
"""
USERS_TESTS = """\
import asyncio
from pathlib import Path

from fedify_netlify import blocking
from fedify_netlify.testing import local_platform


def test_blocking(local_platform):
    with blocking.load() as site:
        site.queues["main"].enqueue({"type": "task", "taskName": "bad"})
    local_platform.drain_blocking()
    assert [x["reason"] for x in local_platform.dead_letters] == ["OSError: no luck"]


def test_async_starts_empty(local_platform):
    async def main():
        queue = local_platform.site.queues["main"]
        await queue.enqueue({"type": "task", "taskName": "a"}, delay="1d")
        await local_platform.drain()

    asyncio.run(main())
    assert local_platform.dead_letters == []
    assert Path("ran").read_text().split() == ["bad", "bad", "a"]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in {"fedify-netlify.yaml": CONFIG, "app.py": APP, "send.py": PRODUCER}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "ran").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def dev(*words):
    return subprocess.run([*DEV, *words], capture_output=True, text=True, timeout=200)


@contextmanager
def serving(project, *words):
    log = project / "log"
    with log.open("w") as stream:
        process = subprocess.Popen([*DEV, *words], stderr=stream)
    try:
        wait_until(lambda: "platform is at" in log.read_text(), "dev to start", 120)
        yield process
    finally:
        stop(process)


def ran(project):
    return (project / "ran").read_text().split()


def test_a_command_is_run_and_the_queues_drained(project, monkeypatch):
    monkeypatch.setenv("NETLIFY_AUTH_TOKEN", "a real site's")
    result = dev("--", "python", "send.py", "a", "bad", "late", "b")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert ran(project) == ["a", "bad", "bad", "late", "b"]
    assert re.search(r"^\d\d:\d\d:\d\d main \w{8} task a \[k #1\]: done$", result.stderr, re.M)
    assert re.search(r"\[k #2\]: dead letter on attempt \d \(OSError: no luck", result.stderr)
    assert re.search(r"Drained\. Waiting skipped: \w+\. Dead letters: 1 ", result.stderr)
    listing = dev("-q", "--strict", "--", "fedify-netlify", "dead-letters", "list")
    assert listing.returncode == 1
    assert "task bad  [k #2, released]: OSError: no luck" in listing.stdout


def test_the_yamls_own_address_is_not_used(project):
    # Nothing listens on this port.
    (project / "fedify-netlify.yaml").write_text(CONFIG + "site: {url: 'http://127.0.0.1:9'}\n")
    result = dev("--within", "1h", "--", "python", "send.py", "a", "late")
    assert (result.returncode, ran(project)) == (0, ["a"]), result.stderr
    assert "Events kept for the next run: 1." in result.stderr


def test_the_commands_status_is_passed_on():
    assert dev("--", "sh", "-c", "exit 7").returncode == 7
    missing = dev("--", "./no-such-program")
    assert missing.returncode == 127
    assert "cannot run ./no-such-program" in missing.stderr


def test_a_second_terminal_joins_and_a_kill_loses_nothing(project):
    (project / "hold").touch()
    with serving(project, "--function-timeout", "5m") as process:
        joined = dev("--", "python", "send.py", "slow", "b")
        assert joined.returncode == 0, joined.stderr
        assert "Using the platform that is running" in joined.stderr
        elsewhere = "{type: postgres, url: 'postgres://db.invalid/site'}"
        (project / "other.yaml").write_text(CONFIG.replace("{type: netlify-blobs}", elsewhere))
        refused = dev("--config", "other.yaml", "--", "true")
        assert (refused.returncode, "on another machine" in refused.stderr) == (1, True)
        wait_until(lambda: ran(project), "the handler to start")
        process.kill()
    (project / "hold").unlink()
    result = dev("--", "true")
    assert "retry 1 of 1 in 10m (the local platform was killed" in result.stderr
    assert (result.returncode, ran(project)) == (0, ["slow", "slow", "b"])


def test_sigterm_ends_the_command_too(project):
    with serving(project, "--", "sh", "-c", "echo $$ > p; mv p pid; exec sleep 300") as process:
        wait_until((project / "pid").exists, "the command to start")
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.kill(int((project / "pid").read_text()), 0)
    assert not (project / ".fedify-netlify" / "dev.json").exists()


@pytest.mark.parametrize("words", [["--"], ["--strict"], ["--port", "70000"], ["--within", "5"]])
def test_wrong_calls(capsys, words):
    assert run_command(capsys, "dev", *words).status == 2


@pytest.mark.fault("L18")
@pytest.mark.parametrize("section", ["ordering", "jobs", "limits"])
def test_a_queues_state_on_another_machine_is_refused(project, section):
    store = "{type: postgres, url: 'postgres://db.invalid/site'}"
    config = CONFIG.replace("{type: netlify-blobs}", f"{store}\n  here: {{type: netlify-blobs}}")
    config = config.replace("ordering:", f"store: here\n    {section}:")
    (project / "fedify-netlify.yaml").write_text(config)
    result = dev("--", "touch", "started")
    assert (result.returncode, (project / "started").exists()) == (1, False)
    assert "on another machine" in result.stderr


def test_the_fixture_serves_a_users_tests(project):
    (project / "test_app.py").write_text(USERS_TESTS)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-W", "error"],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "2 passed" in result.stdout, result.stdout


def limited_dev(limit, *words):
    result = subprocess.run(
        [*DEV, *words], capture_output=True, text=True, timeout=200, preexec_fn=limit
    )
    assert result.returncode == 1
    assert not re.search("Traceback|Delete|afresh", result.stderr), result.stderr
    return result.stderr


@pytest.mark.fault("H11")
def test_a_folder_that_cannot_be_written_is_named_and_its_database_stays_whole(project):
    kv, folder = ("--", sys.executable, "-m", "fedify_netlify", "kv"), project / ".fedify-netlify"
    assert dev(*kv, "set", "k", '"kept"').returncode == 0
    assert "disk may be full" in limited_dev(full_disk(0), "--", "true")
    folder.chmod(0o500)
    assert "read-only" in limited_dev(bound_by_modes, "--", "true")
    folder.chmod(0o700)
    assert dev(*kv, "get", "k").stdout == '"kept"\n'


@pytest.mark.fault("H11")
@pytest.mark.parametrize("command", [(), ("--", "true")])
def test_a_disk_that_fills_while_an_event_runs_stops_dev_and_keeps_the_event(project, command):
    fills = "resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (0, 0))"
    with LocalPlatform(directory=project / ".fedify-netlify"):
        subprocess.run([sys.executable, "send.py", "bad"], check=True)
    (project / "app.py").write_text(
        "import os, resource\n" + APP.replace('raise OSError("no luck")', fills)
    )
    assert (
        "disk may be full"
        in limited_dev(None, "--function-timeout", "5s", *command).splitlines()[-1]
    )
    (project / "app.py").write_text(APP.replace('"bad"', '"none"'))
    assert dev("--strict", "--", "true").returncode == 0
    assert (project / "ran").read_text().split() == ["bad", "bad"]
