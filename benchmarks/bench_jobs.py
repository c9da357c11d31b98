"""What jobs and steps cost, beside Netlify's own steps and DBOS."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.report import against, print_table
from fedify_netlify import (
    AsyncWorkloadsClient,
    Federation,
    NetlifyMessageQueue,
    PostgresKvStore,
    create_netlify_queue_handler,
    load,
    operations,
)
from fedify_netlify.durable.cleaning import clean_for_queue
from fedify_netlify.durable.job_ids import new_job_ids
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.jobs.store import RECORD_PREFIX
from fedify_netlify.testing import LocalPlatform
from tests.jobs.deployment import deploy, requests_of
from tests.support.node import TOOLS
from tests.support.postgres import PostgresServer

DBOS_RELEASE = "dbos==3.9.0"
ROUNDS = 30
NETLIFYS_STEPS = """\
import { asyncWorkloadFn } from "@netlify/async-workloads";
export default asyncWorkloadFn(async ({ step }) => {
  for (let number = 0; number < 10; number++) await step.run(`step-${number}`, () => number);
});
export const asyncWorkloadConfig = { events: ["native"] };
"""


async def count_requests(folder):
    (folder / "native.mjs").write_text(NETLIFYS_STEPS)
    with deploy(folder, folder / "native.mjs") as (site, servers):
        async with site:
            plain, job, ten = [
                await requests_of(site, servers, *run)
                for run in (("plain", 0), ("jobs", 0), ("jobs", 10))
            ]
            await site.queues["plain"].client.send("native")
            ticks = sum(1 for _ in iter(servers.step, False))
            native = servers.take_counts()
    steps_met = ten["blobs"] - job["blobs"] <= 10 and ten["function"] == 1
    rows = [
        (
            "A task that is no job",
            plain,
            0,
            against("1 send, no store", plain["router"] == 1 > plain["blobs"]),
        ),
        ("A job", job, 0, against("6 store requests", job["blobs"] <= 6)),
        ("A job of ten steps", ten, 0, against("1 more a step, 1 invocation", steps_met)),
        ("Ten of Netlify's `step.run`", native, ticks, ""),
    ]
    print_table(
        "Requests of a job",
        ["Work", "Sends", "Store requests", "Invocations", "Scheduler ticks", "Target"],
        [[work, n["router"], n["blobs"], n["function"], *rest] for work, n, *rest in rows],
    )


def import_dbos():
    folder = TOOLS / f"{DBOS_RELEASE}-{sys.implementation.cache_tag}".replace("==", "-")
    if not (folder / "dbos").is_dir():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*install, DBOS_RELEASE], check=True)
    sys.path.append(str(folder))
    from dbos import DBOS

    return DBOS


async def compare_with_dbos(url):
    """DBOS starts its workflow directly, which is its quickest way: its queues are polled."""
    dbos = import_dbos()
    dbos(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    async def echo(number: int) -> int:
        return number

    their_step = dbos.step()(echo)

    @dbos.workflow()
    async def theirs() -> int:
        return sum([await their_step(number) for number in range(10)])

    async def run_theirs():
        return await (await dbos.start_workflow_async(theirs)).get_result()

    dbos.launch()
    async with LocalPlatform(real_time=True) as platform, PostgresKvStore(url) as kv:
        queue = NetlifyMessageQueue(AsyncWorkloadsClient())
        federation = Federation(queue, jobs_kv=kv)
        handler = create_netlify_queue_handler(queue=queue, federation=federation)
        platform.add_consumer(queue.event_name, handler)

        @federation.task("ours")
        async def ours(ctx) -> int:
            return sum([await ctx.step("echo", echo, number) for number in range(10)])

        async def run_ours():
            return await (await ours.enqueue()).result()

        times = {run_ours: [], run_theirs: []}
        for _ in range(3 + ROUNDS):
            for run, taken in times.items():
                start = time.perf_counter()
                assert await run() == 45
                taken.append(time.perf_counter() - start)
        await queue.aclose()
    own, other = (statistics.median(taken[3:]) * 1000 for taken in times.values())
    print_table(
        "Ten steps on one PostgreSQL server, from enqueue to result",
        ["A job", DBOS_RELEASE, "Target"],
        [
            [
                f"{own:.1f} ms",
                f"{other:.1f} ms",
                against(f"0.7 of it (is {own / other:.2f})", own <= 0.7 * other),
            ]
        ],
    )
    await asyncio.to_thread(dbos.destroy)


async def replay(folder):
    (folder / "fedify-netlify.yaml").write_text(
        "version: 1\nstores: {main: {type: netlify-blobs}}\nqueues: {main: {jobs: {store: main}}}\n"
    )
    site, rows = load(folder), []
    federation = site.federation("main")

    async def echo(number: int) -> int:
        return number

    @federation.task("in a loop")
    async def in_a_loop(ctx, steps: int):
        for number in range(steps - 1):
            await ctx.step("echo", echo, number)
        await ctx.wait_for("go")

    @federation.task("side by side")
    async def side_by_side(ctx, steps: int):
        await asyncio.gather(*(ctx.step("echo", echo, number) for number in range(steps - 1)))
        await ctx.wait_for("go")

    async with LocalPlatform(site, function_timeout="10m") as platform:
        handler = create_netlify_queue_handler(queue=federation.queue, federation=federation)
        platform.add_consumer(federation.queue.event_name, handler)
        for steps in (100, 1000, 10_000):
            rows.append([f"{steps:,}"])
            for task in (in_a_loop, side_by_side):
                job = await task.enqueue(steps)
                await platform.settle()
                start = time.perf_counter()
                await job.send("go")
                await job.result()
                rows[-1].append(f"{(time.perf_counter() - start) * 1000:,.0f} ms")
    columns = ["Steps", "In a loop", "Side by side"]
    print_table("A replay on the local platform, from `send` to the result", columns, rows)


async def page_through(folder):
    (folder / "fedify-netlify.yaml").write_text(
        "version: 1\nstores: {main: {type: netlify-blobs}}\n"
        "queues: {main: {batch_size: 500, jobs: {store: main}}}\n"
    )
    site, rows = load(folder), []
    async with LocalPlatform(site):
        await site.federation("main").enqueue_task_many("idle", range(10_000))
        cursor = None
        for work, conditions in (
            ("The first page", {}),
            ("The next", {}),
            ("No match", {"key": "x"}),
        ):
            start = time.perf_counter()
            cursor = (await operations.list_jobs(site, cursor=cursor, **conditions)).cursor
            rows.append([work, f"{(time.perf_counter() - start) * 1000:.0f} ms"])
    print_table("Listing 10,000 jobs on the local platform", ["Page", "Time"], rows)


async def list_among_expired(folder):
    (folder / "fedify-netlify.yaml").write_text(
        "version: 1\nstores: {main: {type: netlify-blobs}}\nqueues: {main: {store: main}}\n"
    )
    site, rows, requests = load(folder), [], []
    answer = PlatformService.answer

    def counting(service, request):
        requests.append(request.path)
        return answer(service, request)

    async def count(when):
        requests.clear()
        with patch.object(PlatformService, "answer", counting):
            assert len((await operations.list_jobs(site)).jobs) == 50
        rows.append([when, len(requests), against("110", len(requests) <= 110)])

    async with LocalPlatform(site) as platform:
        federation, store = site.federation("main"), site.stores["main"]
        for job_id in new_job_ids(site.runtime.now_ms(), 100_000):
            await store.set((*RECORD_PREFIX, "fedify:queue", job_id), {}, ttl="7d")
        platform.clock.advance("8d")
        for _ in range(50):
            await federation.enqueue_task("idle", delay="1d")
        await count("Before the day's sweep")
        await clean_for_queue(site, "main")
        await count("After it")
    print_table(
        "`jobs list`, with 100,000 expired and 50 live", ["When", "Requests", "Target"], rows
    )


if __name__ == "__main__":
    for measure in (count_requests, replay, page_through, list_among_expired):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(Path(folder)))
    with PostgresServer() as server:
        asyncio.run(compare_with_dbos(server.url))
