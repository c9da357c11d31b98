from fedify_netlify import operations
from tests.jobs.deployment import cost_of_children, deploy, requests_of


async def test_what_jobs_cost_and_that_they_wake_without_the_scheduler(tmp_path):
    with deploy(tmp_path) as (site, servers):
        async with site:
            runs = (("plain", 0), ("jobs", 0), ("jobs", 10))
            counts = [await requests_of(site, servers, *run) for run in runs]
            costs = [(count["router"], count["function"], count["blobs"]) for count in counts]
            assert costs == [(1, 1, 0), (1, 1, 5), (1, 1, 15)]
            costs = [await cost_of_children(site, servers) for _ in range(2)]
            # On a busy machine, a chunk may take its children for slow ones.
            assert min(cost["function"] for cost in costs) <= 30
            assert min(cost["blobs"] for cost in costs) <= 600

            ids = [
                await operations.enqueue_job(site, "jobs", *call, ordering_key="k")
                for call in (["wait"], ["wait"], ["steps", 3])
            ]
            woken, cancelled, last = map(site.federation("jobs").job, ids)
            servers.settle()
            assert await woken.send("go", "now")
            servers.settle()
            assert (await woken.result("20s"), (await last.status()).state) == ("now", "queued")
            assert await cancelled.cancel()
            assert await last.result("20s") == 3
            servers.drain()
            assert servers.events("dead-lettered") == []
