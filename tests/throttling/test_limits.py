"""`rate` and `concurrency` as a project sets them, on the local platform."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    ConfigError,
    Federation,
    MemoryKvStore,
    NetlifyMessageQueue,
    Runtime,
    WorkloadEvent,
    create_netlify_queue_handler,
    load,
)
from fedify_netlify.backends.cloudflare.handler import CloudflarePipeline
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.operations import read_status
from fedify_netlify.testing import LocalPlatform, VirtualClock
from fedify_netlify.throttling.limits import Limit, Limits, parse_rate
from fedify_netlify.throttling.line import WAITER_PREFIX
from tests.support.federation import list_federation
from tests.support.project import project as project

APP = """
import asyncio
from fedify_netlify import load

federation = load().federation("main")
starts, running, most = [], set(), [0]
company = [0]

@federation.task("mail")
async def mail(ctx, number: int):
    starts.append((ctx.now().timestamp(), number, ctx.attempt))
    running.add(number)
    most[0] = max(most[0], len(running))
    await asyncio.sleep(0.002)
    # On a busy machine, runs this short might never overlap.
    for _ in range(500):
        if most[0] < company[0]:
            await asyncio.sleep(0.01)
    running.remove(number)
    if number < 0:
        raise RuntimeError("refused")

@federation.task("free")
async def free(ctx):
    starts.append((ctx.now().timestamp(), "free", 0))
