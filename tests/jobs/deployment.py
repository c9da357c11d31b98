"""Jobs behind an exported function on Netlify's own servers, with a worker process."""

import asyncio
from contextlib import contextmanager

from fedify_netlify import load
from tests.support.netlify import NetlifyServers, link_node_modules
from tests.support.worker import WorkerProcess, export_remote_functions

_CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  plain:
    event: plain
    jobs: false
    consumer: {type: remote, handler: "app:plain", url: "${WORKER_URL}/plain"}
  jobs:
    ordering: {store: main}
    jobs: {store: main}
    tasks: {index: {debounce: {period: 3s}}}
    consumer: {type: remote, handler: "app:jobs", url: "${WORKER_URL}/jobs"}
"""
_APP = """\
from fedify_netlify import load

site = load()
plain, jobs = site.federation("plain"), site.federation("jobs")


async def echo(number: int) -> int:
    return number


@plain.task("steps")
@jobs.task("steps")
async def steps(ctx, count: int) -> int:
    return sum([await ctx.step("echo", echo, number) for number in range(count)])


@jobs.task("wait")
async def wait(ctx):
    return await ctx.wait_for("go", timeout="3d")


@jobs.task("row")
async def row(ctx, number: int) -> int:
    return number


@jobs.task("rows")
async def rows(ctx, count: int) -> int:
    return sum(await ctx.map("rows", row, range(count)))


@jobs.task("index")
async def index(ctx, edit: int) -> int:
    return edit
"""


@contextmanager
def deploy(folder, *more_functions):
    (folder / "fedify-netlify.yaml").write_text(_CONFIG)
    (folder / "app.py").write_text(_APP)
    link_node_modules(folder)
    worker = WorkerProcess(folder)
    functions = [*export_remote_functions(folder), *more_functions]
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
    ):
        yield load(folder, runtime=servers.runtime), servers


async def requests_of(site, servers, queue, steps):
    """The least of three runs: one that is slow to end also looks whether it is cancelled."""
    counts = []
    for _ in range(3):
        servers.take_requests()
        await site.federation(queue).enqueue_task("steps", steps)
        servers.settle()
        counts.append(servers.take_counts())
    return min(counts, key=lambda count: count["blobs"])


async def cost_of_children(site, servers):
    """With no run of the scheduler."""
    servers.take_requests()
    job = await site.federation("jobs").enqueue_task("rows", 300)
    servers.settle()
    counts = servers.take_counts()
    assert await job.result("0s") == sum(range(300))
    return counts


async def cost_of_edits(site, servers):
    servers.take_requests()
    for edit in range(20):
        job = await site.federation("jobs").enqueue_task("index", edit)
    await asyncio.sleep(3)
    while servers.step():
        pass
    counts = servers.take_counts()
    assert await job.result("0s") == 19
    return counts
