"""A map whose children share invocations."""

import asyncio
import subprocess
import sys
import time
from bisect import bisect_left
from collections import Counter

import pytest

from fedify_netlify import DoNotRetry, operations
from fedify_netlify.errors import ChildFailedError
from fedify_netlify.invocation.pipeline import Pipeline
from fedify_netlify.jobs.inline_entry import InlineEntry
from fedify_netlify.tasks import child_plans, inline
from tests.durable.conftest import YAML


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
        await site.drain(within="47m")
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
    runs, places, cuts = Counter(), {}, []

    def start_some(jobs, job_id):
        if (place := places.setdefault(job_id, len(places))) == 5:
            cuts.append(place)
            raise DoNotRetry("for good") if failures > 1 else OSError("killed")
        return InlineEntry(jobs, job_id)

    monkeypatch.setattr(inline, "InlineEntry", start_some)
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


async def test_a_chunk_that_dies_starts_no_child_again_even_if_it_is_retried(
    open_site, monkeypatch
):
    site = await open_site("    jobs: {keep: 1h}\n    tasks: {row: {rate: 2/h}}\n")
    runs, run, outages = Counter(), inline.InlineRuns.run, [DoNotRetry("its database is down")]

    async def run_or_fail(self, *arguments):
        if len(runs) >= 6 and outages:
            raise outages.pop()
        return await run(self, *arguments)

    monkeypatch.setattr(inline.InlineRuns, "run", run_or_fail)
    await start_map(site, site.task("row")(lambda ctx, n: runs.update([n])), range(10))
    await site.drain(within="8h")
    [letter] = await operations.list_dead_letters(site.site)
    await operations.retry_dead_letters(site.site, [letter])
    await site.drain(within="8h")
    assert runs == Counter(range(10))


async def test_a_child_finds_itself_and_its_hook_gets_its_error_once(owing):
    told = []
    owing.site.federation("main").on_task_failure(lambda ctx, failure: told.append(failure.error))

    @owing.task("row")
    async def row(ctx, n: int) -> str:
        if not n:
            raise DoNotRetry("bad row")
        return (await row.job(ctx.message_id).status()).state

    job = await start_map(owing, row, range(8), return_exceptions=True)
    await owing.settle()
    assert (await job.result("0s"))[1:] == ["running"] * 7
    assert ([type(error) for error in told], len(owing.platform.dead_letters)) == ([DoNotRetry], 1)


async def test_a_parent_sees_progress_and_failures_before_a_chunk_ends(open_site):
    site = await open_site("    tasks: {row: {rate: 1/h, retries: 1}}\n")

    @site.task("row")
    async def row(ctx, n: int):
        if n == 5:
            raise DoNotRetry("bad row")

    job = await start_map(site, row, range(100))
    await site.drain(within="4h")
    assert 0 < (await job.status()).progress.done <= 4
    await site.drain(within="10h")
    assert "bad row" in (await job.status()).error


async def test_a_map_in_a_chunk_keeps_its_keys_apart(open_site):
    site = await open_site("    tasks: {row: {rate: {limit: 10/h, key: tenant}}}\n")
    begun, rows = set(), [{"tenant": "large"}] * 50 + [{"tenant": "small"}]
    row = site.task("row")(lambda ctx, item: begun.add(item["tenant"]))
    file = site.task("file")(lambda ctx, n: n or ctx.map("rows", row, rows))
    await start_map(site, file, range(8))
    await site.settle()
    assert begun == {"large", "small"}


async def test_two_maps_share_one_place_with_no_time_passing(open_site):
    site, runs = await open_site("    tasks: {row: {concurrency: 1}}\n"), []

    @site.task("row")
    async def row(ctx, n: int):
        runs.append(n)
        await asyncio.sleep(0.01)

    await site.task("all")(lambda ctx: ctx.map("rows", row, range(8))).enqueue_many([None, None])
    await site.settle()
    assert sorted(runs) == sorted([*range(8)] * 2)


DJANGO_APP = """
import asyncio, django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections
from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}})
django.setup()
site, used = load(), []
federation = site.federation("main")

@federation.task("row")
async def row(ctx, n: int):
    used.append(await sync_to_async(lambda: connections["default"])())

async def main():
    async with LocalPlatform(site) as platform:
        await federation.task("all")(lambda ctx: ctx.map("rows", row, range(8))).enqueue()
        await platform.settle()
    print(len(set(map(id, used))))
"""


def test_async_children_have_django_connections_of_their_own(tmp_path):
    (tmp_path / "app.py").write_text(DJANGO_APP)
    (tmp_path / "fedify-netlify.yaml").write_text(YAML.replace("tests.durable.conftest", "app"))
    command = [sys.executable, "-c", "import app, asyncio; asyncio.run(app.main())"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "8\n"


async def test_a_digest_of_two_thousand_takes_few_invocations(open_site, requests, monkeypatch):
    site = await open_site("    tasks: {mail: {rate: 10/s}}\n")
    invocations, handle, times = [], Pipeline.handle, []
    monkeypatch.setattr(Pipeline, "handle", lambda *call: invocations.append(1) or handle(*call))

    @site.task("mail")
    async def mail(ctx, n: int):
        times.append(ctx.now().timestamp())

    job = await start_map(site, mail, range(2000))
    await site.drain(within="4m")
    assert await job.result("0s") == [None] * 2000
    assert times[-1] - times[0] < 2000 / 9
    assert 8 < len(invocations) <= 100
    assert len(requests) <= 4000
