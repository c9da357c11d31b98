"""`ctx.call` and `ctx.map`."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import pytest

from fedify_netlify import DoNotRetry, operations
from fedify_netlify.errors import ChildFailedError, JobFailedError
from fedify_netlify.jobs import execution
from fedify_netlify.tasks import child_plans, children


@dataclass
class Receipt:
    amount: Decimal


@pytest.mark.parametrize("is_plain", [False, True])
async def test_results_come_typed_and_in_order_with_no_scheduler(shop, is_plain):
    runs = Counter()

    @shop.task("bill")
    async def bill(ctx, cents: int) -> Receipt:
        runs[cents] += 1
        return Receipt(Decimal(cents) / 100)

    async def in_async(ctx):
        return await ctx.map("rows", bill, range(30)), await ctx.call("total", bill, 99)

    def in_plain(ctx):
        return ctx.map("rows", bill, range(30)), ctx.call("total", bill, 99)

    job = await shop.task("all")(in_plain if is_plain else in_async).enqueue()
    await shop.settle()
    rows, total = await job.result("0s")
    assert [*rows, total] == [Receipt(Decimal(n) / 100) for n in (*range(30), 99)]
    assert set(runs.values()) == {1}
    shown = await operations.read_job(shop.site, job.id)
    assert (shown.progress.done, shown.progress.total, shown.children) == (30, 30, {"done": 31})
    [child, *_] = (await operations.list_jobs(shop.site, task="bill")).jobs
    assert (await operations.read_job(shop.site, child.id)).parent == job.id


async def test_children_that_end_in_any_order_over_longer_than_keep_lose_no_result(
    shop, monkeypatch
):
    monkeypatch.setattr(children, "WINDOW", 4)

    @shop.task("nap")
    async def nap(ctx, minutes: int) -> int:
        await ctx.sleep(f"{minutes}m")
        return minutes

    naps = [200, 150, 100, 190, 1, 2, 3, 4, 90, 0, 0]
    job = await shop.task("all")(lambda ctx: ctx.map("naps", nap, naps)).enqueue()
    await shop.drain(within="30m")
    assert (await job.status()).state == "waiting"
    await shop.drain(within="180m")
    assert await job.result("0s") == naps


@pytest.mark.parametrize("size", [15_000, 200_000])
async def test_large_results_are_gathered(shop, size):
    page = shop.task("page")(lambda ctx, letter: letter * size)

    @shop.task("all")
    async def lengths(ctx):
        return [(text[0], len(text)) for text in await ctx.map("pages", page, list("abcdefgh"))]

    job = await lengths.enqueue()
    await shop.settle()
    assert await job.result("0s") == [(letter, size) for letter in "abcdefgh"]


async def test_a_failed_child_fails_its_parent_and_both_can_be_retried(shop):
    broken, runs = {2}, Counter()

    @shop.task("row")
    async def row(ctx, n: int) -> int:
        runs[n] += 1
        if n in broken:
            raise DoNotRetry("bad row")
        return n

    job = await shop.task("all")(lambda ctx: ctx.map("rows", row, range(4))).enqueue()
    await shop.settle()
    with pytest.raises(JobFailedError, match="of 'rows' failed: DoNotRetry: bad row"):
        await job.result("0s")
    broken.clear()
    [failed] = (await operations.list_jobs(shop.site, task="row", state="failed")).jobs
    assert await row.job(failed.id).retry()
    assert await job.retry()
    await shop.settle()
    assert (await job.result("0s"), runs) == ([0, 1, 2, 3], {0: 1, 1: 1, 2: 2, 3: 1})


async def test_return_exceptions_gives_each_failure_in_its_place_in_every_run(shop):
    half = shop.task("half")(lambda ctx, n: 2 // n)

    @shop.task("all")
    async def everything(ctx):
        halves = await ctx.map("halves", half, [1, 0, 2], return_exceptions=True)
        await ctx.sleep("10m")
        return [
            (await half.job(h.job_id).status()).state if isinstance(h, ChildFailedError) else h
            for h in halves
        ]

    job = await everything.enqueue()
    await shop.drain(within="30m")
    assert await job.result("0s") == [2, "failed", 1]


async def test_cancelling_a_parent_cancels_its_children_and_theirs(shop):
    leaf = shop.task("leaf")(lambda ctx, n: ctx.wait_for("never"))
    branch = shop.task("branch")(lambda ctx, n: ctx.map("leaves", leaf, range(2)))
    job = await shop.task("root")(lambda ctx: ctx.map("branches", branch, range(2))).enqueue()
    await shop.settle()
    assert await job.cancel()
    await shop.settle()
    assert [each.state for each in (await operations.list_jobs(shop.site)).jobs] == [
        "cancelled"
    ] * 7


async def test_a_cancelled_child_wakes_its_parent(shop):
    child = shop.task("child")(lambda ctx: ctx.wait_for("never"))
    job = await shop.task("parent")(lambda ctx: ctx.call("it", child)).enqueue()
    await shop.settle()
    [waiting] = (await operations.list_jobs(shop.site, task="child")).jobs
    await child.job(waiting.id).cancel()
    await shop.settle()
    assert "was cancelled" in (await job.status()).error


async def test_a_start_that_is_repeated_runs_no_child_twice(shop, monkeypatch):
    runs, send = Counter(), child_plans.ChildSender.start
    failures = [OSError("killed before it was recorded")]

    async def send_and_fail(self, *arguments):
        await send(self, *arguments)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(child_plans.ChildSender, "start", send_and_fail)
    row = shop.task("row")(lambda ctx, n: runs.update([n]))
    job = await shop.task("all")(lambda ctx: ctx.map("rows", row, range(5))).enqueue()
    await shop.drain(within="10m")
    assert (await job.result("0s"), runs) == ([None] * 5, dict.fromkeys(range(5), 1))


async def test_calls_side_by_side_under_the_parents_ordering_key(shop):
    @shop.task("nap")
    async def nap(ctx, minutes: int) -> int:
        await ctx.sleep(f"{minutes}m")
        return minutes

    @shop.task("all")
    async def everything(ctx):
        return await asyncio.gather(*(ctx.call("nap", nap, n) for n in (3, 1, 2)))

    job = await everything.enqueue(ordering_key="k")
    await shop.drain(within="10m")
    assert await job.result("0s") == [3, 1, 2]


@pytest.mark.parametrize(
    ("payloads", "said"), [("abc", "takes a list"), (range(100_001), "at most 100,000")]
)
async def test_bad_items_are_refused_before_any_child_starts(shop, payloads, said):
    row = shop.task("row")(lambda ctx, n: n)
    job = await shop.task("all")(lambda ctx: ctx.map("rows", row, payloads)).enqueue()
    await shop.settle()
    assert said in (await job.status()).error
    assert not (await operations.list_jobs(shop.site, task="row")).jobs


@pytest.mark.parametrize(("later", "state"), [(["B", "C"], "failed"), (["A2", "B2"], "done")])
async def test_a_deploy_gives_no_result_to_another_item(shop, monkeypatch, later, state):
    items, nap = ["A", "B"], shop.task("nap")(lambda ctx, item: ctx.sleep("1m"))
    job = await shop.task("all")(lambda ctx: ctx.map("naps", nap, items)).enqueue()
    await shop.settle()
    items[:] = later
    monkeypatch.setattr(execution, "code_version", lambda *_: "deployed")
    await shop.drain(within="10m")
    assert (await job.status()).state == state


async def test_a_deploy_that_drops_a_call_delays_no_other(shop, monkeypatch):
    items, echo = ["a", "b", "c"], shop.task("echo")(lambda ctx, item: ctx.sleep("1m") or item)

    @shop.task("all")
    async def everything(ctx):
        results = [await ctx.call("echo", echo, item) for item in list(items)]
        await ctx.sleep("20m")
        return results

    job = await everything.enqueue()
    await shop.drain(within="10m")
    items.remove("a")
    monkeypatch.setattr(execution, "code_version", lambda *_: "deployed")
    await shop.drain(within="25m")
    assert await job.result("0s") == ["b", "c"]


async def test_a_failure_is_found_while_the_last_child_still_waits(shop):
    row = shop.task("row")(lambda ctx, n: ctx.wait_for("never") if n else 1 / n)
    job = await shop.task("all")(lambda ctx: ctx.map("rows", row, range(2))).enqueue()
    await shop.drain(within="8m")
    assert "ZeroDivisionError" in (await job.status()).error
