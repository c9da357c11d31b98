"""A map whose children share invocations."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter

import pytest

from fedify_netlify import DoNotRetry, operations
from fedify_netlify.errors import ChildFailedError
from fedify_netlify.tasks import child_plans, inline


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, any child may seem slow."""
    monkeypatch.setattr(inline, "SLOW_SECONDS", 60)


async def start_map(site, task, items, **options):
    @site.task("all")
    async def everything(ctx):
        results = await ctx.map("rows", task, items, **options)
        return [str(each) if isinstance(each, ChildFailedError) else each for each in results]

    return await everything.enqueue()


async def children_of(site, job):
    return (await operations.read_job(site.site, job.id)).children


async def test_each_child_takes_one_write_and_keeps_a_record(owing, requests):
    runs, wrapped = Counter(), Counter()

    @owing.site.federation("main").middleware
    async def counted(ctx, call_next):
        wrapped[ctx.message_id] += 1
        return await call_next()

    row = owing.task("row")(lambda ctx, n: runs.update([n]) or [ctx.message_id, n])
    await owing.settle()
    requests.clear()
    job = await start_map(owing, row, range(300))
    await owing.settle()
    assert len(requests) <= 450
    ids, numbers = zip(*await job.result("0s"), strict=True)
    assert (numbers, set(runs.values())) == (tuple(range(300)), {1})
    assert {wrapped[child_id] for child_id in ids} == {1}
    assert await row.job(ids[7]).result("0s") == [ids[7], 7]
    assert await children_of(owing, job) == {"done": 300}


async def test_children_step_wait_retry_and_die_as_any_job(open_site):
    site = await open_site("    tasks: {row: {retries: 1}}\n")
    steps, tries, told = Counter(), Counter(), []
    site.site.federation("main").on_task_failure(lambda ctx, failure: told.append(failure.payload))

    @site.task("row")
    async def row(ctx, n: int) -> int:
        await ctx.step("count", lambda: steps.update([n]))
        tries[n] += 1
        if n == 1:
            await ctx.sleep("3m")
        if n == 2 and tries[n] == 1:
            raise DoNotRetry("bad row")
        if n == 3 or (n == 4 and tries[n] == 1):
            raise OSError("down")
        return n

    job = await start_map(site, row, range(10), return_exceptions=True)
    await site.drain(within="1h")
    results = await job.result("0s")
    assert "bad row" in results[2]
    assert "down" in results[3]
    assert results[:2] + results[4:] == [0, 1, *range(4, 10)]
    assert (set(steps.values()), tries[2], tries[3], sorted(told)) == ({1}, 1, 2, [2, 3])
    assert await children_of(site, job) == {"done": 8, "failed": 2}
    letters = await operations.list_dead_letters(site.site)
    assert len(letters) == 2
    await operations.retry_dead_letters(site.site, letters)
    await site.drain(within="1h")
    assert await children_of(site, job) == {"done": 9, "failed": 1}


async def test_a_backlog_keeps_to_its_rate_with_few_requests(open_site, requests, monkeypatch):
    monkeypatch.setattr(child_plans, "MOST_IN_A_CHUNK", 40)
    site, times = await open_site("    tasks: {mail: {rate: 20/m}}\n"), []

    @site.task("mail")
    async def mail(ctx, n: int):
        times.append(ctx.now().timestamp())

    job = await start_map(site, mail, range(100))
    await site.drain(within="10m")
    assert await job.result("0s") == [None] * 100
    assert max(bisect_left(times, at + 60) - place for place, at in enumerate(times)) == 20
    assert times[-1] - times[0] < 330
    assert len(requests) < 450


async def test_a_slow_rate_is_slept_out_and_no_result_expires(open_site):
    site = await open_site("    jobs: {keep: 1h}\n    tasks: {mail: {rate: 2/h}}\n")
    mail = site.task("mail")(lambda ctx, n: n if n else ctx.sleep("1m") or 0)
    job = await start_map(site, mail, range(10))
    for _ in range(12):
        await site.drain(within="30m")
        if (await job.status()).state == "done":
            break
    assert await job.result("0s") == list(range(10))


