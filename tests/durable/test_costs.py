"""What the durable core asks of the stores, with no options set."""

import pytest

from fedify_netlify import DoNotRetry, operations
from fedify_netlify.errors import JobNotFoundError


async def test_a_job_takes_seven_requests_in_its_whole_life(owing, requests):
    mail = owing.task("mail")(lambda ctx: None)

    async def clean():
        requests.clear()
        owing.platform.clock.advance("8d")
        await owing.settle()
        return len(requests)

    await clean()
    with_no_job = await clean()
    requests.clear()
    await mail.enqueue()
    assert len(requests) <= 2, "its note, and perhaps the first read of its consumer"
    await owing.settle()
    assert len(requests) + await clean() - with_no_job == 7
    assert "job" not in await owing.kinds_stored()


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_thousand_jobs_take_a_few_writes_and_can_be_used_at_once(owing, requests, key):
    ran = []
    mail = owing.task("mail")(lambda ctx, n: ran.append(n))
    jobs = await mail.enqueue_many(range(1000), delay="1h", ordering_key=key)
    assert len(requests) <= 20
    status = await jobs[500].status()
    assert (status.state, status.due_at.timestamp()) == (
        "queued",
        owing.platform.clock.now() + 3600,
    )
    assert await jobs[-1].cancel()
    await owing.settle()
    requests.clear()
    first = await operations.list_jobs(owing.site, limit=60)
    second = await operations.list_jobs(owing.site, limit=90, cursor=first.cursor)
    assert [job.id for job in first.jobs + second.jobs] == [job.id for job in jobs[::-1][:150]]
    assert [job.state for job in first.jobs[:2]] == ["cancelled", "queued"]
    assert len(requests) < 250


async def test_a_job_is_found_while_it_is_parked_for_its_turn_or_a_limit(open_site):
    owing = await open_site("    tasks: {slow: {rate: 1/d}}\n")
    slow, wait = (
        owing.task("slow")(lambda ctx, n: n),
        owing.task("wait")(lambda ctx, n: ctx.sleep("1d")),
    )
    jobs = await slow.enqueue_many(range(4)) + await wait.enqueue_many(range(4), ordering_key="k")
    await owing.live(30)
    states = sorted([(await job.status()).state for job in jobs])
    assert states == ["done", *["queued"] * 6, "waiting"]
    assert len((await operations.list_jobs(owing.site, state="queued")).jobs) == 6
    await owing.drain(within="13d")
    for job in jobs:
        with pytest.raises(JobNotFoundError):
            await job.status()


@pytest.mark.fault("L16")
async def test_a_listing_costs_what_it_shows(owing, requests):
    @owing.task("pay")
    async def pay(ctx, what: str):
        if what == "fail":
            raise DoNotRetry("no")
        if what == "wait":
            await ctx.wait_for("go")

    await pay.enqueue_many(["done"] * 150)
    await owing.drain(within="9d")
    await pay.enqueue_many(["fail", "wait", "wait"])
    await pay.enqueue_many(["done"] * 47)
    await owing.live(15)
    for state, shown in ((None, 50), ("failed", 1), ("waiting", 2), ("cancelled", 0)):
        requests.clear()
        page = await operations.list_jobs(owing.site, state=state)
        assert (len(page.jobs), page.cursor, len(requests)) == (shown, None, shown + 2)


async def test_an_idle_day_wakes_the_queues_own_store_once(open_site, requests):
    owing = await open_site("    store: db\nstores: {db: {type: netlify-blobs}}\n")
    await owing.task("wait")(lambda ctx: ctx.wait_for("go")).enqueue(ordering_key="k")
    await owing.live(10)
    wakes = 0
    for _ in range(288):
        requests.clear()
        await owing.live(5)
        wakes += any("site:db" in path for path in requests)
    assert wakes == 1


async def test_a_year_with_waiters_takes_few_sweeps(owing, requests):
    wait = owing.task("wait")(lambda ctx, n: ctx.sleep("300d") and None)
    await wait.enqueue_many(range(2), ordering_key="k")
    await owing.drain(within="365d")
    assert len(requests) < 40 * 365
