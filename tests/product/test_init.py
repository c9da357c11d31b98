import json
import os
import subprocess
import sys
import textwrap
import tomllib
import types
from pathlib import Path

import pytest
import yaml

from fedify_netlify import blocking
from fedify_netlify.cli import main
from fedify_netlify.operations.starter import hosting, installing
from tests.support.docs import run_page
from tests.support.netlify import NetlifyServers, link_node_modules
from tests.support.node import PEERS
from tests.support.worker import WorkerProcess


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hosting, "installed_by_uv", lambda: False)


def run(command, folder, **environ):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": path, **environ},
        capture_output=True,
        text=True,
        timeout=200,
    )


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def init_among(files, capsys, *options):
    """Returns what it said, and the files that it added."""
    write(files)
    before = snapshot(Path())
    assert main(["init", *options]) == 0
    after = snapshot(Path())
    assert before.items() <= after.items()
    added = {path.as_posix() for path in after.keys() - before.keys() if path.is_file()}
    return capsys.readouterr().out, added


def config():
    return yaml.safe_load(Path("fedify-netlify.yaml").read_text())


def build_settings():
    return tomllib.loads(Path("netlify.toml").read_text())["build"]


def passes(command):
    result = run(command, ".")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_default_is_a_page_a_job_and_a_test(tmp_path, capsys):
    assert main(["init", "한 site"]) == 0
    assert capsys.readouterr().out.endswith("    cd '한 site'\n    fedify-netlify dev\n")
    assert set(os.listdir("한 site")) == {
        *("app.py", "web.py", "test_app.py", "public", "fedify-netlify.yaml", "README.md"),
        *("netlify.toml", "package.json", "requirements.txt", "vendor", ".gitignore"),
    }
    tested = json.loads((PEERS / "function/package.json").read_text())["dependencies"]
    wanted = json.loads(Path("한 site/package.json").read_text())["dependencies"]
    assert wanted == {"@netlify/async-workloads": tested["@netlify/async-workloads"]}


def test_the_tutorial_does_what_it_says(tmp_path):
    assert main(["init"]) == 0
    written = config()
    run_page("docs/tutorial.md", tmp_path)
    assert config() == written
    assert "2 passed" in passes("pytest")
    said = passes("fedify-netlify dev --within 1m -- python join.py")
    assert said.count("A mail to 'Ada'") == said.count("the database is down)") == 1
    job = said.split()[0]
    passes(f"fedify-netlify dev -- fedify-netlify jobs send {job} confirmed")
    assert "joined" in passes(f"fedify-netlify dev -- fedify-netlify jobs show {job}")


def test_a_remote_project_runs_on_netlifys_router(tmp_path):
    assert main(["init", "--consumer", "remote"]) == 0
    assert main(["export"]) == 0
    link_node_modules(tmp_path)
    worker = WorkerProcess(tmp_path)
    functions = [tmp_path / "netlify/functions/main.mts"]
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
        blocking.load(runtime=servers.runtime) as site,
    ):
        job = site.federation("main").enqueue_task("welcome", "Ada")
        servers.drain()
        assert job.result(timeout="30s") == "Welcome, Ada!"


def test_an_existing_site_is_told_only_what_it_lacks(capsys):
    files = {
        "netlify.toml": '[build]\ncommand = "make site"',
        "package.json": "{}",
        "requirements.txt": "Starlette==1.0\n",
        ".gitignore": "/node_modules\n",
    }
    said, added = init_among(files, capsys)
    assert not any(name.startswith(("public/", "README")) for name in added)
    assert "netlify/functions/main.mts" in added
    for text in ('"make site && fedify-netlify build"', "[functions]", '"overrides"', "<form"):
        assert text in said
    assert "    .env\n" in said
    assert not any(text in said for text in ("cd ", "starlette", "node_modules"))


@pytest.mark.parametrize(
    "files", [{"package.json": '{"scripts": {"build": "vite build"}}'}, {"index.html": ""}]
)
def test_build_settings_that_are_in_netlifys_ui_are_not_overridden(files, capsys):
    said, added = init_among(files, capsys)
    assert "netlify.toml" not in added
    assert "with the site's own build command first" in said


@pytest.mark.parametrize("lock", [{}, {"uv.lock": ""}])
def test_a_projects_own_dependencies_stay_the_ones_that_are_packed(capsys, lock):
    said, added = init_among({"pyproject.toml": '[project]\nname = "x"', **lock}, capsys)
    assert "requirements.txt" not in added
    assert ("uv add './vendor/" if lock else '["starlette"]') in said
    assert build_settings()["command"].startswith("pip install './vendor/fedify_netlify-")


def test_a_uv_project_that_has_no_lock_yet_gets_uvs_commands(capsys, monkeypatch):
    monkeypatch.setattr(hosting, "installed_by_uv", lambda: True)
    said, _ = init_among({"pyproject.toml": '[project]\nname = "x"'}, capsys)
    assert said.endswith("[delivery]' starlette\n    uv run fedify-netlify dev\n")