async def test_each_key_has_its_own_concurrency_and_waits_for_no_other(open_site):
    site = await open_site("    tasks: {row: {concurrency: {limit: 2, key: tenant}}}\n")
    running, most, ended, small_is_done = Counter(), Counter(), Counter(), asyncio.Event()

    @site.task("row")
    async def row(ctx, item: dict[str, str]):
        tenant = item["tenant"]
        running[tenant] += 1
        most[tenant] = max(most[tenant], running[tenant])
        await (small_is_done.wait() if tenant == "large" else asyncio.sleep(0.01))
        running[tenant] -= 1
        ended[tenant] += 1
        if ended["small"] == 10:
            small_is_done.set()

    job = await start_map(site, row, [{"tenant": "large"}] * 30 + [{"tenant": "small"}] * 10)
    await site.settle()
    assert (len(await job.result("0s")), ended) == (40, {"large": 30, "small": 10})
    assert max(most.values()) == 2


async def test_slow_children_get_an_invocation_each(owing, monkeypatch):
    monkeypatch.setattr(inline, "SLOW_SECONDS", 0.05)
    begun = set()

    @owing.task("row")
    def row(ctx, n: int) -> int:
        begun.add(n)
        while len(begun) < 8:
            time.sleep(0.01)
        return n

    job = await start_map(owing, row, range(8))
    await owing.settle()
    assert await job.result("0s") == list(range(8))


@pytest.mark.parametrize("failures", [1, 99])
async def test_after_a_chunk_is_cut_short_no_child_that_ended_runs_again(
    owing, monkeypatch, failures
):
    runs, start, cuts = Counter(), inline.InlineRuns._start, []

    def start_some(self, place):
        if place == 5:
            cuts.append(place)
            raise DoNotRetry("for good") if failures > 1 else OSError("killed")
        start(self, place)

    monkeypatch.setattr(inline.InlineRuns, "_start", start_some)
    row = owing.task("row")(lambda ctx, n: runs.update([n]) or n)
    job = await start_map(owing, row, range(12))
    await owing.drain(within="10m")
    assert (await job.result("0s"), set(runs.values()), cuts) == (list(range(12)), {1}, [5])


async def test_a_cancel_reaches_children_that_wait_and_those_not_begun(open_site, monkeypatch):
    monkeypatch.setattr(child_plans, "MOST_IN_A_CHUNK", 10)
    site, begun = await open_site("    tasks: {row: {rate: 4/h}}\n"), set()
    row = site.task("row")(lambda ctx, n: begun.add(n) or n < 2 or ctx.wait_for("never"))
    job = await start_map(site, row, range(30))
    await site.settle()
    assert await children_of(site, job) == {"done": 2, "waiting": 2, "queued": 26}
    await job.cancel()
    await site.drain(within="3h")
    assert (len(begun), await children_of(site, job)) == (4, {"done": 2, "cancelled": 28})


async def test_large_items_and_results_and_several_plans(owing, monkeypatch):
    row = owing.task("row")(lambda ctx, text: text * 3)
    items = [f'{n}"é' * (40_000 if n == 5 else 500) for n in range(60)]
    items[5] = "x" * 81_000

    @owing.task("all")
    async def everything(ctx):
        return await ctx.map("rows", row, items) == [item * 3 for item in items]

    monkeypatch.setattr("fedify_netlify.tasks.children.PLANNED_A_STEP", 25)
    job = await everything.enqueue()
    await owing.settle()
    assert await job.result("0s") is True


async def test_a_task_with_no_retries_shares_nothing(open_site):
    site, states = await open_site("    tasks: {row: {retries: 0}}\n"), set()

    @site.task("row")
    async def row(ctx, n: int):
        states.add((await row.job(ctx.message_id).status()).state)

    job = await start_map(site, row, range(8))
    await site.settle()
    assert (await job.result("0s"), states) == ([None] * 8, {"running"})
