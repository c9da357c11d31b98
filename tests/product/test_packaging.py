"""The package as users get it: installed outside the checkout, with only what it declares."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.support.docs import CHECKOUT

pytestmark = pytest.mark.timeout(600)

JOIN = ("dev", "--", "python", "-c", "from app import welcome; welcome.blocking.enqueue('Ada')")
MAILED = "A mail to 'Ada' would go out here.\n"


def run(*command, cwd, environ=None):
    result = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr}"
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if name and os.path.lexists(CHECKOUT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    # A hook's GIT_DIR would lead these commands to the real repository.
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = "-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false"
    for command in ("init", "add .", f"{settings} commit --no-verify -m Copy"):
        run("git", *command.split(), cwd=copy, environ=environ)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    """Built from the sdist, as for a release."""
    run(sys.executable, "-m", "build", cwd=repository)
    [wheel] = (repository / "dist").glob("*.whl")
    return wheel


class Installation:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        self.environ = {**os.environ, "PATH": str(self.bin)}
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            self.environ.pop(name, None)

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments, cwd=self.bin)

    def install(self, requirement):
        if (self.bin / "fedify-netlify").exists():
            self.pip("uninstall", "--yes", "fedify-netlify", "cryptography")
        self.pip("install", "--no-compile", requirement)

    def run(self, *arguments, cwd):
        return run(self.bin / "fedify-netlify", *arguments, cwd=cwd, environ=self.environ)

    def run_starter(self, folder):
        self.run("init", "x", cwd=folder)
        return self.run(*JOIN, cwd=folder / "x")


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """Shared, as the required dependencies take long to install."""
    return Installation(tmp_path_factory.mktemp("venv"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(repository, wheel):
    tracked = run("git", "ls-files", "fedify_netlify", "generated", "schemas", cwd=repository)
    wanted = {
        "fedify_netlify/" + name.removeprefix("fedify_netlify/")
        for name in tracked.splitlines()
        if not (repository / name).is_dir()
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert "fedify_netlify/py.typed" in wanted
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_wheel_without_extras_runs_the_tasks_and_names_the_extra(installation, wheel, tmp_path):
    installation.install(wheel)
    output = installation.run_starter(tmp_path)
    assert output == MAILED
    advice = installation.run("init", "blog", "--template", "blog", cwd=tmp_path)
    assert "pip install -r requirements.txt" in advice
    assert "[delivery]" in (tmp_path / "blog/requirements.txt").read_text()
    assert installation.run("check", cwd=tmp_path / "x").endswith("ok\n")


def test_a_git_url_runs_the_whole_starter(installation, repository, tmp_path):
    url = f"git+file://localhost{repository}"
    installation.install(f"fedify-netlify[delivery] @ {url}")
    assert installation.run_starter(tmp_path) == MAILED


@pytest.mark.fault("D3")
def test_a_project_made_from_a_clone_installs_this_package(installation, repository, tmp_path):
    installation.install(f"{repository}[delivery]")
    installation.run("init", "site", cwd=tmp_path)
    installation.pip("uninstall", "--yes", "fedify-netlify")
    pip = [sys.executable, "-m", "pip", "--python", installation.bin / "python"]
    run(*pip, "install", "--no-index", "-r", "requirements.txt", cwd=tmp_path / "site")
    installation.run("export", cwd=tmp_path / "site")
    output = installation.run(*JOIN, cwd=tmp_path / "site")
    assert output == MAILED
