"""`build`: how long a first one takes beside that of 0.2.0, and the size of Django's functions.

A first build has an empty cache of its own, and conda's, pip's and uv's downloads at hand. The two
releases take turns, and each figure is the median of 3. It needs the repository's history.
"""

import io
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.bench_function import FILES
from benchmarks.report import against, print_table
from tests.projects.hosts import bundle_of
from tests.projects.test_django_project import new_project
from tests.support.function import netlify_build, prepare
from tests.support.node import CHECKOUT, node_environ

RELEASE = "7ebae97"
ROUNDS = 3
# As 0.2.0 can read it.
YAML = "version: 1\nqueues: {main: {consumer: {type: python, handler: 'app:federation'}}}\n"


def released_source(folder):
    parts = ("fedify_netlify", "generated", "schemas")
    archive = subprocess.check_output(["git", "archive", RELEASE, *parts], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def first_build(source, project):
    """Its elapsed and its CPU seconds."""
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    (project / "fedify-netlify.yaml").write_text(YAML)
    (project / "app.py").write_text(FILES["app.py"])
    environ = node_environ(PYTHONPATH=str(source), FEDIFY_NETLIFY_CACHE=str(project / ".cache"))
    command = [sys.executable, "-m", "fedify_netlify", "build"]
    start, cpu = time.perf_counter(), cpu_seconds()
    result = subprocess.run(command, cwd=project, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return time.perf_counter() - start, cpu_seconds() - cpu


def main(scratch):
    sources = (CHECKOUT, released_source(scratch / "release"))
    rounds = [
        [figure for source in sources for figure in first_build(source, scratch / "project")]
        for _ in range(ROUNDS + 1)
    ]
    # The first round has filled the download caches.
    now, cpu, before, cpu_before = map(statistics.median, zip(*rounds[1:], strict=True))
    django = new_project(scratch)
    netlify_build(prepare(django), environ={"NETLIFY_DB_URL": "postgres://localhost/unused"})
    (app, _), (queue, _) = bundle_of(django, "web"), bundle_of(django, "main")
    rows = [
        (
            "A first `build`, elapsed",
            f"{now / before:.2f} of 0.2.0's ({now:.1f} s against {before:.1f} s)",
            against("half", now <= before / 2),
        ),
        (
            "A first `build`, CPU",
            f"{cpu / cpu_before:.2f} of 0.2.0's ({cpu:.1f} s against {cpu_before:.1f} s)",
            against("half", cpu <= cpu_before / 2),
        ),
        ("Django's app, zipped", f"{app:.1f} MB", against("37 MB", app <= 37)),
        ("Its queue, whose task needs numpy", f"{queue:.1f} MB", ""),
    ]
    print_table("build", ("Measure", "Result", "Target"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-build-") as folder:
        main(Path(folder))
