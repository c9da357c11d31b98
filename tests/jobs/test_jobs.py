import asyncio
import inspect
import threading
from datetime import UTC, datetime, timedelta

import pytest

from fedify_netlify import ConfigError, DoNotRetry, Federation, Snooze, blocking, load
from fedify_netlify.errors import (
    JobCancelledError,
    JobFailedError,
    JobNotFoundError,
    JobTimeoutError,
    PayloadTooLargeError,
)
from fedify_netlify.export.workload_config import workload_config
from fedify_netlify.federation import encode_task_data
from fedify_netlify.operations import list_dead_letters, retry_dead_letters
from fedify_netlify.operations.kv import collect_garbage
from tests.support.federation import ListQueue

module_federation = Federation(ListQueue(), base_url="https://shop.example")


@module_federation.task("add")
@module_federation.task("plus")
async def add(ctx, number: int) -> int:
    """Adds one."""
    return number + 1


async def test_a_task_stands_in_for_its_function():
    assert (await add(None, 1), await add(None, number=2)) == (2, 3)
    assert (add.name, add.__name__, add.__doc__) == ("add", "add", "Adds one.")
    assert list(inspect.signature(add).parameters) == ["ctx", "number"]
    assert await module_federation.enqueue_task(add, 1)


async def test_at_and_priority_reach_the_event(shop):
    task = shop.task("later")(lambda ctx, payload: None)
    at = datetime.fromtimestamp(shop.platform.clock.now(), UTC) + timedelta(minutes=5)
    job = await task.enqueue(1, at=at, priority=20)
    [event] = [e for state in ("delayed", "hibernating") for e in shop.platform.events(state)]
    assert (event["delayUntilTime"], event["priority"]) == (at.timestamp() * 1000, 20)
    assert (await job.status()).due_at == at
    for options, complaint in (
        ({"at": datetime.now()}, "needs a time zone"),
        ({"at": at, "delay": "1s"}, "not both"),
        ({"priority": 51}, "from -50 to 50"),
        ({"dealy": "1s"}, "dealy"),
    ):
        with pytest.raises((TypeError, ValueError), match=complaint):
            await task.enqueue(1, **options)
    with pytest.raises(PayloadTooLargeError):
        await task.enqueue("x" * 600_000)
    assert len(await shop.stored("job")) == 1
    with pytest.raises(TypeError, match="no priorities"):
        await add.enqueue(1, priority=1)


async def test_without_jobs_each_call_says_what_to_add(open_shop):
    shop = await open_shop(jobs="")
    job = await shop.task("sleepy")(lambda ctx: ctx.sleep("1h")).enqueue()
    for call in (job.status, job.result, job.cancel, lambda: job.send("x")):
        with pytest.raises(ConfigError, match="keeps no record of its jobs. In the YAML"):
            await call()
    await shop.settle()
    assert "leave out `jobs: false`" in shop.platform.dead_letters[0]["reason"]
    assert await shop.stored("job") == []


async def test_a_failed_job_has_its_traceback_tells_the_hook_and_resumes_when_retried(shop):
    told, charges, broken = [], [], [True]
    shop.federation.on_task_failure(lambda ctx, failure: told.append(failure))

    @shop.task("pay")
    async def pay(ctx, amount: int) -> str:
        await ctx.step("charge", charges.append, amount)
        if broken:
            raise KeyError("receipt")
        return "paid"

    job = await pay.enqueue(5)
    await shop.settle()
    status = await job.status()
    assert (status.state, status.error, told) == ("queued", "KeyError: 'receipt'", [])
    with pytest.raises(JobTimeoutError, match="still queued after 20ms"):
        await job.result("20ms")
    await shop.drain()
    status = await job.status()
    assert (status.state, status.attempts) == ("failed", 3)
    assert 'raise KeyError("receipt")' in status.traceback
    assert status.traceback.splitlines()[1].endswith("in pay"), "our own frames are left out"
    with pytest.raises(JobFailedError, match="KeyError"):
        await job.result()
    [failure] = told
    assert (failure.task, failure.job_id, failure.payload) == ("pay", job.id, 5)
    assert isinstance(failure.error, KeyError)
    assert not await job.cancel()

    shop.platform.clock.advance("2d")
    with pytest.raises(JobNotFoundError):
        await job.status()
    broken.clear()
    await retry_dead_letters(shop.site, await list_dead_letters(shop.site))
    await shop.drain()
    assert (await job.result(), charges) == ("paid", [5])


