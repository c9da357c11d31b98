"""Under `dev`, queues share no more than their functions will, and .env reaches no real site."""

import json
import subprocess
import sys

import pytest

from tests.support.dev import beside
from tests.support.project import Project

APP = """\
import json, os, sys, threading, time
from fedify_netlify import load

site, seen = load(), []
first, second, third = (site.federation(name) for name in ("first", "second", "third"))


def note(name, value):
    with open(f"{os.getcwd()}.notes", "a") as file:
        print(json.dumps([name, value]), file=file)


for name, federation in (("first", first), ("second", second), ("third", third)):
    @federation.task("look")
    async def look(ctx, payload, name=name):
        seen.append(name)
        note(name, [*seen])


@second.task("nap")
async def nap(ctx):
    await ctx.sleep("3d")
    await site.stores["main"].set(("nap",), "over")
    note("nap", await site.stores["main"].get(("nap",)))


@second.task("paced")
async def paced(ctx, number):
    note("paced", number)


@third.task("die")
async def die(ctx):
    if not ctx.attempt:
        os._exit(3)
    note("die", ctx.attempt)
"""
WEB = """\
from fedify_netlify import blocking
from app import note

store = blocking.load().stores["main"]
store.set(("flag",), "on")
note("imported", store.get(("flag",)))


async def api(scope, receive, send): ...
"""
PRODUCER = """\
import json, os
from fedify_netlify import blocking

print(json.dumps(dict(os.environ)))
with blocking.load() as site:
    for name in ("first", "second", "third"):
        site.federation(name).enqueue_task("look", 1)
    site.federation("second").enqueue_task("nap")
    site.federation("second").enqueue_task_many("paced", range(3), ordering_key="k")
    site.federation("third").enqueue_task("die", delay="1h")
"""
DOTENV = """\
NETLIFY_DB_URL=postgres://owner:word@ep-1-pooler.db.invalid/shop
NETLIFY_AUTH_TOKEN=nfp_0123456789abcdef
DATABASE_URL=${NETLIFY_DB_URL}
DIRECT_URL=postgresql+asyncpg://owner:word@ep-1.db.invalid:5432/shop
DB_HOST=ep-1.db.invalid
AUTHORIZATION=Bearer ${NETLIFY_AUTH_TOKEN}
STAGING_URL=postgres://ep-12.db.invalid/shop
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("queues"))
    queues = {
        name: {"event": name, "consumer": {"type": "python", "handler": f"app:{name}"}}
        for name in ("first", "second", "third")
    }
    queues["second"]["tasks"] = {"paced": {"rate": "30/m"}}
    queues["third"]["tasks"] = {"die": {"job": False}}
    apps = {"web": {"app": "web:api", "paths": ["/api/*"]}}
    project.configure(stores={"main": {"type": "netlify-blobs"}}, queues=queues, apps=apps)
    project.write("web.py", WEB)
    for name, text in {"app.py": APP, "producer.py": PRODUCER, ".env": DOTENV}.items():
        project.write(name, text)
    command = [sys.executable, "-m", "fedify_netlify", "dev", "--strict"]
    result = subprocess.run(
        [*command, "--", "python", "producer.py"], cwd=project.root, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    result.notes = list(map(json.loads, beside(project.root, "notes").read_text().splitlines()))
    return result


@pytest.mark.fault("D12")
def test_no_queue_sees_anothers_globals(run):
    for name in ("first", "second", "third"):
        assert [name, [name]] in run.notes


def test_an_app_may_use_a_store_while_it_is_imported(run):
    assert ["imported", "on"] in run.notes


def test_waits_are_skipped_and_order_is_kept_in_a_queues_process(run):
    assert ["nap", "over"] in run.notes
    assert [value for name, value in run.notes if name == "paced"] == [0, 1, 2]
    assert "paced [k #3]: done" in run.stderr


def test_a_process_that_dies_costs_its_event_an_attempt(run):
    assert ["die", 1] in run.notes
    assert "Python exited with status 3" in run.stderr


def test_no_copy_of_a_real_sites_variable_is_left(run):
    names = {line.partition("=")[0] for line in DOTENV.splitlines()}
    assert set(filter(json.loads(run.stdout).get, names)) == {"STAGING_URL"}
