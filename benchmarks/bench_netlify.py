"""The Blobs store and the producer, on Netlify's own servers with 20 ms added to each request.

Single calls are medians of 100, beside Netlify's JavaScript clients in the same run. Bulk calls
are medians of 5 on open connections, beside those clients at the same concurrency.
 The router acknowledges each event and runs nothing.
The original's figures are as stated for @fedify/netlify on the same servers: it is not run here.
"""

import asyncio
import json
import multiprocessing
import statistics
import time
import uuid

from benchmarks.report import against, print_table
from fedify_netlify import (
    AsyncWorkloadsClient,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    Runtime,
    get_store,
)
from fedify_netlify.backends.netlify.kv import _READS_AHEAD
from fedify_netlify.http.client import MAX_CONNECTIONS
from tests.support.messages import task_message
from tests.support.netlify import NetlifyServers
from tests.support.node import IDLE_WORKLOAD, run_node

CALLS = 100
JAVASCRIPT = """
    import { AsyncWorkloadsClient } from "@netlify/async-workloads";
    import { getStore } from "@netlify/blobs";
    globalThis.Netlify = { env: { get: (name) => process.env[name] } };
    const message = JSON.parse(process.env.MESSAGE), store = getStore("bench-js");
    const client = new AsyncWorkloadsClient({ baseUrl: process.env.URL });
    const calls = {
      set: () => store.setJSON("k", message, { metadata: { expireIn: null } }),
      get: () => store.getWithMetadata("k", { type: "json" }),
      enqueue: () => client.send("fedify:queue", { data: { message } }),
    };
    const times = {};
    for (const [name, call] of Object.entries(calls)) {
      times[name] = [];
      for (let i = 0; i < process.env.CALLS; i++) {
        const start = performance.now();
        await call();
        times[name].push((performance.now() - start) / 1000);
      }
    }
    console.log(JSON.stringify(times));
"""
JAVASCRIPT_BULK = """
    import { AsyncWorkloadsClient } from "@netlify/async-workloads";
    import { getStore } from "@netlify/blobs";
    globalThis.Netlify = { env: { get: (name) => process.env[name] } };
    const { work, width, message } = JSON.parse(process.env.WORK);
    const store = getStore("bench-list");
    const client = new AsyncWorkloadsClient({ baseUrl: process.env.URL });
    const each = (items, call) => {
      const rest = items.values();
      const lane = async () => { for (const item of rest) await call(item); };
      return Promise.all(Array.from({ length: width }, lane));
    };
    const run = {
      enqueue: () => each(Array(200), () => client.send("fedify:queue", { data: { message } })),
      list: async () =>
        each((await store.list()).blobs, ({ key }) => store.getWithMetadata(key, { type: "json" })),
    }[work];
    await run();
    const times = [];
    for (let i = 0; i < 5; i++) {
      const start = performance.now();
      await run();
      times.push((performance.now() - start) / 1000);
    }
    console.log(JSON.stringify(times));
"""


def beside_javascript(netlify, seconds, work, width):
    """The time and target cells of bulk work that Netlify's client does at the same width."""
    order = json.dumps({"work": work, "width": width, "message": task_message()})
    times = run_node("netlify", JAVASCRIPT_BULK, environ={**netlify.environ, "WORK": order})
    theirs = statistics.median(json.loads(times))
    took = f"{seconds:.2f} s ({seconds / theirs:.2f} x JavaScript's {theirs:.2f})"
    return [took, against("1.3 x", seconds <= 1.3 * theirs)]


def open_queue(environ, **options):
    runtime = Runtime(environ=environ)
    kv = NetlifyBlobsKvStore(get_store("bench", runtime=runtime))
    return NetlifyMessageQueue(AsyncWorkloadsClient(runtime=runtime), ordering_kv=kv, **options)


async def measure(netlify, work, repeats):
    """The median time, and the requests of the last run."""
    await work()
    times = []
    for _ in range(repeats):
        netlify.take_requests()
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), netlify.take_counts()


def requests(counts):
    return " + ".join(f"{counts[kind]} {kind}" for kind in ("blobs", "router") if counts[kind])


def fresh_key():
    return uuid.uuid4().hex


