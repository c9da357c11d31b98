"""What an operator's remedies and a long outage do to jobs, with no options set."""

import pytest

from fedify_netlify import DoNotRetry, Verdict, operations
from fedify_netlify.config.site import pipeline_of
from fedify_netlify.durable import alerts
from fedify_netlify.invocation.processor import Processor


async def retry_dead_letters(site):
    await operations.retry_dead_letters(site, await operations.list_dead_letters(site))


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("left_behind", ["a sleeping event", "a dead letter"])
async def test_a_job_that_is_done_after_a_retry_stays_done(owing, key, left_behind):
    charges, failures = [], [DoNotRetry("down")]

    @owing.task("order")
    async def order(ctx):
        await ctx.step("charge", lambda: charges.append(1))
        if left_behind == "a sleeping event":
            await ctx.wait_for("ok", timeout="14d")
        if failures:
            raise failures.pop()

    job = await order.enqueue(ordering_key=key)
    await owing.settle()
    if left_behind == "a sleeping event":
        await job.send("ok")
        await owing.settle()
    assert await job.retry()
    await owing.settle()
    assert (await job.status()).state == "done"
    letters = len(owing.platform.dead_letters)
    await owing.drain(within="15d")
    assert len(owing.platform.dead_letters) == letters
    await retry_dead_letters(owing.site)
    await owing.settle()
    assert charges == [1]


async def test_a_retried_job_that_waits_for_its_rate_keeps_its_steps(open_site):
    owing, failures = await open_site("    tasks: {order: {rate: 1/1h}}\n"), [DoNotRetry("down")]

    @owing.task("order")
    async def order(ctx, parts: int):
        for _ in range(parts):
            await ctx.step("part", str, "x" * 4000)
        if failures:
            raise failures.pop()
        await ctx.sleep(f"{parts * 10}d")

    job = await order.enqueue(3)
    await owing.drain(within="2d")
    await order.enqueue(0)
    await owing.settle()
    await retry_dead_letters(owing.site)
    await owing.drain(within="32d")
    assert (await job.status()).state == "done"


async def test_a_deploy_that_cannot_be_imported_is_told_of(owing, monkeypatch):
    told = []

    async def tell(troubles, webhook, runtime):
        told.append(dict(troubles.stuck))

    monkeypatch.setattr(alerts, "tell", tell)
    broken = pipeline_of(owing.site, "main", Processor(lambda: None))
    owing.platform.add_consumer("fedify:queue", lambda e: broken.cannot_run(e, "no module"))
    job = await owing.task("mail")(lambda ctx: None).enqueue()
    await owing.live(90)
    assert told == [{"mail": 1}]
    [problem] = (await operations.read_status(owing.site)).problems
    assert "stuck, as their code cannot be loaded" in problem
    owing.platform.add_consumer("fedify:queue", owing.site.handler("main"))
    await owing.live(5)
    assert (await job.status()).state == "done"
    assert not (await operations.read_status(owing.site)).problems


@pytest.mark.parametrize("key", [None, "k"])
async def test_deleting_a_dead_letter_that_no_sweep_has_seen_fails_its_job(owing, key):
    handle, is_down = owing.site.handler("main"), False

    async def killed_if_down(event):
        return Verdict("dead-letter", "no verdict") if is_down else await handle(event)

    owing.platform.add_consumer("fedify:queue", killed_if_down)
    job = await owing.task("nap")(lambda ctx: ctx.sleep("1h")).enqueue(ordering_key=key)
    await owing.live(55)
    is_down = True
    await owing.live(5)
    is_down = False
    [letter] = await operations.list_dead_letters(owing.site)
    assert (await job.status()).state == "waiting"
    await operations.delete_dead_letters(owing.site, [letter])
    await owing.settle()
    assert ((await job.status()).state, owing.platform.dead_letters) == ("failed", [])


@pytest.mark.parametrize("limit", ["", "    tasks: {fail: {rate: 1/1h, retries: 4}}\n"])
@pytest.mark.parametrize("is_lost", [False, True])
async def test_an_outage_gives_a_job_that_was_parked_no_twin(open_site, limit, is_lost):
    owing = await open_site(limit)

    @owing.task("fail")
    async def fail(ctx, is_first: bool):
        await ctx.sleep("1m" if is_first else "3h")
        if not is_first:
            raise OSError("down")

    _, job = await fail.enqueue_many([True, False], ordering_key="k")
    await owing.drain(within="150m")
    if is_lost:
        owing.lose_events()
    owing.platform.clock.advance("4h")
    await owing.live(10 * 60)
    assert ((await job.status()).state, len(owing.platform.dead_letters)) == ("failed", 1)
