"""Faults that the simulation found, each brought about directly."""

import pytest

from fedify_netlify import DoNotRetry, Verdict, WorkloadEvent, operations
from fedify_netlify.backends.netlify.driver import NetlifyDriver
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import ServiceError
from fedify_netlify.jobs import family
from fedify_netlify.throttling import places
from tests.durable.test_mending import retry_dead_letters


def intercept(owing, instead):
    """`instead` is given each event of a message, and the real handler."""
    handle = owing.site.handler("main")

    async def consume(event):
        return await (instead(event, handle) if "message" in event.event_data else handle(event))

    owing.platform.add_consumer("fedify:queue", consume)


async def assert_all_leaves(owing):
    await owing.drain(within="40d")
    assert not {"job", "job-state", "owed", "throttled"} & set(await owing.kinds_stored())


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_job_that_died_unseen_is_found_while_its_notice_is_late(owing, key):
    lost = []

    async def die_and_lose_notices(event, handle):
        if "died" not in event.event_data:
            return Verdict("dead-letter", "no verdict")
        lost.append(event)
        return await handle(event) if len(lost) > 2 else Verdict("done")

    intercept(owing, die_and_lose_notices)
    job = await owing.task("mail")(lambda ctx: None).enqueue(ordering_key=key)
    await owing.settle()
    states = []
    for _ in range(10):
        await owing.live(5)
        states.append((await job.status()).state)
    assert (states[0], states[-1], len(lost)) == ("queued", "failed", 3)
    await assert_all_leaves(owing)


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_failed_job_whose_verdict_went_nowhere_gets_its_dead_letter(owing, key):
    verdicts, runs = [], []

    async def lose_the_first(event, handle):
        verdicts.append(await handle(event))
        return verdicts[-1] if verdicts[1:] else Verdict("done")

    @owing.task("pay")
    async def pay(ctx):
        runs.append(1)
        if len(runs) == 1:
            raise DoNotRetry("declined")

    intercept(owing, lose_the_first)
    job = await pay.enqueue(ordering_key=key)
    await owing.settle()
    assert owing.platform.dead_letters == []
    await owing.live(60)
    [letter] = await operations.list_dead_letters(owing.site)
    assert "declined" in letter.reason
    assert ((await job.status()).state, runs) == ("failed", [1])
    assert "owed" not in await owing.kinds_stored()
    await (job.retry() if key else retry_dead_letters(owing.site))
    await owing.settle()
    assert (await job.status()).state == "done"


async def test_a_job_that_was_woken_in_place_of_its_parked_copy_leaves(owing, monkeypatch):
    @owing.task("wait")
    async def wait(ctx, is_second: bool):
        if is_second:
            await ctx.wait_for("go", timeout="20m")

    async def lose(*arguments):
        pass

    await wait.enqueue(False, ordering_key="k", delay="1m")
    job = await wait.enqueue(True, ordering_key="k")
    await owing.settle()
    with monkeypatch.context() as patch:
        patch.setattr(Waiting, "send", lose)
        owing.platform.clock.advance("1m")
        await owing.settle()
        assert (await job.status()).state == "waiting"
        await job.send("go")
        await owing.settle()
    assert (await job.status()).state == "done"
    await assert_all_leaves(owing)


def test_a_wake_up_and_its_jobs_own_event_each_have_a_place_in_line():
    def place(**more):
        message = {"type": "task", "started": "2027-01-01T00:00:00.000Z", **more}
        data = {"message": message, "orderingKey": "k", "orderingSequence": 1}
        return places.place_of(WorkloadEvent("fedify:queue", "id", data, 0))

    own, wake_up = place(), place(wakeAt=1)
    assert own != wake_up
    assert places.occupant(own) == places.occupant(wake_up) == places.turn_name("k", 1)


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("store_fails_too", [False, True])
async def test_children_that_a_failed_parent_never_sent_still_end(
    open_site, monkeypatch, count, store_fails_too
):
    owing, ran = await open_site("    retries: {max: 0}\n"), []
    child = owing.task("child")(lambda ctx, n: ran.append(n))
    enqueue, read_each, refused = NetlifyDriver.enqueue, family.read_each, []

    async def refuse_once(*arguments, **options):
        monkeypatch.setattr(NetlifyDriver, "enqueue", enqueue)
        raise ServiceError("refused")

    async def fail_once(*arguments):
        monkeypatch.setattr(family, "read_each", read_each)
        refused.append(arguments)
        raise ServiceError("refused")

    @owing.task("parent")
    async def parent(ctx):
        monkeypatch.setattr(NetlifyDriver, "enqueue", refuse_once)
        await ctx.map("all", child, range(count))

    if store_fails_too:
        monkeypatch.setattr(family, "read_each", fail_once)
    job = await parent.enqueue()
    await owing.live(30)
    assert ((await job.status()).state, sorted(ran)) == ("failed", [*range(count)])
    assert bool(refused) == store_fails_too
    await assert_all_leaves(owing)


async def test_a_parent_that_fails_later_sends_its_children_nothing_more(owing):
    events = []

    async def count(event, handle):
        events.append(event.event_data["message"]["taskName"])
        return await handle(event)

    @owing.task("child")
    async def child(ctx, n: int):
        if n:
            raise DoNotRetry("no")
        await ctx.wait_for("go")

    intercept(owing, count)
    job = await owing.task("parent")(lambda ctx: ctx.map("all", child, [0, 1])).enqueue()
    await owing.live(10)
    assert ((await job.status()).state, events.count("child")) == ("failed", 2)


async def test_a_cancelled_child_that_was_never_sent_leaves(owing, monkeypatch):
    child = owing.task("child")(lambda ctx, n: n)

    async def refuse(*arguments, **options):
        raise ServiceError("refused")

    job = await owing.task("parent")(lambda ctx: ctx.map("all", child, [0, 1])).enqueue(delay="1m")
    monkeypatch.setattr(NetlifyDriver, "enqueue", refuse)
    owing.platform.clock.advance("1m")
    await owing.settle()
    await job.cancel()
    await owing.settle()
    assert len((await operations.list_jobs(owing.site, state="cancelled")).jobs) == 3
    await assert_all_leaves(owing)
