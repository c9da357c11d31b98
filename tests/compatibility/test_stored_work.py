"""Jobs, waiters and an actor that 0.2.0 left go on, and nothing that was done is done again."""

import json
import shutil
import sys
import time
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fedify_netlify import blocking, load
from fedify_netlify.testing import LocalPlatform
from tests.support.project import Project

RELEASE = Path(__file__).with_name("releases") / "0.2.0"
FACTS = json.loads((RELEASE / "work.json").read_bytes())


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("work"), tmp_path, dirs_exist_ok=True)
    shutil.copy(RELEASE / "work.sqlite3", tmp_path / "local.sqlite3")
    real_time = time.time
    behind = real_time() - FACTS["recorded_at"]
    monkeypatch.setattr(time, "time", lambda: real_time() - behind)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield Project(tmp_path)
    sys.modules.pop("work_app", None)


@pytest.fixture
def platform(project):
    with LocalPlatform(load(project.root), directory=project.root) as platform:
        yield platform


@pytest.fixture
def site(project, platform):
    with blocking.load(project.root) as site:
        yield site


def test_every_job_goes_on_from_where_it_was(project, platform, site):
    effects = sys.modules["work_app"].effects
    jobs = {name: site.federation("main").job(id) for name, id in FACTS["jobs"].items()}
    assert not site.federation("main").enqueue_task("note", "again", deduplication_key="once")
    platform.drain_blocking(within="5h")
    limited = [effect for effect in effects if effect.startswith("limited")]
    assert sorted(limited) == ["limited 1", "limited 2", "limited 3"]
    assert sorted(set(effects) - set(limited)) == ["mid 2", "retrying 1"]
    assert len(effects) == 5

    effects.clear()
    jobs["waiting"].send("go", "now")
    jobs["paged"].send("go")
    [letter] = platform.dead_letters
    assert project.run("dead-letters", "retry", letter["eventId"], "--yes").status == 0
    platform.drain_blocking(within="1d")
    assert effects == ["failed 2", "end 1d"]
    platform.drain_blocking(within="12d")
    assert sorted(effects[2:]) == ["end 2d", "queued"]
    platform.drain_blocking(within="2d")
    assert effects[4:] == ["asleep", "parked 1", "parked 2"]

    app = sys.modules["work_app"]
    assert app.asleep.blocking.job(jobs.pop("asleep").id).result("0s") == Decimal("3")
    assert {name: job.result("0s") for name, job in jobs.items()} == {
        "branches": ["END 2D", "END 1M", "END 1D"],
        "paged": 120,
        "failed": "FAILED 1FAILED 2",
        "waiting": [1, None, ["ann", "bob"], "now", {"by": "mail"}],
        "done": "DONE",
        "parked 1": "PARKED 1",
        "parked 2": "PARKED 2",
        "queued": "QUEUED",
        "retrying": ["RETRYING 1", "RETRYING 2"],
        "mid-step": "MID 1MID 2",
    }
    platform.drain_blocking()
    assert not any(platform.counts().values())


def test_the_actor_keeps_its_key_followers_posts_feed_and_reactions(platform, site):
    blog, remote, recorded = site.actors["blog"], platform.remote_server(), FACTS["actor"]
    with platform.client() as visitor:
        visitor.headers["accept"] = "application/activity+json"
        document = visitor.get(blog.id).json()
        assert document["publicKey"]["publicKeyPem"] == recorded["key"]
        assert visitor.get(document["outbox"]).json()["totalItems"] == 2
        assert visitor.get(urlsplit(recorded["post"]).path).json()["content"] == "<p>Hello</p>"
    handles = {follower.handle for follower in blog.followers()}
    assert handles == {"@alice@remote.test", "@bob@remote.test"}
    post = platform.url + urlsplit(recorded["post"]).path
    reactions = {reaction["kind"]: reaction["actor"] for reaction in blog.reactions(post)}
    assert reactions == {"reply": remote.account("alice").id, "like": remote.account("bob").id}
    blog.sync_feed("/feed.xml")
    platform.drain_blocking(within="1h")
    assert remote.received == []

    feed = site.root / "public/feed.xml"
    feed.write_text(feed.read_text().replace("</title><link>", ", edited</title><link>"))
    assert len(blog.sync_feed("/feed.xml").updated) == 1
    platform.drain_blocking(within="1h")
    assert remote.received == []
