"""The Cloudflare back ends on workerd, through the exported proxy Worker, with 20 ms added to
each request.

Single calls are medians of 50, and bulk calls of 5. Pulling has no local server, so its row
counts the calls made to a mock, and gives no time.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.report import against, print_table
from fedify_netlify import Runtime, load
from fedify_netlify.backends.cloudflare.pull_consumer import PullConsumer
from tests.support.cloudflare import Counting, PullApi, Workerd
from tests.support.messages import task_message

LATENCY_SECONDS = 0.02
PULLED = 1000
PULL_CONFIG = """\
version: 1
queues:
  jobs:
    type: cloudflare
    queue_id: queue
    account_id: account
    rate_limit: 0
    consumer: {handler: "benchmarks.bench_cloudflare:Consumer", concurrency: %d}
"""


class Distant(Counting):
    async def handle_async_request(self, request):
        await asyncio.sleep(LATENCY_SECONDS)
        return await super().handle_async_request(request)


class Consumer:
    def __init__(self, event):
        self._seconds = int(event.event_id[1:]) % 10 / 1000

    async def process_queued_task(self, context_data, message):
        """Takes 0 to 9 ms, so that messages do not all end together."""
        await asyncio.sleep(self._seconds)


async def measure(transport, name, work, *, repeats=50, target=None):
    """A row with the median time, and the most requests that any run took."""
    await work()
    times, most = [], 0
    for _ in range(repeats):
        transport.requests.clear()
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
        most = max(most, len(transport.requests))
    verdict = against(f"{target} request", most == target) if target else ""
    return [name, most, f"{statistics.median(times) * 1000:.0f} ms", verdict]


async def list_500(store):
    assert sum([1 async for _ in store.list(["entry"])]) == 500


async def d1_rows(d1, transport):
    value, keys = task_message(), [("entry", str(n)) for n in range(500)]
    for start in range(0, 500, 125):
        await d1.set_many([(key, value) for key in keys[start : start + 125]])

    async def cas():
        assert await d1.cas(keys[0], value, value)

    async def cas_many():
        assert await d1.cas_many([(key, value, value) for key in keys[:128]])

    return [
        await measure(transport, f"D1 {name}", work, repeats=repeats, target=1)
        for name, work, repeats in (
            ("`get`", lambda: d1.get(keys[0]), 50),
            ("`set`", lambda: d1.set(keys[0], value), 50),
            ("`cas`", cas, 50),
            ("`get_many` of 256", lambda: d1.get_many(keys[:256]), 5),
            ("`cas_many` of 128", cas_many, 5),
            ("list of 500 entries", lambda: list_500(d1), 5),
        )
    ]


async def kv_rows(kv, transport):
    value = task_message()
    for start in range(0, 500, 20):
        await asyncio.gather(*(kv.set(["entry", str(start + n)], value) for n in range(20)))
    return [
        await measure(transport, "Workers KV `get`", lambda: kv.get(["entry", "0"]), target=1),
        await measure(transport, "Workers KV `set`", lambda: kv.set(["k"], value), target=1),
        await measure(transport, "Workers KV list of 500 entries", lambda: list_500(kv), repeats=5),
    ]


async def queue_rows(queue, transport):
    messages = [task_message() for _ in range(200)]
    return [
        await measure(transport, "`enqueue`", lambda: queue.enqueue(messages[0]), target=1),
        await measure(
            transport, "`enqueue_many` of 200", lambda: queue.enqueue_many(messages), repeats=5
        ),
    ]


async def pull_row(folder, environ, concurrency):
    api, stopping = PullApi(), asyncio.Event()
    for _ in range(PULLED):
        api.add(task_message())

    async def answer(request):
        await asyncio.sleep(LATENCY_SECONDS)
        response = api(request)
        if api.idle:
            stopping.set()
        return response

    config = folder / "pull.yaml"
    config.write_text(PULL_CONFIG % concurrency)
    site = load(config, runtime=Runtime(environ=environ, transport=httpx.MockTransport(answer)))
    await PullConsumer(site, "jobs").run(stopping)
    if len(api.acknowledged) != PULLED or api.retry_delays:
        sys.exit("Some pulled messages did not run.")
    name = f"pull and acknowledge {PULLED:,}, `concurrency: {concurrency}` (mock)"
    return [name, len(api.pulls) + len(api.settlements), "", ""]


async def main(folder):
    with Workerd(folder) as workerd:
        async with Distant() as transport:
            runtime = Runtime(environ=workerd.environ, transport=transport)
            site = load(workerd.config, runtime=runtime)
            rows = await d1_rows(site.stores["d1"], transport)
            rows += await kv_rows(site.stores["kv"], transport)
            rows += await queue_rows(site.queues["jobs"], transport)
    rows += [await pull_row(folder, workerd.environ, concurrency) for concurrency in (10, 100)]
    print_table("Cloudflare", ["Work", "Requests", "Time", "Target"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory)))