"""


def configure(project, options, **queue):
    consumer = {"type": "python", "handler": "limited_app:federation"}
    main = {"ordering": {"store": "main"}, "consumer": consumer, "tasks": {"mail": options}}
    main = {key: value for key, value in (main | queue).items() if value}
    project.write("limited_app.py", APP)
    project.configure(stores={"main": {"type": "netlify-blobs"}}, queues={"main": main})


@asynccontextmanager
async def running(project, options, **platform):
    ordering = {"store": "main", "gap_timeout": "1h"}
    configure(project, options, retries={"max": 2}, ordering=ordering)
    try:
        async with load() as site, LocalPlatform(site, **platform) as local:
            yield local, sys.modules["limited_app"]
    finally:
        sys.modules.pop("limited_app", None)
        sys.path.remove(str(project.root))


async def waiters(platform):
    return [key async for key in platform.site.stores["main"].list_keys(WAITER_PREFIX)]


async def test_throttled_tasks_are_parked_so_that_netlifys_limit_is_not_tripped(
    project, monkeypatch
):
    monkeypatch.setenv("AWL_PENDING_UPPER_LIMIT", "20")
    async with running(project, {"rate": "10/h"}) as (platform, app):
        await app.federation.enqueue_task_many("mail", range(100))
        await app.federation.enqueue_task("free")
        await platform.settle()
        assert len(app.starts) == 11
        assert sum(platform.counts().values()) == 2, "a booked sweep, and the head of the line"
        await platform.drain()
        times = sorted(time for time, number, _ in app.starts if number != "free")
        assert len({number for _, number, _ in app.starts}) == len(app.starts) == 101
        assert all(later - time >= 3600 for time, later in zip(times, times[10:], strict=False))
        assert times[-1] - times[0] < 9 * 3600 + 60
        assert not await waiters(platform)


async def test_concurrency_holds_and_each_key_keeps_its_order(project):
    async with running(project, {"concurrency": 2}) as (platform, app):
        app.company[0] = 2
        await asyncio.gather(
            *(
                app.federation.enqueue_task_many("mail", range(k, 30, 5), ordering_key=str(k))
                for k in range(5)
            )
        )
        await platform.drain()
        assert app.most == [2]
        for key in range(5):
            assert [n for _, n, _ in app.starts if n % 5 == key] == list(range(key, 30, 5))
        assert not platform.dead_letters


async def test_a_throttled_head_is_no_gap_for_status_or_for_the_timeout(project):
    async with running(project, {"rate": "1/d"}) as (platform, app):
        for key in range(3):
            await app.federation.enqueue_task_many("mail", [key, key + 10], ordering_key=str(key))
        await platform.drain(within="3h")
        status = await read_status(platform.site)
        [queue] = status.queues
        assert sorted(key.cause for key in queue.keys) == ["queued", "throttled", "throttled"]
        assert (queue.throttled, status.problems) == ({"mail": 2}, [])
        await platform.drain()
        numbers = [number for _, number, _ in app.starts]
        assert sorted(numbers) == [0, 1, 2, 10, 11, 12]
        assert all(numbers.index(key) < numbers.index(key + 10) for key in range(3))


async def test_a_throttled_retry_goes_on_counting_its_attempts(project):
    async with running(project, {"rate": "1/h"}) as (platform, app):
        await app.federation.enqueue_task("mail", -1)
        await platform.drain()
        assert [attempt for _, _, attempt in app.starts] == [0, 1, 2]
        assert [letter["reason"] for letter in platform.dead_letters] == ["RuntimeError: refused"]


async def test_waiters_run_after_a_deploy_has_removed_their_limit(project):
    folder = project.root / "state"
    async with running(project, {"rate": "1/d"}, directory=folder) as (platform, app):
        await app.federation.enqueue_task_many("mail", range(30))
        await platform.settle()
        before = [number for _, number, _ in app.starts]
    async with running(project, {}, directory=folder) as (platform, app):
        await platform.drain(within="25h")
        assert len(before) == 1
        assert sorted(before + [number for _, number, _ in app.starts]) == list(range(30))


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("10/s", (10, 1000)),
        (" 10 / second ", (10, 1000)),
        ("100 per hour", (100, 3_600_000)),
        ("5/10m", (5, 600_000)),
        ("2/1h30m", (2, 5_400_000)),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize(
    ("options", "queue", "words"),
    [
        ({"rate": 10}, {}, "write it like 10/s"),
        ({"rate": "0.5/s"}, {}, "write it like 10/s"),
        ({"rate": "5/M"}, {}, "is not a rate"),
        ({"rate": "0/s"}, {}, "would never run"),
        ({"rate": "1/60d"}, {}, "31 days"),
        ({"concurrency": 0}, {}, "concurrency"),
        ({"concurrency": 1}, {"ordering": None, "consumer": None}, "counted in a store"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused(project, options, queue, words):
    configure(project, options, **queue)
    with pytest.raises(ConfigError, match=words):
        load()


def test_check_says_that_a_fedify_consumer_has_no_limits(project):
    configure(project, {"rate": "1/s"}, consumer={"type": "fedify", "builder": "b.mts:builder"})
    outcome = project.run("check")
    assert outcome.status == 1
    assert "does not hold tasks to it" in outcome.out + outcome.err


async def test_a_pulled_message_is_put_back_until_the_rate_allows_it():
    federation, runtime = list_federation(), Runtime(clock=VirtualClock())
    federation.task("mail")(lambda ctx: None)
    await federation.enqueue_task_many("mail", [None] * 3)
    store = MemoryKvStore(runtime=runtime)
    limits = Limits("q", {"mail": Limit(parse_rate("2/m"))}, "main", lambda _: store)
    pipeline = CloudflarePipeline(
        processor=Processor(federation),
        limits=limits,
        policy=RetryPolicy.checked(0, ["1s"]),
        runtime=runtime,
    )
    events = [WorkloadEvent("q", m["id"], m) for m in federation.queue.take()]
    first, second, third = [await pipeline.handle(event) for event in events]
    assert (first.kind, second.kind, third.kind) == ("done", "done", "sleep")
    runtime.clock.advance(third.delay)
    assert (await pipeline.handle(events[2])).kind == "done"


async def test_a_handler_made_without_yaml_takes_the_same_options():
    async with LocalPlatform() as platform, NetlifyMessageQueue(AsyncWorkloadsClient()) as queue:
        federation, starts = Federation(queue), []
        federation.task("mail")(lambda ctx: starts.append(ctx.now().timestamp()))
        options = {"queue": queue, "federation": federation, "task_rates": {"mail": "2/h"}}
        with pytest.raises(TypeError, match="limits_kv"):
            create_netlify_queue_handler(**options)
        handler = create_netlify_queue_handler(**options, limits_kv=MemoryKvStore())
        platform.add_consumer(queue.event_name, handler)
        await federation.enqueue_task_many("mail", [None] * 8)
        await platform.drain()
        assert [round((start - starts[0]) / 3600) for start in starts] == [0, 0, 1, 1, 2, 2, 3, 3]
