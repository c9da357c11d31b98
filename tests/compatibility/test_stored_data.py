"""What a release stored opens, whole, and its events run to their end."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from fedify_netlify import ABSENT, blocking, load
from fedify_netlify.testing import LocalPlatform
from tests.support.project import Project

# CHANGES.md says what takes the place of each.
REMOVED = {(".queues[].keys[].lacks_watchdog", "bool")}


@pytest.fixture
def project(release, tmp_path, monkeypatch):
    """At the moment of the recording, so that nothing has expired since."""
    shutil.copytree(Path(__file__).with_name("project"), tmp_path, dirs_exist_ok=True)
    shutil.copy(release.folder / "local.sqlite3", tmp_path)
    real_time = time.time
    behind = real_time() - release.read("reports")["recorded_at"]
    monkeypatch.setattr(time, "time", lambda: real_time() - behind)
    yield Project(tmp_path)
    sys.modules.pop("stored_app", None)


@pytest.fixture
def platform(project):
    with LocalPlatform(load(project.root), directory=project.root) as platform:
        yield platform


def check_entries(store):
    assert store.get(("plain",)) == {"text": "한글", "numbers": [1, 1.5, None]}
    assert store.get(("https://a.example/u#key", ""), ABSENT) is None
    days_left = (store.get_entry(("expiring",)).expires_at.timestamp() - time.time()) / 86400
    assert days_left == pytest.approx(10, abs=0.01)


def shape(value, path=""):
    """Every member's path, with the type of its value."""
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in shape(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {found for item in value for found in shape(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def test_parked_retrying_delayed_and_dead_events_all_finish(project, platform):
    with blocking.load(project.root) as site:
        store = site.stores["main"]
        check_entries(store)
        assert not site.federation("main").enqueue_task("note", "no", deduplication_key="once")
        site.federation("main").enqueue_task("note", "new", ordering_key="line")
        platform.drain_blocking()
        [letter] = platform.dead_letters
        assert letter["reason"] == "DoNotRetry: refused"
        assert project.run("dead-letters", "retry", letter["eventId"], "--yes").status == 0
        platform.drain_blocking()
        assert store.get(("journal",)) == [
            *("ran@0", "retrying@1", "parked 1@0", "parked 2@0", "new@0", "delayed@0", "dead@0")
        ]
    assert not any(platform.counts().values())


def test_a_backup_restores_every_entry(release, project):
    backup = release.folder / "backup.jsonl"
    with LocalPlatform(load(project.root)), blocking.load(project.root) as site:
        outcome = project.run("kv", "import", backup, "--yes", "--allow-undrained")
        assert outcome.status == 0, outcome.err
        check_entries(site.stores["main"])
        records = [json.loads(line) for line in backup.read_text("utf-8").splitlines()]
        saved = {tuple(record["key"]): record["value"] for record in records if "key" in record}
        assert {entry.key: entry.value for entry in site.stores["main"].list()} == saved


@pytest.mark.parametrize("command", ["status", "dead-letters list", "check"])
def test_json_reports_keep_their_members(release, project, platform, command):
    recorded = shape(json.loads(release.read("reports")[command]))
    assert recorded
    assert recorded - shape(project.run(*command.split(), "--json").json()) <= REMOVED
