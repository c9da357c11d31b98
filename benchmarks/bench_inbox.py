"""The inbox beside real Fedify's, on the same requests and with the sender's key cached.

Fedify signs 300 replies of about 1 KB in each scheme. Each side takes them in its own process,
with no socket, and with its store and queue in memory. The runs alternate, after two of each to
warm up, and the figures are medians of 5. Store requests are counted on Netlify's own Blobs
server, for a new process and then for a warm one.
"""

import asyncio
import json
import statistics
import time

from benchmarks.report import against, print_table
from fedify_netlify import (
    AsyncWorkloadsClient,
    Federation,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    get_store,
)
from fedify_netlify.activitypub.signatures.scheme_names import SCHEMES
from fedify_netlify.http.messages import Request
from tests.support.federation import list_federation
from tests.support.fedify import FedifyAccount
from tests.support.inbox import sent
from tests.support.internals import fediverse_of
from tests.support.netlify import NetlifyServers
from tests.support.node import IDLE_WORKLOAD

REQUESTS = 300
WARM_UPS = 2
RUNS = 5


def reply(account, number):
    note = {
        "id": f"{account.url}/notes/{number}",
        "type": "Note",
        "attributedTo": account.actor,
        "to": ["https://www.w3.org/ns/activitystreams#Public"],
        "inReplyTo": f"{account.url}/notes/first",
        "content": "Hello, fediverse. " * 30,
    }
    return json.dumps(sent("Create", account.actor, id=f"{note['id']}/create", object=note))


async def receive(site, requests):
    used = time.process_time()
    for each in requests:
        request = Request("POST", "/inbox", {}, each["headers"], each["body"].encode())
        assert (await fediverse_of(site).inbox.receive(request, None)).status == 202
    return time.process_time() - used


async def most_store_requests(netlify, origin, requests):
    counts = []
    for _ in range(2):
        client = AsyncWorkloadsClient(runtime=netlify.runtime)
        async with (
            NetlifyBlobsKvStore(get_store("inbox", runtime=netlify.runtime)) as kv,
            NetlifyMessageQueue(client, ordering_kv=kv) as queue,
            Federation(queue, kv=kv, base_url=origin, allow_private_address=True) as site,
        ):
            for request in requests[:5]:
                netlify.take_requests()
                await receive(site, [request])
                counts.append(netlify.take_counts()["blobs"])
    # The very first one fetches the key.
    return max(counts[1:])


async def compare(account, netlify, scheme):
    url = f"{account.url}/inbox"
    requests = account.sign_requests([reply(account, n) for n in range(REQUESTS)], url, scheme)
    ours, theirs = [], []
    async with list_federation(
        base_url=account.url, allow_private_address=True, actors={"blog": {}}
    ) as site:
        for _ in range(WARM_UPS + RUNS):
            ours.append(await receive(site, requests))
            result = account.receive(requests, url)
            theirs.append(result["cpu"])
            assert len(site.queue.take()) == len(result["messages"]) == REQUESTS
    ours, theirs = (statistics.median(runs[WARM_UPS:]) / REQUESTS for runs in (ours, theirs))
    store_requests = await most_store_requests(netlify, account.url, requests)
    return [
        scheme,
        *[f"{seconds * 1000:.2f} ms" for seconds in (theirs, ours)],
        against("a tenth of the CPU", ours <= theirs / 10),
        store_requests,
        against("at most 3", store_requests <= 3),
    ]


def main():
    with FedifyAccount() as account, NetlifyServers([IDLE_WORKLOAD]) as netlify:
        rows = [asyncio.run(compare(account, netlify, scheme)) for scheme in SCHEMES]
    columns = ["Scheme", "Fedify 2.4.5", "fedify-netlify", "Target", "Store requests", "Target"]
    print_table("CPU time of one request to the inbox", columns, rows)


if __name__ == "__main__":
    main()
