"""Which files `export` writes, keeps and removes."""

import os
import subprocess
import sys

import pytest

MAIN = "netlify/functions/main.mts"
SHARED = "netlify/functions/_fedify-netlify/consumer.mts"
REMOTE = {"type": "remote", "handler": "app:federation"}
BLOBS = {"main": {"type": "netlify-blobs"}}


def configure(project, name="main", stores=BLOBS, **queue):
    project.configure(stores=stores, queues={name: {"consumer": REMOTE, **queue}})


def test_a_second_export_changes_nothing(project):
    configure(project)
    wrote = project.run("export").lines
    assert {f"wrote {SHARED}", f"wrote {MAIN}"} <= set(wrote)
    written = (project.root / MAIN).stat()
    assert project.run("export").lines == [line.replace("wrote", "current") for line in wrote]
    assert (project.root / MAIN).stat().st_ino == written.st_ino
    assert project.run("export", "--check").status == 0


def test_output_depends_on_neither_the_folder_nor_the_environment(project):
    stores = {"a": {"type": "postgres", "url": "${DB}"}, "b": {"type": "netlify-blobs"}}
    queues = {
        "main": {"consumer": REMOTE, "tasks": {"t": {"schema": "t.json"}}},
        "js": {"event": "js", "ordering": {"store": "a"}, "consumer": {"type": "fedify"}},
    }
    queues["js"]["consumer"]["store"] = "b"
    config = project.configure(stores=stores, queues=queues).read_bytes()
    for seed in "12":
        project.write(f"{seed}/fedify-netlify.yaml", config)
        project.write(f"{seed}/t.json", {"properties": {"x": {"enum": list("abcdef")}}})
        project.write(f"{seed}/pyproject.toml", f"[tool.ruff]\nline-length = {int(seed) ** 3 * 20}")
        environ = dict.fromkeys(("PYTHONHASHSEED", "DB", "WORKER_URL"), seed)
        call = [sys.executable, "-m", "fedify_netlify", "export"]
        subprocess.run(call, cwd=project.root / seed, env=os.environ | environ, check=True)
        (project.root / seed / "pyproject.toml").unlink()
    first, second = (
        {name[2:]: data for name, data in project.files().items() if name[0] == seed}
        for seed in "12"
    )
    assert (len(first), first) == (18, second)


def test_check_prints_a_diff_and_writes_nothing(project):
    configure(project)
    assert f"+++ b/{MAIN}" in project.run("export", "--check").lines
    project.run("export")
    configure(project, retries={"max": 5})
    before = project.files()
    outcome = project.run("export", "--check")
    assert (outcome.status, project.files()) == (1, before)
    assert {"-  maxRetries: 4,", "+  maxRetries: 5,"} <= set(outcome.lines)
    assert project.run("export", "--check", "--json").json()["changed"] == [MAIN]


def test_a_checkout_on_windows_is_no_difference(project):
    configure(project)
    project.run("export")
    project.write(MAIN, project.read(MAIN).replace("\n", "\r\n").encode("utf-8-sig"))
    assert project.run("export", "--check").status == 0


@pytest.mark.parametrize(
    "theirs",
    [
        MAIN,
        "netlify/functions/main.ts",
        "netlify/functions/main/index.js",
        "netlify/fedify-netlify.mts",
        "task_models/__init__.py",
        "task_models.py",
        "task_models",
    ],
)
def test_it_overwrites_and_shadows_nothing_of_the_users(project, theirs):
    project.write("t.json", {})
    configure(project, consumer={"type": "fedify"}, tasks={"t": {"schema": "t.json"}})
    project.write(theirs, "// mine")
    before = project.files()
    outcome = project.run("export", "--remove-stale")
    assert (outcome.status, project.files()) == (1, before)
    assert "Nothing was written" in outcome.err


@pytest.mark.parametrize(
    ("change", "new"), [({"name": "jobs"}, "jobs"), ({"background": True}, "main-background")]
)
def test_a_stale_function_goes_only_with_the_flag(project, change, new):
    configure(project)
    project.run("export")
    project.write("netlify/functions/mine.mts", "// mine")
    configure(project, **change)

    def functions():
        return {path.stem for path in (project.root / "netlify/functions").glob("*.mts")}

    outcome = project.run("export")
    assert (outcome.status, functions()) == (1, {"main", "mine", "queue-sweep", new})
    assert "--remove-stale" in outcome.err
    assert project.run("export", "--check").status == 1
    assert project.run("export", "--check", "--remove-stale").status == 2
    outcome = project.run("export", "--remove-stale")
    assert (outcome.status, functions()) == (0, {"mine", "queue-sweep", new})
    assert f"removed {MAIN}" in outcome.lines


def test_paths_start_at_the_project_root(project):
    project.write(
        "site/config/fedify-netlify.yaml",
        "version: 1\nstores: {s: {type: memory}}\nqueues: {main: {consumer: {type: fedify}}}",
    )
    project.run("export", "--config", "site/config/fedify-netlify.yaml", "--out", "site/fn")
    function = project.read("site/fn/main.mts")
    assert 'from "../src/federation.ts"' in function
    assert 'from "../netlify/fedify-netlify.mts"' in function


@pytest.mark.parametrize(
    ("stores", "consumer", "cause"),
    [
        (BLOBS, {**REMOTE, "url": "https://me:hunter2@w.example"}, "holds a password"),
        ({"s": {"type": "postgres", "url": "postgres://me:hunter2@db/x"}}, None, "a password"),
        ({"s": {"type": "cloudflare-d1", "database_id": "x"}}, None, "cannot reach"),
        ({}, None, "Fedify needs a store"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(project, stores, consumer, cause):
    configure(project, stores=stores, consumer=consumer or {"type": "fedify"})
    outcome = project.run("export")
    assert (outcome.status, list(project.files())) == (1, ["fedify-netlify.yaml"])
    assert cause in outcome.err
    assert "hunter2" not in outcome.err


def test_a_queue_without_a_consumer_has_no_function(project):
    project.configure("queues: {main: }")
    assert project.run("export").lines == ["nothing to export: no queue has a consumer"]


def test_a_second_name_of_a_wanted_file_is_not_stale(project):
    """The link stands in for a file system on which Main.mts is main.mts."""
    configure(project, name="old")
    project.run("export")
    (project.root / MAIN).symlink_to("old.mts")
    configure(project)
    lines = project.run("export", "--remove-stale").lines
    assert f"current {MAIN}" in lines
    assert not [line for line in lines if line.startswith("removed")]
    assert "asyncWorkloadConfig" in project.read(MAIN)


def test_out_overrides_the_folder_of_netlify_toml(project):
    project.write("netlify.toml", '[functions]\ndirectory = "fns"')
    configure(project)
    assert "wrote other/main.mts" in project.run("export", "--out", "other").lines


def test_what_a_model_leaves_out_is_a_plain_warning(project):
    project.write("t.json", {"properties": {"a": {"type": "string", "pattern": r"^(?!x)\p{L}$"}}})
    configure(project, tasks={"t": {"schema": "t.json"}})
    outcome = project.run("export")
    assert (outcome.status, outcome.err[:20]) == (0, "warning: The pattern")
