"""How long each view takes to answer under a real `dev` that has run 10,000 jobs.

A visit always reads the site anew. Each figure is the median of 5 visits, after a first one.
"""

import asyncio
import logging
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.report import against, print_table
from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform
from tests.support.dev import Dev

JOBS, TARGET_SECONDS = 10_000, 0.3
FILES = {
    "fedify-netlify.yaml": """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    batch_size: 100
    retries: {max: 0}
    jobs: {store: main}
    consumer: {type: python, handler: "app:federation"}
""",
    "app.py": """\
from fedify_netlify import load

federation = load().federation("main")


@federation.task("square")
async def square(ctx, number: int) -> int:
    if number % 100 == 0:
        raise ValueError(f"{number} is round")
    return number**2
""",
}


async def run_jobs(folder):
    site = load(folder)
    async with LocalPlatform(site, directory=folder / ".fedify-netlify") as platform:
        import app

        jobs = await app.square.enqueue_many(list(range(JOBS)))
        await platform.drain()
    return jobs[-1].id


def visit(client, view):
    start = time.perf_counter()
    assert "Reading the site" not in client.get(view).raise_for_status().text
    return time.perf_counter() - start


def main(folder):
    logging.disable()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    job, rows = asyncio.run(run_jobs(folder)), []
    with Dev(folder, {}) as dev, httpx.Client(base_url=dev.dashboard, timeout=60) as client:
        visit(client, "schedules")
        lists = ["jobs", "jobs?task=square", "jobs?state=failed", "jobs?key=none"]
        for view in ["overview", *lists, f"job?id={job}", "dead-letters", "ordering", "stores"]:
            first = visit(client, view)
            seconds = statistics.median(visit(client, view) for _ in range(5))
            target = against(f"{TARGET_SECONDS} s", seconds < TARGET_SECONDS)
            rows.append(
                [f"`{view.replace(job, 'ID')}`", f"{first:.2f} s", f"{seconds:.2f} s", target]
            )
    print_table("The dashboard, with 10,000 jobs", ["View", "First visit", "Time", "Target"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
