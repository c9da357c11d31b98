"""The starter with Pillow, Jinja2, Stripe's SDK, requests and PostgreSQL, on Netlify's router.

Together they are over Netlify's 50 MB, so Stripe's SDK has a build of its own.
"""

import shutil
from pathlib import Path

import pytest
import yaml

from fedify_netlify import Runtime, blocking
from fedify_netlify.cli import main
from tests.function.servers import serve
from tests.support.function import netlify_build, prepare, unpack
from tests.support.netlify import NetlifyServers
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.timeout(600)


PICTURES = pytest.mark.parametrize("project", ["pillow jinja2 postgres"], indirect=True)
PAYMENTS = pytest.mark.parametrize("project", ["stripe requests"], indirect=True)


@pytest.fixture(scope="module")
def project(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "site"
    assert main(["init", str(folder)]) == 0
    config = yaml.safe_load((folder / "fedify-netlify.yaml").read_text())
    config["python"] = {
        "version": "3.14",
        "requirements": [name for name in request.param.split() if name != "postgres"],
    }
    if "postgres" in request.param:
        config["stores"]["db"] = {"type": "postgres"}
        config["queues"]["main"]["ordering"]["store"] = "db"
    config["queues"]["main"]["consumer"]["handler"] = "shop_tasks:federation"
    # Bundling them would only take time.
    del config["queues"]["sandbox"]["consumer"], config["queues"]["main"]["tasks"], config["apps"]
    shutil.rmtree(folder / "netlify/functions")
    (folder / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
    tasks = "shop_tasks.py" if "postgres" in request.param else "payment_tasks.py"
    shutil.copy(Path(__file__).with_name(tasks), folder / "shop_tasks.py")
    assert "\nwarning:" not in netlify_build(prepare(folder), environ={"AWL_API_KEY": "a key"})
    return folder


@pytest.fixture(scope="module")
def mock():
    yield from serve()


@pytest.fixture(scope="module")
def database():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="module")
def run(project, mock, database, tmp_path_factory):
    functions = unpack(project / ".netlify/functions", tmp_path_factory.mktemp("zips"))
    environ = {**database.environ, "MOCK_URL": mock.url}
    with (
        NetlifyServers(functions.values(), environ=environ) as servers,
        blocking.load(project, runtime=Runtime(environ=servers.environ | environ)) as site,
    ):

        def run(task, *payloads, **options):
            site.federation("main").enqueue_task_many(task, payloads, **options)
            servers.drain()
            assert servers.events("dead-lettered") == [], servers.log()
            return site.stores["main"].get(("notes", task))

        yield run


@PICTURES
def test_pillow_makes_a_thumbnail(run):
    assert run("thumbnail", b"P6 64 32 255\n" + bytes(64 * 32 * 3)) == [["JPEG", 16, 8]]


@pytest.mark.fault("H5")
@PICTURES
def test_jinja_renders(run):
    assert run("render", "<b>") == ["<p>&lt;b&gt;</p>"]


@PICTURES
def test_postgres_keeps_the_order(run, database):
    assert run("count", *range(8), ordering_key="k") == list(range(8))
    [(state,)] = database.sql("SELECT value FROM fedify_kv_v2 WHERE key[3] = 'ordering'")
    assert state["completedSequence"] == 8


@PAYMENTS
def test_stripes_sdk_and_requests_reach_a_server(run):
    assert run("charge", "a@example.com") == ["email=a%40example.com", "a@example.com"]
