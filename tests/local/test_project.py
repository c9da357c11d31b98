"""What `dev`, the test kit and the commands make of an ordinary project."""

import os
import subprocess
import sys

import pytest

from fedify_netlify import load
from fedify_netlify.config.dotenv import unset_variables
from fedify_netlify.testing import LocalPlatform
from tests.support.project import Project, write_stray_task

DOTENV = """\
\ufeffexport GREETING="hello ${WHO}" # a comment\r
WHO=the file
NETLIFY_AUTH_TOKEN=real
NETLIFY_DB_URL=host=127.0.0.1,db.invalid port=9
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "the shell")
    project = Project(tmp_path)
    project.configure("stores: {db: {type: postgres, url: '${NETLIFY_DB_URL}'}}")
    project.write(".env", DOTENV.encode())
    return project


@pytest.mark.fault("D7")
def test_dev_refuses_a_task_that_only_the_app_imports(project):
    write_stray_task(project)
    command = [sys.executable, "-m", "fedify_netlify", "dev", "--", "true"]
    result = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Import billing at the end of app" in result.stderr


def test_the_platform_reads_dotenv_but_for_a_real_sites_variables(project):
    with LocalPlatform(load(project.root)):
        assert (os.environ["GREETING"], os.environ["WHO"]) == ("hello the shell", "the shell")
        assert os.environ["NETLIFY_AUTH_TOKEN"] == os.environ["NETLIFY_DB_URL"] == ""
        # Nor does a command under `dev` read them back in.
        assert "Set NETLIFY_DB_URL" in project.run("kv", "get", "a").err
    assert not {"GREETING", "NETLIFY_AUTH_TOKEN"} & os.environ.keys()


def test_a_command_reads_dotenv(project):
    project.write(".env", f"NETLIFY_DB_URL=host={project.root}/no-socket")
    assert "Could not connect" in project.run("kv", "get", "a").err
    assert "NETLIFY_DB_URL" not in os.environ


def test_test_modules_are_imported_with_dotenv(project):
    project.write("conftest.py", "pytest_plugins = ['fedify_netlify.testing']")
    code = "from os import environ as e\nA = e['GREETING'], e.get('NETLIFY_AUTH_TOKEN')\n"
    project.write("test_it.py", code + "def test(): assert A == ('hello the shell', None)")
    environ = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-m", "pytest"], cwd=project.root, env=environ, check=True)


def test_a_virtual_environment_named_dotenv_is_passed_over(tmp_path):
    (tmp_path / ".env").mkdir()
    assert unset_variables(tmp_path) == {}
