"""No call gets the result of another."""

import asyncio

import pytest

from tests.jobs.running import Customer, deploy


@pytest.fixture
async def shop(open_shop):
    return await open_shop(jobs="jobs: {store: main, keep: 30d}")


@pytest.mark.parametrize("change", ["wording", "function's name"])
async def test_a_deploy_that_adds_a_step_and_rewords_one_swaps_no_results(shop, change):
    async def charge(who, text):
        await asyncio.sleep(0.05 if who == "ann" else 0)
        return f"receipt for {who}"

    async def charge_card(who, text):
        raise AssertionError

    async def first(ctx):
        async def one(who):
            receipt = await ctx.step("charge", charge, who, "Hello")
            await ctx.sleep("1d")
            return receipt

        return await asyncio.gather(one("ann"), one("bob"))

    async def second(ctx):
        await ctx.step("audit", str)

        async def one(who):
            how = (charge, who, "Hi") if change == "wording" else (charge_card, who, "Hello")
            receipt = await ctx.step("charge", *how)
            await ctx.sleep("1d")
            return receipt

        return await asyncio.gather(one("ann"), one("bob"))

    async def old(ctx):
        await ctx.step("check", str)
        return await first(ctx)

    job = await shop.task("job")(old).enqueue()
    await shop.drain(within="1h")
    deploy(shop, second)
    await shop.drain(within="3d")
    assert await job.result("0s") == ["receipt for ann", "receipt for bob"]


async def test_a_sleep_does_not_get_the_end_of_one_that_a_deploy_removed(shop):
    log = []

    async def first(ctx):
        await ctx.sleep("1h")
        await ctx.step("tips", str)
        await ctx.sleep("14d")
        await ctx.step("charge", lambda: log.append("charged"))

    async def second(ctx):
        await ctx.sleep("30d")
        await ctx.step("charge", lambda: log.append("charged"))

    await shop.task("job")(first).enqueue()
    await shop.drain(within="2h")
    deploy(shop, second)
    await shop.drain(within="15d")
    assert log == []


async def test_a_wait_does_not_get_the_timeout_of_one_that_a_deploy_removed(shop):
    async def first(ctx):
        await ctx.wait_for("ok", timeout="1h")
        await ctx.step("remind", str)
        return await ctx.wait_for("ok", timeout="14d")

    async def second(ctx):
        return await ctx.wait_for("ok", timeout="14d")

    job = await shop.task("job")(first).enqueue()
    await shop.drain(within="2h")
    deploy(shop, second)
    await job.send("ok")
    await shop.drain(within="1d")
    assert await job.result("0s") is True


async def test_a_lambda_over_other_data_gets_no_other_calls_result(shop):
    rows = ["ann", "bob"]  # As from a query that was left outside a step.

    async def job(ctx):
        receipts = {who: await ctx.step("charge", lambda: who) for who in list(rows)}  # noqa: B023
        await ctx.sleep("1d")
        return receipts

    started = await shop.task("job")(job).enqueue()
    await shop.drain(within="1h")
    rows[:] = ["cy", "dee"]
    await shop.drain(within="2d")
    assert (await started.status()).state == "failed", await started.result("0s")


async def test_a_method_of_another_object_gets_no_other_calls_result(shop):
    rows = [Customer(1), Customer(2)]

    async def job(ctx):
        receipts = {c.id: await ctx.step("charge", c.charge, 100) for c in list(rows)}
        await ctx.sleep("1d")
        return receipts

    started = await shop.task("job")(job).enqueue()
    await shop.drain(within="1h")
    rows.reverse()  # As from a query with no ORDER BY, or a set in another process.
    await shop.drain(within="2d")
    assert await started.result("0s") == {1: "receipt for 1", 2: "receipt for 2"}
