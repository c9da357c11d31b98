import json
import os
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest
import yaml

from fedify_netlify import load
from fedify_netlify.cli import main
from fedify_netlify.operations.starter import installing
from tests.product.starter import INBOXES, WELCOMES, story_in
from tests.support.netlify import NetlifyServers, link_node_modules
from tests.support.node import PEERS
from tests.support.worker import WorkerProcess


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def test_a_new_project_passes_its_own_workflow_and_tells_the_story(tmp_path, capsys):
    project = tmp_path / "한 site"
    assert main(["init", project.name]) == 0
    assert capsys.readouterr().out.endswith(
        "    cd '한 site'\n    fedify-netlify dev -- python producer.py\n"
    )
    workflow = yaml.safe_load((project / ".github/workflows/queues.yml").read_text())
    steps = [step["run"] for step in workflow["jobs"]["check"]["steps"] if "run" in step]
    offline = [step for step in steps if not step.endswith("build") and "install" not in step]
    assert len(offline) == 4
    for step in ["ruff check --select E,F,B --line-length 100", *offline]:
        result = run(step, project)
        assert result.returncode == 0, result.stdout + result.stderr
    assert story_in(result.stdout) == [WELCOMES, INBOXES]
    assert "Traceback" not in result.stderr


def test_it_is_ready_to_deploy_and_a_deploy_keeps_the_address_guard(tmp_path):
    assert main(["init"]) == 0
    queues = load(tmp_path).queue_configs
    assert {queue.consumer.type for queue in queues.values()} == {"python"}
    delivery = queues["main"].delivery
    assert delivery.allow_private_address is False
    assert queues["sandbox"].contexts == ["dev"]
    published = tomllib.loads((tmp_path / "netlify.toml").read_text())["build"]["publish"]
    assert os.listdir(published) == ["index.html"]
    tested = json.loads((PEERS / "function/package.json").read_text())["dependencies"]
    wanted = json.loads((tmp_path / "package.json").read_text())["dependencies"]
    assert wanted == {"@netlify/async-workloads": tested["@netlify/async-workloads"]}


def test_a_remote_project_runs_on_netlifys_router(tmp_path):
    assert main(["init", "--consumer", "remote"]) == 0
    link_node_modules(tmp_path)
    worker = WorkerProcess(tmp_path)
    functions = [tmp_path / "netlify/functions/main.mts"]
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
    ):
        result = run("python producer.py", tmp_path, **servers.environ)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        servers.drain()
    assert story_in(worker.log()) == [WELCOMES, []]


def test_the_producer_alone_says_what_it_needs(tmp_path):
    assert main(["init"]) == 0
    result = run("python producer.py", tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("error: Set URL")
    assert "fedify-netlify dev --" in result.stderr


def test_an_existing_sites_files_are_kept_and_what_they_lack_is_shown(tmp_path, capsys):
    for name in ("netlify.toml", "package.json", "README.md", ".gitignore"):
        (tmp_path / name).write_text("# mine\n")
    before = snapshot(tmp_path)
    assert main(["init"]) == 0
    assert before.items() <= snapshot(tmp_path).items()
    assert not (tmp_path / "public").exists()
    out = capsys.readouterr().out
    assert all(text in out for text in ("kept netlify.toml", "[functions]", '"overrides"'))
    assert "cd " not in out


@pytest.mark.parametrize(
    ("existing", "folder", "cause"),
    [
        ("app.py", ".", "already has app.py"),
        ("fedify-netlify.yaml", ".", "a project already"),
        ("config/fedify-netlify.yaml", ".", "a project already"),
        ("netlify/functions/main.ts", ".", "already has the function name 'main'"),
        ("public", ".", "File exists"),
        ("x", "x", "is not a folder"),
        ("x", "x/y", "File exists"),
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
    assert Path("requirements.txt").read_text() == f"{pin}\n"
    assert Path(pin.removesuffix("[delivery]")).is_file() == (pin == WHEEL)
