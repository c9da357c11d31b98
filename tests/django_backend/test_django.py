"""A Django project's tasks, on PostgreSQL: with the backport and Django 6, and in every host."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from fedify_netlify import Runtime, blocking
from fedify_netlify.export.packing.toolchain import python_spec
from tests.support.function import build, deploy, prepare
from tests.support.netlify import NetlifyServers, link_node_modules
from tests.support.node import CHECKOUT, conda_install, exclusively
from tests.support.postgres import PostgresServer
from tests.support.worker import WorkerProcess, export_remote_functions

pytestmark = [pytest.mark.timeout(600), pytest.mark.fault("D6")]

ITS_CONNECTIONS = "FROM pg_stat_activity WHERE application_name = 'notes'"


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        server.sql("CREATE TABLE notes_note (id serial PRIMARY KEY, text text)")
        yield server


@pytest.fixture
def database(server):
    server.sql("DELETE FROM notes_note")
    return server


@pytest.fixture
def site(tmp_path):
    return shutil.copytree(Path(__file__).with_name("project"), tmp_path / "site")


def python_with(django):
    """Django 6 needs a newer Python than this package does."""
    python = conda_install(f"django-{django}", python_spec("3.14"), "python") / "python"
    needs = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [*needs, "psycopg[binary]", f"django=={django}.*"]
    stamp = python.with_name("requirements.txt")
    with exclusively(f"django-{django}"):
        if not stamp.exists() or stamp.read_text() != "\n".join(wanted):
            pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
            subprocess.run([*pip, *wanted], check=True)
            stamp.write_text("\n".join(wanted))
    return python


def reconfigure(site, consumer, **sections):
    config = yaml.safe_load((site / "fedify-netlify.yaml").read_text()) | sections
    config["queues"]["main"]["consumer"] |= consumer
    (site / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("django", ["installed", "6.0"])
def test_the_back_end_on_the_local_platform(site, database, django):
    python = sys.executable if django == "installed" else python_with(django)
    environ = {**os.environ, "NOTES_DATABASE": database.url, "PYTHONPATH": str(CHECKOUT)}
    result = subprocess.run(
        [python, "story.py"], cwd=site, env=environ, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stdout.strip() == "django.tasks" or django == "installed"


def run_twice_with_the_connections_cut(site, servers, database):
    with blocking.load(site, runtime=Runtime(environ=servers.environ)) as loaded:
        for round in (1, 2):
            loaded.federation("main").enqueue_task("notes.tasks.write_async", {"args": ["a"]})
            loaded.federation("main").enqueue_task("own", "b")
            servers.settle()
            rows = database.sql("SELECT text FROM notes_note ORDER BY text")
            assert rows == sorted([("a",), ("after a",), ("b",)] * round), servers.log()
            cut = database.sql(f"SELECT pg_terminate_backend(pid, 5000) {ITS_CONNECTIONS}")
            assert cut == [], "a task has left its connection open"


def test_a_worker_sets_django_up_and_keeps_no_connection(site, database):
    reconfigure(site, {"type": "remote", "url": "${WORKER_URL}"})
    link_node_modules(site)
    with (
        WorkerProcess(site) as worker,
        NetlifyServers(
            export_remote_functions(site), environ={"WORKER_URL": worker.url}
        ) as servers,
    ):
        worker.start(servers.environ | {"NOTES_DATABASE": database.url})
        run_twice_with_the_connections_cut(site, servers, database)


def test_a_built_function_packs_the_apps_and_runs_the_newest_django(site, database, tmp_path):
    python = {"version": "3.14", "requirements": ["django>=6.1", "psycopg[binary]"]}
    reconfigure(site, {}, python=python)
    # Nothing but the settings names the app.
    assert "notes" not in (site / "app.py").read_text().replace("notes.Note", "")
    build(prepare(site))
    functions = deploy(site, tmp_path / "elsewhere")
    with NetlifyServers(functions.values(), environ={"NOTES_DATABASE": database.url}) as servers:
        run_twice_with_the_connections_cut(site, servers, database)
