"""What children and debounce cost, on Netlify's own router and beside a DBOS queue."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.bench_jobs import DBOS_RELEASE, import_dbos
from benchmarks.report import against, print_table
from fedify_netlify import (
    AsyncWorkloadsClient,
    Federation,
    NetlifyMessageQueue,
    PostgresKvStore,
    create_netlify_queue_handler,
    load,
)
from fedify_netlify.testing import LocalPlatform
from tests.jobs.deployment import cost_of_children, cost_of_edits, deploy
from tests.support.postgres import PostgresServer

CHILDREN = 1000


async def count_requests(folder):
    with deploy(folder) as (site, servers):
        async with site:
            costs = [await cost(site, servers) for cost in (cost_of_children, cost_of_edits)]
    targets = (("300 quick children and a summary", 30, 600), ("20 edits, debounced", 3, 50))
    print_table(
        "Children and debounce",
        ["Work", "Invocations", "Store requests", "Target"],
        [
            [
                work,
                cost["function"],
                cost["blobs"],
                against(f"{runs} and {most}", cost["function"] <= runs and cost["blobs"] <= most),
            ]
            for (work, runs, most), cost in zip(targets, costs, strict=True)
        ],
    )


def with_a_map(platform, federation):
    """Gives a call that runs a map of that many empty children, and returns its seconds."""
    handler = create_netlify_queue_handler(queue=federation.queue, federation=federation)
    platform.add_consumer(federation.queue.event_name, handler)

    @federation.task("child")
    async def child(ctx, number: int) -> int:
        return number

    @federation.task("parent")
    async def parent(ctx, count: int) -> int:
        return sum(await ctx.map("all", child, range(count)))

    async def run(count):
        start = time.perf_counter()
        assert await (await parent.enqueue(count)).result() == sum(range(count))
        return time.perf_counter() - start

    return run


async def compare_with_dbos(url):
    dbos = import_dbos()
    dbos(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @dbos.workflow()
    async def their_child(number: int) -> int:
        return number

    @dbos.workflow()
    async def their_parent(count: int) -> int:
        handles = [await their_queue.enqueue_async(their_child, n) for n in range(count)]
        return sum([await handle.get_result() for handle in handles])

    async def run_theirs(count):
        start = time.perf_counter()
        handle = await dbos.start_workflow_async(their_parent, count)
        assert await handle.get_result() == sum(range(count))
        return time.perf_counter() - start

    dbos.launch()
    their_queue = await dbos.register_queue_async("children", polling_interval_sec=0.1)
    async with LocalPlatform(real_time=True) as platform, PostgresKvStore(url) as kv:
        queue = NetlifyMessageQueue(AsyncWorkloadsClient())
        run_ours = with_a_map(platform, Federation(queue, jobs_kv=kv))
        rounds = [[await run(CHILDREN) for run in (run_ours, run_theirs)] for _ in range(3)]
        await queue.aclose()
    own, other = map(statistics.median, zip(*rounds, strict=True))
    target = against(f"half of it (is {own / other:.2f})", own <= other / 2)
    print_table(
        f"{CHILDREN:,} empty children on one PostgreSQL server",
        ["ctx.map", f"A queue of {DBOS_RELEASE}", "Target"],
        [[f"{own:.1f} s", f"{other:.1f} s", target]],
    )
    await asyncio.to_thread(dbos.destroy)


async def scale(folder):
    (folder / "fedify-netlify.yaml").write_text(
        "version: 1\nstores: {main: {type: netlify-blobs}}\nqueues: {main: {store: main}}\n"
    )
    site, rows, before = load(folder), [], None
    async with LocalPlatform(site, real_time=True) as platform:
        run = with_a_map(platform, site.federation("main"))
        for count in (1000, 10_000, 100_000):
            seconds = await run(count)
            ratio = before and seconds / before
            target = against(f"12 times (is {ratio:.1f})", ratio <= 12) if ratio else ""
            rows.append([f"{count:,}", f"{seconds:.1f} s", target])
            before = seconds
    print_table("Empty children on the local platform", ["Children", "Time", "Target"], rows)


if __name__ == "__main__":
    for measure in (count_requests, scale):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(Path(folder)))
    with PostgresServer() as server:
        asyncio.run(compare_with_dbos(server.url))