async def single_calls(netlify):
    queue, message = open_queue(netlify.environ), task_message()
    kv = queue.ordering_kv
    environ = {**netlify.environ, "MESSAGE": json.dumps(message), "CALLS": str(CALLS)}
    javascript = json.loads(run_node("netlify", JAVASCRIPT, environ=environ))
    rows = []
    for name, original, work in (
        ("set", "1 request, 27 ms", lambda: kv.set(["k"], message)),
        ("get", "1 request, 25 ms", lambda: kv.get(["k"])),
        ("enqueue", "1 request, 24 ms", lambda: queue.enqueue(message)),
    ):
        seconds, counts = await measure(netlify, work, CALLS)
        theirs = statistics.median(javascript[name])
        took = (
            f"{seconds * 1000:.1f} ms ({seconds / theirs:.2f} x JavaScript's {theirs * 1000:.1f})"
        )
        met = counts.total() == 1 and seconds <= 1.15 * theirs
        rows.append([name, original, requests(counts), took, against("1 request, 1.15 x", met)])
    for name, key, most in (
        ("ordered enqueue", fresh_key, 3),
        ("ordered enqueue, this process wrote last", lambda: "same", 2),
    ):
        seconds, counts = await measure(
            netlify, lambda key=key: queue.enqueue(message, ordering_key=key()), 20
        )
        target = against(f"{most} requests", counts.total() <= most)
        rows.append(
            [name, "4 requests, 94 ms", requests(counts), f"{seconds * 1000:.0f} ms", target]
        )
    return rows


async def batches(netlify):
    messages, rows = [task_message() for _ in range(200)], []
    # The first is judged beside JavaScript, and the others as a share of the first.
    for ordered, batch_size, share in ((0, 1, None), (0, 100, 0.5), (1, 1, 1.8), (1, 100, 1)):
        queue = open_queue(netlify.environ, batch_size=batch_size)

        def work(queue=queue, ordered=ordered):
            return queue.enqueue_many(messages, ordering_key=fresh_key() if ordered else None)

        seconds, counts = await measure(netlify, work, 5)
        if share is None:
            plain, cells = seconds, beside_javascript(netlify, seconds, "enqueue", MAX_CONNECTIONS)
        else:
            met = seconds <= share * plain and counts["blobs"] <= 2
            cells = [f"{seconds:.2f} s", against(f"{share} x unordered", met)]
        name = f"`enqueue_many` of 200, {'one key' if ordered else 'unordered'}"
        name += f", `batch_size: {batch_size}`" if batch_size > 1 else ""
        rows.append([name, "600 blobs, 18.8 s" if ordered else "0.2 s", requests(counts), *cells])
    return rows


async def enqueue_at_once(queue, key, count):
    await asyncio.gather(*(queue.enqueue(task_message(), ordering_key=key) for _ in range(count)))


def racing_process(environ, count, barrier):
    async def race():
        queue = open_queue(environ)
        await enqueue_at_once(queue, fresh_key(), count)
        barrier.wait()
        barrier.wait()
        await enqueue_at_once(queue, f"race-{count}", count)
        barrier.wait()

    asyncio.run(race())


def contention(netlify):
    context, rows = multiprocessing.get_context("spawn"), []
    for count, most in ((1, 8), (8, 200)):
        barrier = context.Barrier(count + 1, timeout=120)
        arguments = (netlify.environ, 32 // count, barrier)
        processes = [context.Process(target=racing_process, args=arguments) for _ in range(count)]
        for process in processes:
            process.start()
        barrier.wait()
        netlify.take_requests()
        start = time.perf_counter()
        barrier.wait()
        barrier.wait()
        seconds, counts = time.perf_counter() - start, netlify.take_counts()
        for process in processes:
            process.join()
        name = f"32 concurrent enqueues on one key, {count} process{'es' * (count > 1)}"
        target = against(f"{most} blobs", counts["blobs"] <= most and counts["router"] == 32)
        rows.append([name, "2,080 blobs, 3.3 s", requests(counts), f"{seconds:.2f} s", target])
    return rows


async def listing(netlify):
    kv = NetlifyBlobsKvStore(get_store("bench-list", runtime=netlify.runtime))
    await asyncio.gather(*(kv.set(["entry", str(n)], {"n": n}) for n in range(500)))

    async def work():
        assert sum([1 async for _ in kv.list(["entry"])]) == 500

    seconds, counts = await measure(netlify, work, 5)
    cells = [requests(counts), *beside_javascript(netlify, seconds, "list", _READS_AHEAD)]
    return [["list of 500 entries", "501 blobs, 11.7 s", *cells]]


async def main():
    with NetlifyServers([IDLE_WORKLOAD], latency_ms=20) as netlify:
        rows = await single_calls(netlify) + await batches(netlify)
        rows += contention(netlify) + await listing(netlify)
    print_table("Store and producer", ["Work", "Original", "Requests", "Time", "Target"], rows)


if __name__ == "__main__":
    asyncio.run(main())
