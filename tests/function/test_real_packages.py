"""The starter with Pillow, Jinja2, Stripe's SDK, requests and PostgreSQL, on Netlify's router."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml

from fedify_netlify import Runtime, blocking
from tests.function.servers import serve
from tests.support.function import netlify_build, prepare, unpack
from tests.support.netlify import NetlifyServers
from tests.support.postgres import PostgresServer
from tests.support.welcome_site import write_welcome_site

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "site"
    write_welcome_site(folder)
    config = yaml.safe_load((folder / "fedify-netlify.yaml").read_text())
    requirements = ["pillow==13.0.0", "jinja2", "stripe==17.2.0", "requests"]
    config["python"] = {"version": "3.14", "requirements": requirements}
    config["stores"]["db"] = {"type": "postgres"}
    config["queues"]["main"]["store"] = "db"
    config["queues"]["main"]["consumer"]["handler"] = "shop_tasks:federation"
    # Bundling them would only take time.
    del config["queues"]["sandbox"]["consumer"], config["queues"]["main"]["tasks"], config["apps"]
    (folder / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(Path(__file__).with_name("shop_tasks.py"), folder)
    said = netlify_build(prepare(folder), environ={"AWL_API_KEY": "a key"})
    # It is about as large as Netlify's former limit, of which `build` may warn.
    assert not re.search("\nwarning: (?!the largest function takes)", said)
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


def test_netlifys_own_zip_is_within_its_limit(project):
    with zipfile.ZipFile(project / ".netlify/functions/main.zip") as bundle:
        assert sum(file.file_size for file in bundle.infolist()) < 250_000_000


def test_pillow_makes_a_thumbnail(run):
    assert run("thumbnail", b"P6 64 32 255\n" + bytes(64 * 32 * 3)) == [["JPEG", 16, 8]]


@pytest.mark.fault("H5")
def test_jinja_renders(run):
    assert run("render", "<b>") == ["<p>&lt;b&gt;</p>"]


def test_postgres_keeps_the_order(run, database):
    assert run("count", *range(8), ordering_key="k") == list(range(8))
    [(state,)] = database.sql("SELECT value FROM fedify_kv_v2 WHERE key[3] = 'ordering'")
    assert state["completedSequence"] == 8


def test_stripes_sdk_and_requests_reach_a_server(run):
    assert run("charge", "a@example.com") == ["email=a%40example.com", "a@example.com"]


def test_a_traceback_through_a_package_shows_its_lines(run):
    [text] = run("trace", "nowhere")
    assert re.search(r'requests/models.py", line \d+, in prepare_url\n +raise MissingSchema', text)
    assert re.search(r"requests.get\(url, timeout=30\)\n +~+\^+", text)
