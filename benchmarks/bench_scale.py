"""Listing and enqueueing up to 100,000 items on the local platform, with no added latency.

Each client is a new process, and its memory is that process's peak resident size.
"""

import asyncio
import multiprocessing
import resource
import sys
import time

from benchmarks.report import against, print_table
from fedify_netlify import AsyncWorkloadsClient, NetlifyBlobsKvStore, NetlifyMessageQueue, get_store
from tests.support.messages import task_message

SMALL, LARGE = 10_000, 100_000


async def fill(count):
    async def write(first):
        for number in range(first, count, 32):
            await kv.set((str(count), str(number)), {"inbox": f"https://a.example/{number}"})

    async with NetlifyBlobsKvStore(get_store("scale")) as kv:
        await asyncio.gather(*map(write, range(32)))


async def list_entries(count):
    async with NetlifyBlobsKvStore(get_store("scale")) as kv:
        seen = 0
        async for _ in kv.list((str(count),)):
            seen += 1
    assert seen == count


async def enqueue(count, **options):
    async with NetlifyMessageQueue(AsyncWorkloadsClient(), **options) as queue:
        await queue.enqueue_many(task_message() for _ in range(count))


def measure(work, count, options):
    started = time.perf_counter()
    asyncio.run(work(count, **options))
    return time.perf_counter() - started, peak_megabytes()


def peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, ru_maxrss starts from the parent's.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e3


def in_a_new_process(work, count, **options):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (work, count, options))


def row(name, work, **options):
    (small, _), (large, memory) = (in_a_new_process(work, n, **options) for n in (SMALL, LARGE))
    linear = against("at most 12", large / small <= 12)
    times = (f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f} ({linear})")
    return [name, *times, f"{memory:.0f} MB ({against('under 150', memory < 150)})"]


def main():
    from fedify_netlify.testing import LocalPlatform

    with LocalPlatform() as platform:
        for count in (SMALL, LARGE):
            # Not timed, so it skips the socket.
            asyncio.run(fill(count))
        rows = [
            row("`list`", list_entries),
            row("`enqueue_many` from an iterator", enqueue),
            row("The same, `batch_size: 100`", enqueue, batch_size=100),
        ]
        assert sum(platform.counts().values()) == 2 * (SMALL + LARGE)
    columns = ["Work", f"{SMALL:,}", f"{LARGE:,}", "Ratio", "Client's peak memory"]
    print_table("Scale", columns, rows)


if __name__ == "__main__":
    main()
