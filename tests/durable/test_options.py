"""A caller's own id, limits by key and middleware, from the shortest YAML."""

import asyncio
from collections import defaultdict

import pytest

from fedify_netlify import operations
from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.durable.cleaning import clean_for_queue
from fedify_netlify.errors import ConfigError, NetlifyMessageQueueSendError


async def test_an_id_gives_the_same_job_for_as_long_as_its_record_is_kept(owing):
    charges = []

    @owing.task("pay")
    async def pay(ctx, cents: int):
        await ctx.step("charge", charges.append, cents)
        await ctx.sleep("20d")

    first, twin = await asyncio.gather(pay.enqueue(1, id="evt"), pay.enqueue(1, id="evt"))
    other = await owing.task("other")(lambda ctx: None).enqueue(id="evt")
    assert (twin.id, first.duplicate + twin.duplicate, other.duplicate) == (first.id, 1, False)
    for days in ("15d", "10d"):
        await owing.drain(within=days)
        assert (await pay.enqueue(2, id="evt")).id == first.id
    owing.platform.clock.advance("8d")
    assert (await pay.enqueue(3, id="evt")).id != first.id
    await owing.settle()
    assert charges == [1, 3]


async def test_an_enqueue_that_fails_leaves_its_id_free(owing, monkeypatch):
    async def refuse(events):
        return "refused", "no", None

    pay = owing.task("pay")(lambda ctx: "paid")
    with monkeypatch.context() as patch:
        patch.setattr(owing.site.queues["main"].client, "deliver", refuse)
        with pytest.raises(NetlifyMessageQueueSendError):
            await pay.enqueue(id="evt")
    job = await pay.enqueue(id="evt")
    await owing.settle()
    assert (job.duplicate, await job.result("0s")) == (False, "paid")


@pytest.mark.parametrize("loses_events", [False, True])
async def test_one_keys_backlog_delays_no_other_and_leaves_nothing(open_site, loses_events):
    owing = await open_site("    tasks: {row: {rate: {limit: 2/h, key: tenant}}}\n")
    starts = defaultdict(list)
    row = owing.task("row")(lambda ctx, row: starts[row["tenant"]].append(ctx.now().timestamp()))
    await row.enqueue_many([{"tenant": "large"}] * 7 + [{"tenant": "small"}] * 2)
    await owing.settle()
    assert {tenant: len(times) for tenant, times in starts.items()} == {"large": 2, "small": 2}
    [queue] = (await operations.read_status(owing.site)).queues
    assert queue.throttled["row"] >= 4
    if loses_events:
        owing.lose_events()
    await owing.live(6 * 60)
    large = starts["large"]
    assert len(large) == 7
    assert all(later - earlier >= 3600 for earlier, later in zip(large, large[2:], strict=False))
    owing.platform.clock.advance("9d")
    await owing.settle()
    stored = [key[1] async for key, _ in blobs_of(owing)]
    assert not {"key-limits", "throttled", "limits"} & set(stored)


def blobs_of(owing):
    return admin_of(owing.notes.kv).hidden_entries.sizes(("fedify-netlify",))


async def test_concurrency_by_key(open_site):
    owing = await open_site("    tasks: {row: {concurrency: {limit: 1, key: tenant}}}\n")
    running, seen = [], set()

    @owing.task("row")
    async def row(ctx, row: dict[str, str]):
        running.append(row["tenant"])
        seen.add("".join(sorted(running)))
        await asyncio.sleep(0.05)
        running.remove(row["tenant"])

    jobs = await row.enqueue_many([{"tenant": tenant} for tenant in "aaabbb"])
    await owing.drain(within="1h")
    assert {(await job.status()).state for job in jobs} == {"done"}
    assert seen <= {"a", "b", "ab"}
    assert "ab" in seen


async def test_limits_with_two_keys_are_refused(open_site):
    with pytest.raises(ConfigError, match="the same `key` as `rate`"):
        await open_site("    tasks: {row: {rate: 1/s, concurrency: {limit: 1, key: tenant}}}\n")


@pytest.mark.parametrize("is_plain", [False, True])
async def test_middleware_wraps_each_run(owing, is_plain):
    federation, seen, failures = owing.site.federation("main"), [], [OSError("once")]

    @federation.middleware
    async def outer(ctx, call_next):
        seen.append((ctx.task, ctx.attempt))
        # It forgets to return the result.
        await call_next()

    @federation.middleware
    async def inner(ctx, call_next):
        return await call_next() + 1

    @federation.middleware
    async def forgets_to_await(ctx, call_next):
        return call_next()

    def step():
        if failures:
            raise failures.pop()
        return 1

    async def in_async(ctx):
        return await ctx.step("one", step)

    job = await owing.task("add")(
        (lambda ctx: ctx.step("one", step)) if is_plain else in_async
    ).enqueue()
    await owing.drain(within="1h")
    assert (await job.result("0s"), seen) == (2, [("add", 0), ("add", 1)])
    with pytest.raises(TypeError, match="async function"):
        federation.middleware(lambda ctx, call_next: call_next())


async def test_a_timeout_in_middleware_counts_one_run_and_no_wait(owing):
    ends, hangs = [], [True]

    @owing.site.federation("main").middleware
    async def limited(ctx, call_next):
        try:
            async with asyncio.timeout(3600) as limit:
                ends.append(limit)
                return await call_next()
        except BaseException as error:
            ends[-1] = type(error).__name__
            raise

    async def ship():
        if hangs and hangs.pop():
            ends[-1].reschedule(0)
            await asyncio.Event().wait()
        return "shipped"

    @owing.task("order")
    async def order(ctx):
        await ctx.sleep("3d")
        return await ctx.step("ship", ship)

    job = await order.enqueue()
    await owing.drain(within="4d")
    assert (await job.result("0s"), ends[:-1]) == ("shipped", ["Halt", "TimeoutError"])


@pytest.mark.parametrize(
    ("mistake", "state", "words"),
    [("step", "failed", "no middleware"), ("twice", "failed", "once"), ("swallow", "done", "")],
)
async def test_middleware_cannot_spoil_a_history(owing, mistake, state, words):
    charges = []

    @owing.site.federation("main").middleware
    async def careless(ctx, call_next):
        if mistake == "step":
            await ctx.step("audit", print)
        try:
            result = await call_next()
        except asyncio.CancelledError:
            return "too early"
        return await call_next() if mistake == "twice" else result

    @owing.task("order")
    async def order(ctx):
        await ctx.step("charge", charges.append, 1)
        await ctx.sleep("1h")
        return "shipped"

    job = await order.enqueue()
    await owing.drain(within="1d")
    status = await job.status()
    assert (status.state, words in (status.error or "")) == (state, True)
    assert charges == [1] * (mistake != "step")
    assert state == "failed" or await job.result("0s") == "shipped"


async def test_an_enqueue_waits_while_its_id_is_being_removed(owing, monkeypatch):
    pay, kv = owing.task("pay")(lambda ctx: None), owing.site.stores["fedify-netlify"].strong()
    first = await pay.enqueue(id="evt")
    await owing.settle()
    owing.platform.clock.advance("8d")
    delete, racing = type(kv).delete, []

    async def delete_late(self, key):
        if key[1] == "job-id":
            racing.append(asyncio.ensure_future(pay.enqueue(id="evt")))
            await asyncio.wait(racing, timeout=0.2)
        await delete(self, key)

    with monkeypatch.context() as patch:
        patch.setattr(type(kv), "delete", delete_late)
        await clean_for_queue(owing.site, "main")
    second = await racing[0]
    assert first.id != second.id == (await pay.enqueue(id="evt")).id