@pytest.mark.parametrize("state", ["delayed", "parked", "sleeping", "retrying"])
async def test_a_cancelled_job_frees_its_key_at_once(shop, state):
    ran = []

    @shop.task("work")
    async def work(ctx, what: str):
        if what == "retrying":
            raise OSError
        if what == "sleeping":
            await ctx.sleep("3d")
        if what == "gate":
            await ctx.wait_for("open")
        ran.append(what)

    gate = await work.enqueue("gate", ordering_key="k") if state == "parked" else None
    job = await work.enqueue(state, ordering_key="k", delay="3d" if state == "delayed" else None)
    await work.enqueue("next", ordering_key="k")
    await shop.settle()
    assert await load(shop.site.path).federation("main").job(job.id).cancel()
    if gate:
        await gate.send("open")
    await shop.settle()
    assert ran[-1] == "next"
    with pytest.raises(JobCancelledError):
        await job.result()
    await shop.drain()
    assert (ran, shop.platform.dead_letters) == (["gate"] * bool(gate) + ["next"], [])
    shop.platform.clock.advance("1h")
    assert await shop.stored("job") == []


@pytest.mark.parametrize("style", ["async", "plain"])
async def test_a_running_job_keeps_its_key_until_a_cancel_has_stopped_it(shop, style, monkeypatch):
    monkeypatch.setattr("fedify_netlify.jobs.run.LOOK_SECONDS", 0.02)
    log, started, released = [], threading.Event(), threading.Event()

    async def endless(ctx):
        try:
            started.set()
            await asyncio.sleep(20)
        finally:
            log.append("stopped")

    def plain(ctx):
        try:
            started.set()
            released.wait(20)
            ctx.step("one", int)
            ctx.step("two", log.append, "went on")
        finally:
            log.append("stopped")

    job = await shop.task("job")(endless if style == "async" else plain).enqueue(ordering_key="k")
    await shop.task("next")(lambda ctx: log.append("next")).enqueue(ordering_key="k")
    await asyncio.to_thread(started.wait, 20)
    assert await job.cancel()
    released.set()
    await shop.settle()
    assert (log, (await job.status()).state) == (["stopped", "next"], "cancelled")


async def test_a_skipped_job_fails_and_does_not_run_out_of_order(shop):
    job = await shop.task("wait")(lambda ctx: ctx.wait_for("go")).enqueue(ordering_key="k")
    await shop.settle()
    await shop.site.queues["main"].skip_ordering_sequence("k", 1)
    await job.send("go")
    await shop.settle()
    with pytest.raises(JobFailedError, match="went on without it"):
        await job.result("0s")
    await shop.drain()
    assert len(shop.platform.dead_letters) == 1


async def test_a_record_outlasts_keep_until_its_job_ends_and_gc_removes_it(shop):
    job = await shop.task("slow")(lambda ctx: ctx.sleep("400d")).enqueue()
    await shop.drain(within="399d")
    assert (await job.status()).state == "waiting"
    await shop.drain(within="1d59m")
    assert (await job.status()).state == "done"
    await shop.drain(within="1m")
    with pytest.raises(JobNotFoundError, match="keep"):
        await job.cancel()
    assert (await collect_garbage(shop.store, "remove", writers_stopped=True)).removed == 1


