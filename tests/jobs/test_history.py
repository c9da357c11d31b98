"""What a job does about failures, deploys, retries and mistakes in its code."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from fedify_netlify import Snooze, operations
from fedify_netlify.errors import JobFailedError, JobNotFoundError
from fedify_netlify.federation import Job
from tests.support.internals import tasks_of


class Answer(BaseModel):
    by: str


@dataclass
class Basket:
    items: list


class SdkCharge:
    pass


class Deployable:
    """A task whose code a test replaces, as a deploy does."""

    def __init__(self, shop, function):
        self._definitions = tasks_of(shop.federation).by_name
        self.task = shop.task("job")(function)

    def deploy(self, function):
        self._definitions["job"].function = function


@pytest.fixture
async def shop(open_shop):
    return await open_shop(jobs="jobs: {store: main, keep: 30d}")


@pytest.fixture
def log():
    return []


@pytest.fixture
def act(log):
    def act(*what):
        log.append(" ".join(map(str, what)))
        return log[-1]

    return act


def refuse(*_):
    raise OSError("refused")


@pytest.mark.fault("J3")
@pytest.mark.parametrize("style", ["async", "plain"])
async def test_nothing_starts_while_a_job_unwinds_whatever_it_catches(shop, act, log, style):
    async def stubborn(ctx):
        while True:
            try:
                await ctx.wait_for("go")
                return
            except BaseException:
                try:  # noqa: SIM105 - as people write it
                    await ctx.step("caught", act, "caught")
                except BaseException:
                    pass

    def plain(ctx):
        try:
            ctx.wait_for("go")
        except:  # noqa: E722 - as people write it
            ctx.step("caught", act, "caught")

    job = await shop.task("job")(stubborn if style == "async" else plain).enqueue()
    await shop.settle()
    assert ((await job.status()).state, log) == ("waiting", [])
    await job.send("go")
    await shop.settle()
    assert ((await job.status()).state, log) == ("done", [])


async def test_a_branch_that_does_its_own_io_is_waited_for_before_the_job_sleeps(shop, act, log):
    @shop.task("job")
    async def job(ctx):
        async def mail(to, reads):
            for _ in range(reads.pop()):
                await ctx.stores["main"].get(("address", to))
                await asyncio.to_thread(int)
            sent = await ctx.step("mail", lambda: act("mail"))
            return to, sent, await ctx.step("note", act, to)

        return await asyncio.gather(ctx.wait_for("go"), mail("ann", slow), mail("bob", quick))

    # Each run sees them in another order.
    slow, quick = [0, 5], [5, 0]
    started = await job.enqueue()
    await shop.settle()
    assert sorted(log) == ["ann", "bob", "mail", "mail"]
    await started.send("go", 1)
    await shop.settle()
    assert await started.result("0s") == [1, ("ann", "mail", "ann"), ("bob", "mail", "bob")]
    assert len(log) == 4


async def test_a_timeout_outlasts_a_wait_and_a_pause_is_not_repeated(shop, act, log):
    @shop.task("job")
    async def job(ctx):
        started = asyncio.get_running_loop().time()
        await asyncio.sleep(0.3)
        log.append(asyncio.get_running_loop().time() - started >= 0.29)
        try:
            async with asyncio.timeout(3600):
                await ctx.wait_for("never")
        except TimeoutError:
            return ctx.now()

    started = await job.enqueue()
    await shop.drain(within="2h")
    assert (
        round((await started.result("0s") - (await started.status()).started_at).seconds / 60) == 60
    )
    assert len(log) == 2
    assert log[0]


async def test_a_failure_behind_a_semaphore_or_an_unawaited_task_is_still_retried(shop, act, log):
    def flaky(name):
        if log.count(act(name)) == 1 and name in "ad":
            raise OSError

    @shop.task("job")
    async def job(ctx):
        turns = asyncio.Semaphore(1)

        async def one(name):
            async with turns:
                await ctx.step("one", flaky, name)

        await asyncio.gather(*map(one, "abc"))
        aside = asyncio.create_task(ctx.step("aside", flaky, "d"))
        await ctx.sleep("1m")
        await ctx.step("more", act, "e")
        await aside

    started = await job.enqueue()
    await shop.drain()
    await started.result("0s")
    assert "".join(log) == "aabcded"


async def test_a_failure_that_was_handled_and_raised_again_is_not_retried_in_vain(shop, act, log):
    ship = [refuse]

    @shop.task("job")
    async def job(ctx):
        try:
            await ctx.step("ship", lambda: ship[0]("shipped"))
        except OSError:
            await ctx.step("refund", act, "refunded")
            raise

    started = await job.enqueue()
    await shop.drain()
    status = await started.status()
    assert (status.state, status.attempts, log) == ("failed", 1, ["refunded"])
    assert "acted on this failure of the step 'ship'" in status.error
    ship[0] = act
    assert await started.retry()
    await shop.drain()
    assert ((await started.status()).state, log) == ("failed", ["refunded"])
    with pytest.raises(ValueError, match="no step 'shp'. It has recorded 'ship', 'refund'"):
        await started.retry("shp")
    assert await started.retry("ship")
    assert not await started.retry()
    await shop.drain()
    assert ((await started.status()).state, log) == ("done", ["refunded", "shipped"])


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_retry_outlives_the_event_that_still_sleeps_for_the_job(shop, act, log, key):
    mail = [refuse]

    @shop.task("job")
    async def job(ctx):
        await ctx.step("charge", act, "charged")
        await ctx.wait_for("go", timeout="9d")
        await ctx.step("mail", lambda: mail[0]("mailed"))
        await ctx.sleep("20d")

    started = await job.enqueue(ordering_key=key)
    await shop.settle()
    await started.send("go")
    await shop.drain(within="5m")
    mail[0] = act
    assert await operations.retry_job(shop.site, started.id)
    await shop.drain(within="20d1m")
    assert ((await started.status()).state, log) == ("done", ["charged", "mailed"])
    assert shop.platform.dead_letters == []


@pytest.mark.fault("J7")
@pytest.mark.parametrize("remedy", ["-> None", "rerun"])
async def test_a_step_whose_value_was_not_kept_runs_again_only_by_name(shop, act, log, remedy):
    def charge() -> SdkCharge:
        act("charged")
        return SdkCharge()

    def mended() -> None:
        act("charged again")

    functions = [charge]
    code = Deployable(shop, lambda ctx: ctx.step("charge", functions[0]))
    job = await code.task.enqueue()
    await shop.drain()
    await operations.retry_dead_letters(shop.site, await operations.list_dead_letters(shop.site))
    await shop.drain()
    with pytest.raises(JobFailedError, match="A SdkCharge would not come back as it is"):
        await job.result("0s")
    code.deploy(lambda ctx: ctx.step("charge", mended))
    await job.retry("charge" if remedy == "rerun" else ())
    await shop.drain()
    assert await job.result("0s") is None
    assert log == ["charged", "charged again"][: 1 + (remedy == "rerun")]


@pytest.mark.fault("J8")
async def test_jobs_of_two_versions_finish_after_a_deploy_and_its_rollback(shop, act, log):
    def renamed(*what):
        return act(*what)

    async def first(ctx, name):
        for _ in range(3):
            await ctx.step("remind", act, name, "Hello")
            await ctx.sleep("1d")
        return name

    async def second(ctx, name):
        for _ in range(3):
            await ctx.step("remind", renamed, name, "Hi")
            await ctx.sleep("1d")
        return name

    code = Deployable(shop, first)
    jobs = [await code.task.enqueue("ann")]
    await shop.drain(within="1h")
    code.deploy(second)
    jobs.append(await code.task.enqueue("bob"))
    await shop.drain(within="1d1h")
    code.deploy(first)
    await shop.drain(within="1d")
    code.deploy(second)
    await shop.drain(within="1d")
    assert [await job.result("0s") for job in jobs] == ["ann", "bob"]
    assert log == ["ann Hello", "bob Hi", "ann Hi", "bob Hi", "ann Hello", "bob Hello"]


@pytest.mark.fault("J8")
async def test_a_race_keeps_its_winner_when_a_deploy_adds_and_removes_steps(shop, act, log):
    async def race(ctx, before):
        async def paid():
            await ctx.step(before, act, before)
            return await ctx.wait_for("paid")

        tasks = [asyncio.create_task(paid()), asyncio.create_task(ctx.sleep("1h"))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await ctx.step("end", act, "shipped" if tasks[0] in done else "expired")
        for _ in range(3):
            await ctx.sleep("1d")

    async def first(ctx):
        await race(ctx, "old")

    async def second(ctx):
        await race(ctx, "new")

    code = Deployable(shop, first)
    job = await code.task.enqueue()
    await job.send("paid")
    await shop.drain(within="2h")
    code.deploy(second)
    await shop.drain(within="2d")
    code.deploy(first)
    await shop.drain(within="1d")
    assert ((await job.status()).state, log) == ("done", ["old", "shipped", "new"])


async def test_a_step_that_a_deploy_removed_gives_its_result_to_no_other(shop, act, log):
    async def first(ctx):
        await ctx.step("mail", act, "welcome")
        await second(ctx)

    async def second(ctx):
        await ctx.sleep("1d")
        return await ctx.step("mail", act, "reminder")

    async def third(ctx):
        await ctx.step("mail", act, "introduction")
        await first(ctx)

    code = Deployable(shop, first)
    removed, added = await code.task.enqueue(), await code.task.enqueue(delay="2h")
    await shop.drain(within="3h")
    code.deploy(second)
    await shop.drain(within="22h")
    assert await removed.result("0s") == "reminder"
    code.deploy(third)
    await shop.drain(within="2h")
    with pytest.raises(JobFailedError, match="Give the step that is new a name of its own"):
        await added.result("0s")


@pytest.mark.fault("J9")
@pytest.mark.parametrize("style", ["async", "plain"])
async def test_a_step_can_enqueue_a_job_and_give_its_handle(shop, act, log, style):
    mail = shop.task("mail")(lambda ctx, to: act(to))

    async def parent(ctx):
        child = await ctx.step("spawn", mail.enqueue, "ann")
        await ctx.sleep("1m")
        assert isinstance(child, Job)
        return await child.result("0s")

    def plain(ctx):
        child = ctx.step("spawn", mail.blocking.enqueue, "ann")
        ctx.sleep("1m")
        return child.result("0s")

    job = await shop.task("parent")(parent if style == "async" else plain).enqueue()
    await shop.drain()
    assert (await job.result("0s"), log) == ("ann", ["ann"])


@pytest.mark.fault("J10")
@pytest.mark.parametrize("key", [None, "k"])
async def test_progress_gives_the_attempts_back(shop, act, log, key):
    def flaky(number):
        if log.count(act(number)) == 1 or number == 9:
            raise OSError

    task = shop.task("job")(lambda ctx, steps: [ctx.step("s", flaky, n) for n in range(steps)])
    done, failed = await task.enqueue(8, ordering_key=key), await task.enqueue(10, delay="20m")
    await shop.drain(within="9m")
    assert ((await done.status()).state, (await done.status()).attempts) == ("done", 9)
    await shop.drain()
    assert ((await failed.status()).state, log.count("9")) == ("failed", 3)
    assert len(shop.platform.dead_letters) == 1


async def test_a_snooze_in_a_step_is_no_failure_to_compensate(shop, act, log):
    def poll():
        if log.count(act("polled")) < 3:
            raise Snooze("5m")

    @shop.task("job")
    async def job(ctx):
        try:
            await ctx.step("poll", poll)
        except Exception:
            await ctx.step("refund", act, "refunded")

    started = await job.enqueue()
    await shop.drain()
    assert ((await started.status()).state, log) == ("done", ["polled"] * 3)


@pytest.mark.fault("J11")
@pytest.mark.parametrize("jobs", ["jobs: {store: main}", ""])
async def test_a_call_without_await_fails_the_attempt_and_names_its_line(open_shop, act, log, jobs):
    shop = await open_shop(jobs=jobs)
    mail = shop.task("mail")(lambda ctx: act("mailed"))

    def plain(ctx):
        mail.enqueue()

    async def in_a_condition(ctx):
        if ctx.wait_for("approved"):
            act("shipped")

    async def before_a_step(ctx):
        ctx.sleep("14d")
        await ctx.step("charge", act, "charged")

    functions = [plain, in_a_condition, before_a_step][: 3 if jobs else 2]
    for function in functions:
        await shop.task(function.__name__)(function).enqueue()
        await shop.settle()
    reasons = [letter["reason"] for letter in shop.platform.dead_letters]
    assert (len(reasons), log) == (len(functions), [])
    for function in functions:
        line = f"test_history.py, line {function.__code__.co_firstlineno + 1}"
        assert any(line in reason and "never awaited" in reason for reason in reasons)


@pytest.mark.fault("J12")
async def test_an_event_of_the_wrong_type_is_set_aside(shop):
    job = await shop.task("ask")(lambda ctx: ctx.wait_for("answer", Answer)).enqueue()
    await job.send("answer", {"by": 7})
    await shop.settle()
    details = await operations.read_job(shop.site, job.id)
    [refused] = [entry for entry in details.timeline if entry.outcome == "refused"]
    assert (details.state, refused.value) == ("waiting", {"by": 7})
    assert "by: Input should be a valid string" in refused.error
    await job.send("answer", Answer(by="mail"))
    await shop.settle()
    assert await job.result("0s") == Answer(by="mail")


@pytest.mark.fault("J13")
async def test_a_deduplication_key_belongs_to_its_task(shop, act, log):
    pay, refund = (shop.task(name)(lambda ctx, what: act(what)) for name in ("pay", "refund"))
    jobs = [await t.enqueue(t.name, deduplication_key="o2") for t in (pay, refund, refund, pay)]
    await shop.settle()
    assert [await job.result("0s") for job in jobs] == ["pay", "refund", "refund", "pay"]
    assert sorted(log) == ["pay", "refund"]


@pytest.mark.fault("J14")
async def test_what_a_step_changes_in_its_arguments_is_changed_in_every_run(shop, log):
    class Order:
        paid = False

    def fill(items, basket, *, order):
        items.append(1)
        basket.items.append(2)
        order.paid = True

    @shop.task("job")
    async def job(ctx):
        items, basket, order = [], Basket([]), Order()
        for _ in range(2):
            await ctx.step("fill", fill, items, basket, order=order)
        log.append((items, basket, order.paid))
        await ctx.sleep("1h")

    await job.enqueue()
    await shop.drain()
    assert log == [([1, 1], Basket([2, 2]), True)] * 2


@pytest.mark.fault("J14")
async def test_another_tasks_job_is_refused_and_long_progress_and_nan_are_shown(shop):
    @shop.task("pay")
    async def pay(ctx):
        await ctx.progress(1, message="x" * 500)
        with pytest.raises(ValueError, match="at most 4,000 characters"):
            await ctx.progress(1, message="x" * 5000)
        return {"mean": math.nan, "count": 0}

    job = await pay.enqueue(delay="1m")
    with pytest.raises(JobNotFoundError, match="of the task 'pay', and not of 'refund'"):
        await shop.task("refund")(lambda ctx: None).job(job.id).cancel()
    await shop.drain()
    details = await operations.read_job(shop.site, job.id)
    assert (details.progress.message, details.result) == ("x" * 500, {"mean": "NaN", "count": 0})


async def test_steps_from_other_threads_fail_at_once_and_say_why(shop, act, log):
    @shop.task("job")
    def job(ctx):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: ctx.step("mail", act, name), "ab"))

    started = await job.enqueue()
    await shop.settle()
    with pytest.raises(JobFailedError, match="comes from another thread"):
        await started.result("0s")
    assert log == []


async def test_a_job_leaves_the_event_loop_as_it_found_it(shop):
    loop, seen = asyncio.get_running_loop(), []

    @shop.task("job")
    async def job(ctx):
        loop.call_soon(lambda: seen.append(set(vars(loop))))
        await asyncio.gather(ctx.step("one", int), asyncio.sleep(0.01))

    before = set(vars(loop))
    await job.enqueue()
    await shop.settle()
    assert seen == [before]
