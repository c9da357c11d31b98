"""A release's starter project, unedited. tests/function/ builds and deploys it too."""

import os
import shutil
import subprocess
import sys

from tests.product.starter import INBOXES, WELCOMES, story_in
from tests.support.netlify import NetlifyServers, link_node_modules
from tests.support.worker import WorkerProcess


def python(project, *arguments, **environ):
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=project,
        env={**os.environ, **environ},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_it_runs_and_passes_its_own_tests(release, tmp_path):
    project = shutil.copytree(release.folder / "starter-python", tmp_path / "site")
    output = python(project, "-m", "fedify_netlify", "dev", "--strict", "python", "producer.py")
    assert story_in(output) == [WELCOMES, INBOXES]
    assert "2 passed" in python(project, "-m", "pytest")


def test_the_functions_that_it_exported_work_against_this_worker(release, tmp_path):
    project = shutil.copytree(release.folder / "starter-remote", tmp_path / "site")
    link_node_modules(project)
    worker = WorkerProcess(project)
    functions = sorted(project.glob("netlify/functions/*.mts"))
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
    ):
        python(project, "producer.py", **servers.environ)
        servers.drain()
        assert servers.events("dead-lettered") == []
    assert story_in(worker.log()) == [WELCOMES, []]