def test_an_existing_fastapi_app_is_served_and_its_package_is_not_hidden(capsys):
    main_py = "from fastapi import FastAPI\n\nserver: FastAPI = FastAPI()\n"
    files = {"app/__init__.py": "", "app/main.py": main_py, "app/tests.py": "x = FastAPI()"}
    said, added = init_among(files, capsys, "--template", "fastapi")
    assert config()["apps"]["web"]["app"] == "app.main:server"
    assert {name for name in added if name.endswith(".py")} == {
        "background.py",
        "test_background.py",
    }
    assert "from background import welcome" in said
    assert os.listdir(build_settings()["publish"]) == [".gitkeep"]
    assert "1 passed" in passes("pytest")


def test_an_existing_django_project_runs_its_tasks_after_the_advice(capsys):
    passes("django-admin startproject shop .")
    said, added = init_among({}, capsys, "--template", "django")
    assert {name for name in added if name.endswith(".py")} == {"app.py"}
    assert config()["apps"]["web"]["app"] == "shop.wsgi:application"
    with open("shop/settings.py", "a") as settings:
        settings.write(
            textwrap.dedent(said.split("Add this to shop.settings:")[1].split("Before")[0])
        )
    tasks = "django_tasks" if "django_tasks" in said else "django.tasks"
    write({"shop/tasks.py": f"from {tasks} import task\n@task\ndef greet(): print('Hello')"})
    enqueue = "from shop.tasks import greet; greet.enqueue()"
    assert "Hello" in passes(
        f"fedify-netlify dev --strict -- python manage.py shell -c '{enqueue}'"
    )


HOME = """<title>Caf&eacute;: "notes"</title><link type="application/rss+xml" href="/comments.xml">
<link rel=alternate type=application/atom+xml href=https://example.com/all/posts.atom><svg><title>x"""


@pytest.mark.parametrize(
    ("files", "feed", "command"),
    [
        ({"hugo.toml": ""}, "/index.xml", "hugo"),
        ({"pelicanconf.py": ""}, "/feeds/all.atom.xml", "pelican -s publishconf.py"),
        ({"_posts/a.md": ""}, "/feed.xml", "bundle exec jekyll build"),
        ({"astro.config.mjs": "", "src/pages/rss.xml.ts": ""}, "/rss.xml", "npx astro build"),
        ({".eleventy.js": "", "_site/atom.xml": "x"}, "/atom.xml", "npx @11ty/eleventy"),
    ],
)
def test_a_blogs_feed_is_found_and_it_gets_no_python(capsys, files, feed, command):
    said, added = init_among(files, capsys, "--template", "blog")
    assert config()["actors"]["blog"]["feed"] == feed
    assert build_settings()["command"] == f"{command} && fedify-netlify build"
    assert not any(name.endswith((".py", ".html", ".xml")) for name in added)
    assert "/ap/comments.js" in said


def test_a_built_blog_names_its_feed_and_itself(capsys):
    pages = {"index.html": HOME, "comments.xml": "x", "feed.xml": "x", "all/posts.atom": "x"}
    files = {f"out/{name}": text for name, text in pages.items()}
    init_among({"netlify.toml": '[build]\npublish = "out"', **files}, capsys, "--template", "blog")
    blog = config()["actors"]["blog"]
    assert (blog["name"], blog["feed"]) == ('Café: "notes"', "/all/posts.atom")


def test_a_feed_that_is_not_found_is_asked_for(capsys):
    write({"astro.config.mjs": ""})
    assert main(["init", "--template", "blog"]) == 1
    assert "--feed" in capsys.readouterr().err
    init_among({}, capsys, "--template", "blog", "--feed", "/news")
    assert config()["actors"]["blog"]["feed"] == "/news"


@pytest.mark.parametrize(
    ("existing", "folder", "cause"),
    [
        ("test_app.py", ".", "already has test_app.py"),
        ("fedify-netlify.yaml", ".", "a project already"),
        ("config/fedify-netlify.yaml", ".", "a project already"),
        ("netlify/functions/main.ts", ".", "already has the function name 'main'"),
        ("public", ".", "File exists"),
        ("x", "x", "is not a folder"),
        ("x", "x/y", "Not a directory"),
        ("x", "config", "Choose another name"),
    ],
)
def test_what_is_in_the_way_leaves_the_folder_as_it_was(tmp_path, capsys, existing, folder, cause):
    (tmp_path / existing).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / existing).write_text("mine")
    before = snapshot(tmp_path)
    assert main(["init", folder]) == 1
    assert cause in capsys.readouterr().err
    assert snapshot(tmp_path) == before


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


WHEEL = "./vendor/fedify_netlify-1.2.3-py3-none-any.whl[delivery]"
HOSTED = "fedify-netlify[delivery] @ git+https://git.example/fn.git@abc"


@pytest.mark.fault("D3")
@pytest.mark.parametrize(
    ("origin", "pin"),
    [
        (None, WHEEL),
        ({"url": "file:///home/me/checkout", **GIT}, WHEEL),
        ({"url": "https://git.example/fn.git", **GIT}, HOSTED),
    ],
    ids=["index", "local repository", "hosted repository"],
)
def test_the_project_requires_the_release_that_made_it(monkeypatch, origin, pin):
    text = origin and json.dumps(origin)
    installed = types.SimpleNamespace(version="1.2.3", read_text=lambda name: text)
    monkeypatch.setattr(installing, "distribution", lambda name: installed)
    assert main(["init"]) == 0
    assert Path("requirements.txt").read_text() == f"{pin}\nstarlette\n"
    assert Path(pin.removesuffix("[delivery]")).is_file() == (pin == WHEEL)