async def test_another_producers_message_becomes_a_job(shop):
    ran = []
    shop.task("note")(lambda ctx, text: ran.append(text) or ctx.message_id)
    lean = {"type": "task", "baseUrl": "https://shop.example", "taskName": "note"}
    for members in ({"id": "one"}, {"id": "one"}, {}, {}):
        await shop.federation.queue.enqueue({**lean, "data": encode_task_data("a"), **members})
        await shop.settle()
    await shop.federation.queue.enqueue({**lean, "id": "one", "data": encode_task_data("b")})
    await shop.settle()
    assert (ran, await shop.federation.job("one").result()) == (["a"] * 3, "one")
    assert "another job has the id one" in shop.platform.dead_letters[0]["reason"]
    for unknown in ("", "nope", "x" * 5000, "\0"):
        with pytest.raises(JobNotFoundError):
            await shop.federation.job(unknown).status()


async def test_a_taken_deduplication_key_gives_the_first_job(shop):
    task = shop.task("echo")(lambda ctx, value: value)
    first, second = [await task.enqueue(value, deduplication_key="once") for value in (1, 2)]
    await shop.settle()
    assert (first.duplicate, second.duplicate, await second.result()) == (False, True, 1)


async def test_the_blocking_api(shop):
    @shop.task("ask")
    def ask(ctx, question: str) -> str:
        assert ctx.federation.job(ctx.message_id).status().state == "running"
        return question + ctx.wait_for("answer")

    def use():
        [job] = ask.blocking.enqueue_many(iter(["why? "]))
        federation = blocking.load(shop.site.path).federation("main")
        assert federation.job(job.id).send("answer", "because")
        return job.result("20s"), federation.task("ask")(ask).enqueue("x", delay="1h").cancel()

    assert await asyncio.to_thread(use) == ("why? because", True)


@pytest.mark.parametrize("jobs", ["", "jobs: {store: main}"])
@pytest.mark.parametrize("key", [None, "k"])
async def test_each_task_has_its_own_retries_and_timeout(open_shop, jobs, key):
    tasks = "tasks: {never: {retries: 0}, often: {retries: 5}, slow: {timeout: 20ms, retries: 1}}"
    shop = await open_shop(tasks, jobs=jobs)
    attempts, told = {}, {}

    async def work(ctx, name):
        attempts.setdefault(name, []).append(ctx.attempt)
        if name == "slow":
            await asyncio.sleep(20)
        if name == "snoozes" and len(attempts[name]) < 6:
            raise Snooze("1m")
        raise (DoNotRetry if name == "snoozes" else OSError)(name)

    @shop.federation.on_task_failure
    async def hook(ctx, failure):
        told.setdefault(failure.task, []).append(failure.reason)
        raise RuntimeError("a broken hook changes nothing")

    for name in ("usual", "never", "often", "slow", "snoozes"):
        await shop.task(name)(work).enqueue(name, ordering_key=key)
    await shop.drain()
    counts = {"usual": 3, "never": 1, "often": 6, "slow": 2}
    assert attempts == {name: list(range(n)) for name, n in counts.items()} | {"snoozes": [0] * 6}
    assert {name: len(reasons) for name, reasons in told.items()} == dict.fromkeys(attempts, 1)
    assert float(told["slow"][0].removeprefix("the handler was cancelled after ")[:-2]) <= 0.02
    assert len(shop.platform.dead_letters) == 5
    assert workload_config(shop.site.queue_configs["main"]).max_retries == 5


async def test_a_job_that_uses_the_functions_whole_time_is_recorded(open_shop):
    shop = await open_shop("tasks: {stuck: {retries: 0}}", function_timeout="4s")

    @shop.task("stuck")
    async def stuck(ctx):
        await asyncio.sleep(20)

    job = await stuck.enqueue()
    await shop.settle()
    with pytest.raises(JobFailedError, match="cancelled after"):
        await job.result("20s")
