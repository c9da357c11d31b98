"""Records work that is under way, for test_stored_work.py. Run it with that release installed:

python tests/compatibility/record_work.py tests/compatibility/releases/VERSION
"""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

from fedify_netlify import blocking, load
from fedify_netlify.testing import LocalPlatform
from tests.support.internals import dispatcher_of

PROJECT = Path(__file__).with_name("work").resolve()


def record_actor(platform, site):
    blog, remote = site.actors["blog"], platform.remote_server()
    alice, bob = remote.account("alice"), remote.account("bob")
    blog.sync_feed("/feed.xml")
    alice.follow("blog")
    bob.follow("blog")
    platform.drain_blocking()
    post = blog.publish({"content": "<p>Hello</p>"}, slug="hello")
    alice.reply(post, "<p>Welcome!</p>")
    bob.like(post)
    platform.drain_blocking()
    with platform.client() as visitor:
        document = visitor.get(blog.id, headers={"accept": "application/activity+json"}).json()
    return {"key": document["publicKey"]["publicKeyPem"], "post": post["id"]}


def record_jobs(platform, site):
    import work_app as app

    jobs = {name: getattr(app, name).blocking.enqueue() for name in ("branches", "paged", "failed")}
    jobs["asleep"] = app.asleep.blocking.enqueue(ordering_key="line")
    jobs["waiting"] = app.waiting.blocking.enqueue()
    jobs["waiting"].send("first", 1)
    jobs["waiting"].send("unread", {"by": "mail"})
    jobs["done"] = app.note.blocking.enqueue("done", deduplication_key="once")
    platform.drain_blocking(within="3m")
    for number in (1, 2):
        jobs[f"parked {number}"] = app.note.blocking.enqueue(
            f"parked {number}", ordering_key="line"
        )
    jobs["queued"] = app.note.blocking.enqueue("queued", delay="2d")
    jobs["retrying"] = app.retrying.blocking.enqueue()
    for number in range(4):
        site.federation("main").enqueue_task("limited", f"limited {number}")
        platform.settle_blocking()
    jobs["mid-step"] = app.mid_step.blocking.enqueue()
    assert app.is_in_mid_step.wait(20)
    return {name: job.id for name, job in jobs.items()}


def drop_paths(database):
    """Tracebacks name the folder of this checkout."""
    for row, body in database.rows("SELECT rowid, body FROM blobs"):
        text = body.replace(f"{PROJECT.parents[2]}/".encode(), b"")
        if text != body:
            etag = f'"{hashlib.md5(text).hexdigest()}"'
            database.change("UPDATE blobs SET body = ?, etag = ? WHERE rowid = ?", text, etag, row)


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    os.chdir(PROJECT)
    os.environ["RECORDING"] = "1"
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalPlatform(load(), directory=directory) as platform,
        blocking.load() as site,
    ):
        facts = {"actor": record_actor(platform, site), "jobs": record_jobs(platform, site)}
        facts["recorded_at"] = platform.clock.now() - platform.clock.skipped
        (release / "work.json").write_text(json.dumps(facts, indent=2) + "\n")
        database = dispatcher_of(platform).events.database
        drop_paths(database)
        # A copy made while a step runs is what a kill would leave.
        database.change("VACUUM INTO ?", str(release / "work.sqlite3"))
