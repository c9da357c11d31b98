"""Running the messages of one key, on Netlify's own servers with 20 ms added to each request.

The exported function calls a worker process, and the scheduler never runs. Events are sent last
to first, each once the one before is acknowledged. The time runs from the first send to the start
of the last message, and is the median of several runs after a warm-up.

Times are judged by the floor: the time that the router takes for the sends, and one conditional
write between each message and the next.
"""

import asyncio
import statistics
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.report import against, print_table
from tests.ordering.deployment import deploy, reserve, send
from tests.support.messages import task_message

MOST_OF_THE_FLOOR = 1.15
BLOBS_REQUESTS_A_MESSAGE = 8


async def reversed_events(queue, key, count):
    await reserve(queue, key, count)
    start = time.time()
    for sequence in range(count, 0, -1):
        await send(queue, key, sequence)
    return start


async def one_call(queue, key, count):
    start = time.time()
    await queue.enqueue_many([task_message(str(n + 1)) for n in range(count)], ordering_key=key)
    return start


async def run_once(deployment, produce, count):
    key, servers = uuid.uuid4().hex, deployment.servers
    servers.take_requests()
    start = await produce(deployment.main, key, count)
    sending = time.time() - start
    while len(deployment.ran(key)) < count:
        assert time.time() < start + 120, f"only {deployment.ran(key)} ran"
        await asyncio.sleep(0.25)
    servers.settle()
    assert deployment.ran(key) == [str(n + 1) for n in range(count)]
    return deployment.journal(key)[-1]["at"] - start, sending, servers.take_counts()


async def measure(deployment, produce, count, repeats):
    """The median times of the whole and of the sends, and the most requests of any run."""
    runs = [await run_once(deployment, produce, count) for _ in range(repeats)]
    seconds, sending, counts = zip(*runs, strict=True)
    most = max(counts, key=lambda counts: counts["blobs"])
    assert not any(each["scheduler"] for each in counts)
    return statistics.median(seconds), statistics.median(sending), most


async def round_trip(request):
    times = []
    for _ in range(40):
        start = time.perf_counter()
        await request()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row(work, count, measured, trip, write, *, is_timed=False):
    seconds, sending, counts = measured
    each, trips = counts["blobs"] / count, seconds / trip
    targets = [against(f"{BLOBS_REQUESTS_A_MESSAGE} each", each <= BLOBS_REQUESTS_A_MESSAGE)]
    floor = sending + (count - 1) * write
    if is_timed:
        targets.append(against("1.15 times the floor", seconds <= MOST_OF_THE_FLOOR * floor))
    times = [f"{seconds:.2f} s", f"{floor:.2f} s", f"{trips:.0f}"]
    return [work, counts["function"], f"{each:.1f}", *times, "; ".join(targets)]


async def main(deployment):
    async with deployment.site:
        await run_once(deployment, reversed_events, 20)
        store = deployment.site.stores["state"].strong()
        trip = await round_trip(lambda: store.get(("absent",)))
        write = await round_trip(lambda: store.update(("count",), lambda n: n + 1, default=0))
        few = await measure(deployment, reversed_events, 20, 5)
        together = await measure(deployment, one_call, 20, 5)
        many = await measure(deployment, reversed_events, 200, 1)
    rows = [
        row("20 messages that arrive reversed", 20, few, trip, write, is_timed=True),
        row("20 messages from one `enqueue_many`", 20, together, trip, write),
        row("200 messages that arrive reversed", 200, many, trip, write, is_timed=True),
    ]
    columns = [
        "Work",
        "Invocations",
        "Blobs requests each",
        "Time",
        "Floor",
        "Round trips",
        "Target",
    ]
    print_table(f"Running one ordering key (a round trip is {trip * 1000:.0f} ms)", columns, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, deploy(Path(folder), latency_ms=20) as deployed:
        asyncio.run(main(deployed))
