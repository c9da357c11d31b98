"""A uv project with FastAPI, Pillow, Sentry and Stripe: under `dev`, and as Netlify builds it."""

import io
import json
import re
import subprocess
import sys

import pytest
from PIL import Image
from uv import find_uv_bin

from fedify_netlify.export.packing import PACK_FOLDER, checks, size
from tests.function import servers
from tests.projects.hosts import as_built, bundle_of, copy_project, under_dev
from tests.support import sentry as mock
from tests.support.function import netlify_build, prepare
from tests.support.node import CHECKOUT
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def sentry():
    yield from mock.serve()


@pytest.fixture(scope="module")
def variables(sentry):
    with PostgresServer() as server:

        def of(host):
            server.sql(f"CREATE DATABASE {host}")
            return {"SENTRY_DSN": sentry.dsn, "NETLIFY_DB_URL": server.url_for(database=host)}

        yield of


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = copy_project("gallery", tmp_path_factory.mktemp("built"))
    source = f"[tool.uv.sources]\nfedify-netlify = {{path = {json.dumps(str(CHECKOUT))}}}\n"
    (folder / "pyproject.toml").write_text(
        (folder / "pyproject.toml.template").read_text() + source
    )
    (folder / ".env").write_text("ONLY_HERE=1\n")
    subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], cwd=folder, check=True)
    assert "\nwarning:" not in netlify_build(prepare(folder), environ={"AWL_API_KEY": "a key"})
    return folder


@pytest.fixture(scope="module")
def built(project, variables, tmp_path_factory):
    with as_built(project, tmp_path_factory.mktemp("zips"), variables("built")) as host:
        yield host


@pytest.fixture(scope="module")
def dev(variables, tmp_path_factory):
    project = copy_project("gallery", tmp_path_factory.mktemp("dev"))
    (project / "pyproject.toml.template").rename(project / "pyproject.toml")
    with under_dev(project, variables("dev")) as host:
        yield host


def test_an_upload_becomes_a_thumbnail(host):
    visitor = host.visitor()
    id = visitor.put("/api/pictures/é", content=b"P6 64 32 255\n" + bytes(64 * 32 * 3)).json()
    host.wait_for("the job", lambda: visitor.get(f"/api/jobs/{id}").json()[1] == [16, 8])
    answer = visitor.get("/api/thumbnails/é")
    image = Image.open(io.BytesIO(answer.content))
    assert (answer.headers["content-type"], image.format) == ("image/jpeg", "JPEG")


@pytest.mark.fault("H5")
def test_jinja_renders_in_the_order_that_postgres_keeps(host):
    visitor = host.visitor()
    visitor.post("/api/captions", json=["<b>", *"1234"]).raise_for_status()
    host.wait_for("captions", lambda: len(visitor.get("/api/notes/captions").json() or ()) == 5)
    expected = [f"<p>{text}</p>" for text in ("&lt;b&gt;", *"1234")]
    assert visitor.get("/api/notes/captions").json() == expected


@pytest.fixture
def stripes_api():
    yield from servers.serve()


def test_stripes_sdk_finds_its_lazy_modules_and_its_data_when_built(built, stripes_api):
    visitor = built.visitor()
    id = visitor.post("/api/charges", params={"url": stripes_api.url}).json()
    expected = ["Customer", "email=a%40example.com"]
    built.wait_for("the job", lambda: visitor.get(f"/api/jobs/{id}").json()[1] == expected)


@pytest.mark.fault("D13")
def test_sentry_hears_of_a_views_error_and_of_a_tasks(host, sentry):
    visitor = host.visitor()
    sentry.events.clear()
    assert visitor.get("/api/fault").status_code == 500
    visitor.post("/api/inspections", content=b"words").raise_for_status()

    def heard():
        return {e["exception"]["values"][-1]["value"] for e in sentry.events if "exception" in e}

    host.wait_for("Sentry", lambda: heard() >= {"a fault of the view", "that is no picture"})
    text = visitor.get("/api/notes/traceback").json()
    assert re.search(r'PIL/Image.py", line \d+, in open\n +raise UnidentifiedImageError', text)
    assert re.search(r"Image.open\(io.BytesIO\(data\)\)\n", text)


@pytest.mark.fault("D9", "D10")
def test_each_function_has_its_own_packages_of_the_lock(project):
    (_, app), (_, queue) = bundle_of(project, "web"), bundle_of(project, "main")
    assert ("pillow" in app, "pillow" in queue) == (False, True)
    assert ("fastapi" in app, "fastapi" in queue) == (True, False)
    assert "sentry_sdk" in app & queue
    assert not (app | queue) & {"cryptography", "iniconfig", "py_rattler", "uv", "uvicorn"}
    assert not list((project / ".fedify-netlify").rglob(".env"))


def test_the_size_that_build_goes_by_counts_every_file_of_a_function(project):
    """Pillow's libraries are in a folder that is named after no module."""
    [libraries] = (project / ".fedify-netlify").rglob("pillow.libs")
    assert size.measure(libraries.parent).keys() == {p.name for p in libraries.parent.iterdir()}


@pytest.mark.fault("D16")
def test_settings_that_only_functions_have_do_not_stop_the_build(project):
    (module := project / PACK_FOLDER / "app/configured.py").write_text(
        "import pydantic, pydantic_settings\n"
        "class Settings(pydantic_settings.BaseSettings, env_prefix='shop_'):\n"
        "    name: str\n"
        "    key: str = pydantic.Field(alias='till')\n"
        "async def app(scope, receive, send): ...\n"
        "Settings()"
    )
    warnings = checks.import_app(project / PACK_FOLDER, "configured:app").warnings
    module.unlink()
    assert "needs SHOP_NAME, TILL, which this build does not have" in warnings[-1]
