"""One activity to 1,000 loopback inboxes, beside real Fedify doing the same.

Each side starts from a new federation, with its queue and store in memory. It sends, fans out,
and works off the outbox messages 64 at once. The runs alternate, after one of each to warm up,
and the figures are medians of 3. CPU time is the sender's, on all of its threads. Fedify's
circuit breaker is off, and it also makes a Linked Data signature, once a run.

Then it counts what posts cost on Netlify's own servers. One goes through a built and bundled
function, cold for each invocation, with 20 ms added to each request. Those to a failing server go
through a worker, whose clock can be skipped.
"""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.report import against, print_table
from fedify_netlify.federation import generate_key_pair
from tests.support.delivery_costs import (
    bundled_function,
    cold_stage,
    delivery_stage,
    post_to_healthy_servers,
    posts_to_a_failing_server,
)
from tests.support.federation import list_federation
from tests.support.fedify import FedifyServer, InboxSink, start_script
from tests.support.processes import stop

INBOXES = 1000
WIDTH = 64
RUNS = 3
OUTAGE_HOURS = 2


def job_for(sink, key_pair):
    site = sink.origins[0]
    note = {"id": f"{site}/notes/1", "type": "Note", "content": "Hello, fediverse. " * 25}
    return {
        "activity": {
            "@context": "https://www.w3.org/ns/activitystreams",
            "id": f"{site}/activities/1",
            "type": "Create",
            "actor": f"{site}/users/alice",
            "object": note,
        },
        "key": key_pair.sender_key(f"{site}/users/alice#main-key"),
        "recipients": [
            {"id": inbox.removesuffix("/inbox"), "inbox": inbox} for inbox in sink.inboxes(INBOXES)
        ],
        "width": WIDTH,
    }


async def deliver_in_python(job):
    async def work(batch):
        while batch:
            await federation.process_queued_task(None, batch.pop())

    async with list_federation(allow_private_address=True) as federation:
        start, used = time.perf_counter(), time.process_time()
        await federation.send_activity(
            job["activity"], keys=[job["key"]], inboxes=job["recipients"]
        )
        while batch := federation.queue.take():
            await asyncio.gather(*[work(batch) for _ in range(WIDTH)])
        return time.perf_counter() - start, time.process_time() - used


def deliver_in_fedify(job, process):
    print(json.dumps(job), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def compare(servers, bits, fedify):
    with InboxSink(servers) as sink:
        job = job_for(sink, generate_key_pair(bits))
        ours, theirs = [], []
        for _ in range(RUNS + 1):
            ours.append(asyncio.run(deliver_in_python(job)))
            assert sink.take_counts() == dict.fromkeys(sink.inboxes(INBOXES), 1)
            theirs.append(deliver_in_fedify(job, fedify))
            assert sink.take_counts() == dict.fromkeys(sink.inboxes(INBOXES), 1)
    ours, theirs = (
        [statistics.median(column) for column in zip(*runs[1:], strict=True)]
        for runs in (ours, theirs)
    )
    return [
        f"{servers:,}",
        f"{bits} bits",
        *[f"{seconds:.2f} s ({cpu:.2f} s CPU)" for seconds, cpu in (theirs, ours)],
        against("no slower", ours[0] <= theirs[0]),
    ]


def count_costs():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        function = bundled_function(scratch / "project", scratch / "deployed")
        with cold_stage(scratch / "project", function, scratch) as stage:
            stage.servers.set_latency(20)
            post = post_to_healthy_servers(stage, INBOXES)
    with (
        tempfile.TemporaryDirectory() as project,
        delivery_stage(Path(project)) as stage,
        FedifyServer() as fedify,
    ):
        outage = posts_to_a_failing_server(stage, fedify, OUTAGE_HOURS)
    counts = [
        ("Invocations", "1,006", post.invocations, 20),
        ("Blobs requests", "10,856", post.blobs_requests, 100),
        ("Lasting blobs", "2,002", post.lasting_blobs, 10),
    ]
    columns = ["Count", "0.1.0", "Now", "Target"]
    print_table(
        f"An ordered post to {INBOXES:,} healthy servers, from cold functions",
        columns,
        [
            [name, old, new, against(f"at most {most}", new <= most)]
            for name, old, new, most in counts
        ],
    )
    is_cheap, in_order = outage.probes <= 2 * OUTAGE_HOURS, outage.arrived == outage.sent
    print_table(
        "Five posts to a server that keeps answering 502",
        columns,
        [
            ["Requests before it is only probed", 90, outage.first_requests, ""],
            [f"Probes in {OUTAGE_HOURS} hours", "", outage.probes, against("2 an hour", is_cheap)],
            ["Dead letters", 5, outage.dead_letters, against("none", not outage.dead_letters)],
            ["Delivered on its return", 0, len(outage.arrived), against("all, in order", in_order)],
        ],
    )


def main():
    fedify = start_script("deliver.mjs")
    try:
        # Mastodon's keys have 2048 bits, and Fedify's 4096.
        rows = [compare(*case, fedify) for case in ((1000, 2048), (10, 2048), (1000, 4096))]
    finally:
        stop(fedify)
    columns = ["Servers", "RSA key", "Fedify 2.4.5", "fedify-netlify", "Target"]
    print_table(f"One activity to {INBOXES:,} inboxes, each exactly once", columns, rows)
    count_costs()


if __name__ == "__main__":
    main()
