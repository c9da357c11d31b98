"""The less usual ways to run things side by side in a job."""

import asyncio
import contextlib
import itertools

import anyio
import pytest

from fedify_netlify.errors import JobFailedError
from tests.jobs.running import Customer, finish


@pytest.fixture
async def shop(open_shop):
    return await open_shop(jobs="jobs: {store: main, keep: 30d}")


@pytest.mark.parametrize("form", ["method", "key"])
async def test_as_completed_gives_each_branch_its_own_result(shop, form):
    keys, runs, junk = itertools.count(), [], []

    async def job(ctx):
        async def one(customer):
            if form == "method":
                return customer.id, await ctx.step("charge", customer.charge, 100)
            key = await ctx.step("key", keys.__next__)
            return customer.id, await ctx.step("charge", str, (customer.id, key))

        work = [one(Customer(n)) for n in range(8)]
        junk.append(work)  # Other addresses in each run, as in another process.
        runs.append(dict([await next_ for next_ in asyncio.as_completed(work)]))
        await ctx.sleep("1h")

    await finish(shop, job)
    assert runs[1] == runs[0]


async def test_the_set_from_asyncio_wait_fails_no_job(shop):
    junk = []

    async def job(ctx):
        tasks = [asyncio.create_task(ctx.step("fetch", str, n)) for n in range(8)]
        junk.append(tasks)
        done, _ = await asyncio.wait(tasks)
        await ctx.step("save", len, [task.result() for task in done])
        await ctx.sleep("1h")

    await finish(shop, job)


@pytest.mark.fault("J1")
@pytest.mark.parametrize("form", ["worker", "event"])
async def test_a_failure_that_another_branch_acted_on_stands(shop, form):
    log = []

    def once_flaky(what):
        log.append(what)
        if log.count(what) == 1 and what != "refund":
            raise OSError

    async def job(ctx):
        queue, failed, shipped = asyncio.Queue(), [], asyncio.Event()

        async def worker():
            while True:
                order = await queue.get()
                try:
                    await ctx.step("ship", once_flaky, "ship")
                except OSError:
                    failed.append(order)
                queue.task_done()

        async def ship():
            await ctx.step("ship", once_flaky, "ship")
            shipped.set()

        task = asyncio.create_task(worker() if form == "worker" else ship())
        if form == "worker":
            queue.put_nowait(7)
            await queue.join()
        else:
            await asyncio.wait([task])
            failed = not shipped.is_set()
        if failed:
            await ctx.step("refund", once_flaky, "refund")
        await ctx.step("mail", once_flaky, "mail")
        task.cancel()

    await finish(shop, job)
    assert log == ["ship", "refund", "mail", "mail"]


async def test_anyios_timeout_ends_a_wait(shop):
    async def job(ctx):
        with anyio.move_on_after(3600) as scope:
            await ctx.wait_for("never")
        return scope.cancelled_caught

    assert await finish(shop, job) is True


async def test_anyios_timeout_of_a_step_is_replayed(shop):
    log = []

    async def ship():
        log.append("ship")
        await asyncio.sleep(1 if len(log) == 1 else 0)

    async def job(ctx):
        with anyio.move_on_after(0.2) as scope:
            await ctx.step("ship", ship)
        if scope.cancelled_caught:
            await ctx.step("refund", lambda: log.append("refund"))
        await ctx.sleep("1h")
        return scope.cancelled_caught

    assert (await finish(shop, job), log) == (True, ["ship", "refund"])


async def shielded(ctx):
    await asyncio.shield(ctx.sleep("1d"))


async def anyio_group(ctx):
    async with anyio.create_task_group() as group:
        group.start_soon(ctx.sleep, "1d")


async def bare_future(ctx):
    future = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(ctx.wait_for("go"))
    task.add_done_callback(lambda _: future.done() or future.set_result(1))
    await future


async def generator(ctx):
    async def results():
        for next_ in asyncio.as_completed([ctx.sleep("1d")]):
            yield await next_

    async for _ in results():
        pass


async def group_in_a_context_manager(ctx):
    @contextlib.asynccontextmanager
    async def pool():
        async with asyncio.TaskGroup() as group:
            yield group

    async with pool() as group:
        group.create_task(ctx.sleep("1d"))


@pytest.mark.parametrize(
    "function", [shielded, anyio_group, bare_future, generator, group_in_a_context_manager]
)
async def test_a_job_that_only_waits_is_suspended(shop, function):
    job = await shop.task("job")(function).enqueue()
    await asyncio.wait_for(shop.settle(), 60)
    assert (await job.status()).state == "waiting"


async def test_as_completed_refuses_what_has_no_order(shop):
    async def job(ctx):
        sleeping = ctx.sleep("1d")
        with contextlib.closing(sleeping):
            list(asyncio.as_completed({sleeping}))

    with pytest.raises(JobFailedError, match="Give asyncio.as_completed a list"):
        await finish(shop, job)


@pytest.mark.parametrize("return_exceptions", [False, True])
async def test_a_failure_that_nothing_acted_on_is_retried_while_others_went_on(
    shop, return_exceptions
):
    tried = []

    def send(n):
        tried.append(n)
        if tried == [0]:
            raise OSError

    async def job(ctx):
        turn = asyncio.Semaphore(1)

        async def one(n):
            async with turn:
                await ctx.step("send", send, n)

        ends = await asyncio.gather(*map(one, range(3)), return_exceptions=return_exceptions)
        for error in filter(None, ends):
            raise error

    await finish(shop, job)
    assert sorted(tried) == [0, 0, 1, 2]


async def test_a_timeout_does_not_count_while_its_step_waits_for_a_new_invocation(
    shop, monkeypatch
):
    monkeypatch.setattr("fedify_netlify.jobs.run.Run.is_late", True)

    async def job(ctx):
        async def quick():
            await ctx.step("first", asyncio.sleep, 0)
            async with asyncio.timeout(0.5):
                return await ctx.step("second", asyncio.sleep, 0, "in time")

        return await asyncio.gather(quick(), ctx.step("slow", asyncio.sleep, 1))

    assert await finish(shop, job) == ["in time", None]
