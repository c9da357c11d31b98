"""A task's `debounce`."""

import asyncio

import pytest

from fedify_netlify import DoNotRetry, operations
from fedify_netlify.federation import TaskDataError

YAML = "    tasks: {index: {debounce: {period: 2m, key: document, longest: 10m}}}\n"


@pytest.fixture
async def site(open_site):
    site = await open_site(YAML)
    site.runs = []

    @site.task("index")
    async def index(ctx, edit: dict[str, int]) -> int:
        await ctx.step("index", site.runs.append, (edit["document"], edit["n"]))
        if edit["n"] < 0:
            await ctx.sleep("5m")
        return edit["n"]

    site.index = index
    site.edit = lambda n, document=1, **options: index.enqueue(
        {"document": document, "n": n}, **options
    )
    return site


async def wait(site, seconds):
    site.platform.clock.advance(f"{seconds}s")
    await site.settle()


async def test_the_last_payload_of_each_key_runs_once_after_the_quiet_period(site):
    jobs = []
    for n in range(20):
        jobs.append(await site.edit(n))
        await wait(site, 10)
    await site.edit(7, document=2)
    assert (site.runs, len({job.id for job in jobs})) == ([], 1)
    await site.drain(within="3m")
    assert (sorted(site.runs), await jobs[0].result("0s")) == ([(1, 19), (2, 7)], 19)


async def test_edits_that_never_stop_run_at_the_longest_wait(site):
    for n in range(15):
        await site.edit(n)
        await wait(site, 60)
    await site.drain(within="5m")
    assert site.runs == [(1, 9), (1, 14)]


async def test_an_edit_during_the_run_or_after_a_cancel_is_not_lost(site):
    await site.edit(-1)
    await wait(site, 130)
    cancelled = await site.edit(2)
    assert await cancelled.cancel()
    await site.edit(3)
    await site.drain(within="10m")
    assert site.runs == [(1, -1), (1, 3)]


async def test_edits_at_one_moment_and_from_other_producers_run_once(site):
    await asyncio.gather(*(site.edit(1) for _ in range(5)))
    site.lose_events()
    await site.edit(2, priority=1)
    await site.live(20)
    assert site.runs == [(1, 2)]


async def test_a_payload_without_the_key_is_refused(site):
    with pytest.raises(TaskDataError, match="lacks 'document'"):
        await site.index.enqueue({"n": 1})


async def test_twenty_edits_take_fifty_requests(site, requests):
    await site.settle()
    requests.clear()
    for n in range(20):
        await site.edit(n)
    site.platform.clock.advance("121s")
    await site.settle()
    assert site.runs == [(1, 19)]
    assert len(requests) <= 50


async def test_the_hook_and_the_report_give_the_payload_that_ran(open_site):
    site, told = await open_site(YAML), []

    @site.task("index")
    async def index(ctx, edit: dict[str, int]):
        raise DoNotRetry("no")

    site.site.federation("main").on_task_failure(lambda ctx, failure: told.append(failure.payload))
    [job, _] = await index.enqueue_many([{"document": 1, "n": n} for n in (1, 2)])
    await site.drain(within="5m")
    shown = await operations.read_job(site.site, job.id)
    assert told == [shown.payload] == [{"document": 1, "n": 2}]


async def test_a_right_last_payload_runs_after_a_wrong_first(open_site):
    site, ran = await open_site(YAML), []
    # As from a process that does not import the task, and so cannot check its payload.
    for n in ("oops", 2):
        await site.site.federation("main").enqueue_task("index", {"document": 1, "n": n})

    @site.task("index")
    async def index(ctx, edit: dict[str, int]):
        ran.append(edit["n"])

    await site.drain(within="5m")
    assert ran == [2]


async def test_an_edit_whose_event_is_overtaken_does_not_replace_a_later_one(site):
    await site.edit(1, delay="1m")
    await site.edit(2, priority=1)
    await site.edit(3, delay="30s")
    await site.live(20)
    assert site.runs == [(1, 3)]
