"""How long each view takes to answer under a real `dev` that has run 10,000 jobs.

Of those, 100 have failed. Another 100 wait, and one has 990 children. An actor has 100 posts,
each with a follower's like and held reply. A visit always reads the site anew. Each figure is the
median of 5 visits, after a first one.
"""

import asyncio
import logging
import re
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.report import against, print_table
from fedify_netlify import load
from fedify_netlify.dashboard.views.fediverse import LISTS
from fedify_netlify.testing import LocalPlatform
from tests.support.dev import Dev

JOBS, CHILDREN, WAITING, POSTS, TARGET_SECONDS = 10_000, 1000, 100, 100, 0.3
VIEWS = [
    *("overview", "events", "events?state=due"),
    *("jobs", "jobs?task=square", "jobs?state=failed", "jobs?key=none", "jobs?parent=PARENT"),
    *("job?id=ID", "job?id=WAITING", "job?id=PARENT", "enqueue", "enqueue?queue=main&task=square"),
    *(
        "dead-letters",
        "dead-letters?job=ID",
        "ordering",
        "schedules",
        "stores",
        "plan?ticket=TICKET",
    ),
    *(f"fediverse?list={name}" for name in LISTS),
    "fediverse?post=POST",
]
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
    tasks:
      digest: {schedule: "0 9 1 1 *"}
actors:
  blog: {queue: main, reactions: approve}
""",
    "app.py": """\
from fedify_netlify import load

federation = load().federation("main")


@federation.task("square")
async def square(ctx, number: int) -> int:
    if number % 100 == 0:
        raise ValueError(f"{number} is round")
    return number**2


@federation.task("squares")
async def squares(ctx, last: int):
    await ctx.map("each", square, [number for number in range(last) if number % 100])


@federation.task("ask")
async def ask(ctx, number: int):
    await ctx.wait_for("answer", bool, timeout="30d")


@federation.task("digest")
async def digest(ctx, run):
    pass
""",
}


async def run_jobs(folder):
    site = load(folder)
    async with LocalPlatform(site, directory=folder / ".fedify-netlify") as platform:
        import app

        blog, remote = site.actors["blog"], platform.remote_server()
        for number in range(POSTS):
            post = await blog.publish({"content": f"<p>Post {number}</p>"})
            remote.account(f"reader{number}").like(post)
            remote.account(f"reader{number}").reply(post, "<p>Thank you</p>")
        for number in range(POSTS):
            remote.account(f"reader{number}").follow(blog)
        parent = await app.squares.enqueue(CHILDREN)
        await platform.drain()
        jobs = await app.square.enqueue_many(list(range(JOBS)))
        await platform.drain()
        waiting = await app.ask.enqueue_many(list(range(WAITING)))
        await platform.settle()
    return {"ID": jobs[0].id, "WAITING": waiting[0].id, "PARENT": parent.id, "POST": post["id"]}


def visit(client, view):
    start = time.perf_counter()
    assert "Reading the site" not in client.get(view).raise_for_status().text
    return time.perf_counter() - start


def main(folder):
    logging.disable()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    ids, rows = asyncio.run(run_jobs(folder)), []
    with (
        Dev(folder, {}) as dev,
        httpx.Client(base_url=dev.dashboard, timeout=60) as client,
    ):
        ids["TICKET"] = dev.ask("run", task="digest").url.params["ticket"]
        for view in VIEWS:
            address = re.sub("[A-Z]{2,}", lambda name: ids[name[0]], view)
            first = visit(client, address)
            seconds = statistics.median(visit(client, address) for _ in range(5))
            target = against(f"{TARGET_SECONDS} s", seconds < TARGET_SECONDS)
            rows.append([f"`{view}`", f"{first:.2f} s", f"{seconds:.2f} s", target])
    print_table("The dashboard, with 10,000 jobs", ["View", "First visit", "Time", "Target"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
