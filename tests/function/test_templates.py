"""Each template of `init` as it is written: its own tests, and its page after Netlify's build."""

import html
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from fedify_netlify.cli import main
from tests.support.dev import Dev
from tests.support.function import AppLambda, netlify_build, prepare, unpack
from tests.support.netlify import NetlifyServers
from tests.support.postgres import PostgresServer
from tests.support.processes import wait_until

pytestmark = pytest.mark.timeout(900)

ON_NETLIFY = {"NETLIFY": "true", "AWL_API_KEY": "a key"}
SECRET = {"SECRET_KEY": "a secret that only this test knows"}


@pytest.fixture
def project(tmp_path, template):
    assert main(["init", str(tmp_path / "site"), "--template", template]) == 0
    return tmp_path / "site"


@pytest.mark.parametrize("template", ["minimal", "fastapi", "django", "blog"])
def test_it_passes_its_own_tests(project, template):
    lint = ["-m", "ruff", "check", "--select", "E,F,B", "--line-length", "100"]
    test = ["manage.py", "test"] if template == "django" else ["-m", "pytest"]
    for command in (lint, test):
        result = subprocess.run(
            [sys.executable, *command], cwd=project, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
    assert re.search("1 passed|Ran 1 test", result.stdout + result.stderr)


@pytest.mark.fault("U9")
@pytest.mark.parametrize("template", ["minimal"])
def test_the_form_takes_any_name_and_answers_with_a_page(project):
    with Dev(project, {}) as dev, httpx.Client(base_url=dev.url, timeout=60) as visitor:
        action = re.search(r'action="(.*?)"', visitor.get("/").text)[1]
        for name in ("山田\u3000太郎", "علی\u200cرضا", "<b>{0}</b>"):
            page = visitor.post(action, data={"name": name}).headers["location"]
            wait_until(lambda page=page: "refresh" not in visitor.get(page).headers, "the job")
            assert f"<h1>Welcome, {html.escape(name)}!</h1>" in visitor.get(page).text
        refusals = [visitor.post(action, data={"name": "\u3000"}), visitor.get("/welcome/x")]
        assert [page.status_code for page in refusals] == [400, 404]
        assert all(page.headers["content-type"].startswith("text/html") for page in refusals)


@contextmanager
def deployed(project, app, queue, environ=None):
    environ = environ or {}
    said = netlify_build(prepare(project), environ={**ON_NETLIFY, **environ})
    assert "\nwarning:" not in said
    zips, elsewhere = project / ".netlify/functions", project.parent / "deployed"
    for name in os.listdir(zips):
        if name not in (f"{app}.zip", f"{queue}.zip"):
            (zips / name).unlink()
    functions = unpack(zips, elsewhere)
    with (
        NetlifyServers([functions[queue]] if queue else [], environ=environ) as servers,
        AppLambda(elsewhere, app, servers, environ=environ) as function,
        httpx.Client(base_url=function.url, timeout=120) as visitor,
    ):
        yield servers, visitor


@pytest.mark.parametrize("template", ["minimal"])
def test_minimal_deployed(project):
    with deployed(project, "web", "main") as (servers, visitor):
        page = visitor.post("/welcome", data={"name": "Zoë"}).headers["location"]
        servers.settle()
        assert "Welcome, Zoë!" in visitor.get(page).text


@pytest.mark.parametrize("template", ["fastapi"])
def test_fastapi_deployed(project):
    with deployed(project, "web", "main") as (servers, visitor):
        job = visitor.post("/api/welcomes", json={"name": "Zoë"}).json()
        servers.settle()
        assert visitor.get(f"/api/welcomes/{job['id']}").json()["result"] == "Welcome, Zoë!"


@pytest.mark.parametrize("template", ["django"])
def test_django_deployed(project):
    with (
        PostgresServer() as database,
        deployed(project, "web", "main", SECRET | database.environ) as (servers, visitor),
    ):
        cookie = visitor.get("/").headers["set-cookie"]
        assert "Secure" in cookie
        token = re.match(r"csrftoken=(\w+)", cookie)[1]
        form = {"name": "Zoë", "csrfmiddlewaretoken": token}
        origin = str(visitor.base_url.copy_with(scheme="https")).rstrip("/")
        headers = {"cookie": f"csrftoken={token}", "origin": origin}
        page = visitor.post("/", data=form, headers=headers)
        assert page.status_code == 302, page.text
        servers.settle()
        assert "Welcome, Zoë!" in visitor.get(page.headers["location"]).text
        login = form | {"username": "nobody", "password": "x"}
        # Only a migrated database can say so.
        assert "correct username" in visitor.post("/admin/login/", data=login, headers=headers).text
        assert "DEBUG" not in visitor.get("/absent").text
    assert (project / "public/static/admin/css/base.css").is_file()


@pytest.mark.parametrize("template", ["blog"])
def test_blog_deployed(project):
    with deployed(project, "fediverse", None) as (_, visitor):
        assert visitor.get("/ap/actors/blog").json()["name"] == "My blog"
