"""The scheduler, the virtual clock and drain()."""

import asyncio
import logging
import os
from datetime import timedelta

import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    Verdict,
    blocking,
    create_netlify_queue_handler,
    get_store,
)
from fedify_netlify.hosts.local import server
from fedify_netlify.testing import DrainError, LocalPlatform
from tests.support.messages import task_message


async def test_retries_follow_the_backoff_to_a_dead_letter(platform, recorder, client):
    await client.send("job", {"script": ["retry"] * 9})
    await platform.drain()
    assert recorder.times == [(0, 0), (1, 30), (2, 150)]
    (letter,) = platform.dead_letters
    assert (letter["attemptNumber"], letter["reason"]) == (2, "as scripted")


async def test_a_sleep_uses_no_attempt(platform, recorder, client):
    await client.send("job", {"script": ["sleep"] * 3})
    await platform.drain()
    assert recorder.times == [(0, 0), (0, 5), (0, 10), (0, 15)]


async def test_delayed_events_pass_through_netlifys_states(platform, recorder, client):
    await client.send("job", 1, delay="2d")
    for wait, state in (("0s", "hibernating"), ("25h", "delayed"), ("22h59m50s", "pending")):
        await platform.drain(within=wait)
        assert [event["eventData"] for event in platform.events(state)] == [1]
    platform.clock.advance("10s")
    await platform.settle()
    assert recorder.times == [(0, 2 * 86400)]


async def test_higher_priorities_start_first(platform, recorder, client):
    for priority in (0, -5, 50):
        await client.send("job", priority, priority=priority, delay="1m")
    await platform.drain()
    assert recorder.data == [50, 0, -5]


async def test_a_raising_hanging_or_wrong_handler_uses_an_attempt():
    async def handler(event):
        if event.event_data == "raise":
            raise OSError("no luck")
        await asyncio.sleep(60 if event.event_data == "hang" else 0)

    async with (
        LocalPlatform(function_timeout="200ms") as platform,
        AsyncWorkloadsClient() as client,
    ):
        platform.add_consumer("job", handler, max_retries=0)
        for data in ("raise", "hang", "wrong"):
            await client.send("job", data)
        await platform.drain()
        assert {letter["eventData"]: letter["reason"] for letter in platform.dead_letters} == {
            "raise": "OSError: no luck",
            "hang": "the function timed out after 200ms",
            "wrong": "TypeError: a handler must return a Verdict",
        }


async def test_an_event_waits_for_its_consumer_and_an_unknown_one_is_dropped(platform, client):
    seen = []

    async def handler(event):
        seen.append(event.event_data)
        return Verdict("done")

    await client.send("job", "early")
    await platform.drain()
    platform.add_consumer("job", handler)
    await client.send("typo", "lost")
    await platform.drain()
    assert (seen, sum(platform.counts().values())) == (["early"], 0)


async def test_over_the_limit_the_scheduler_delivers_none(monkeypatch):
    async def handler(event):
        return Verdict("done")

    monkeypatch.setenv("AWL_PENDING_UPPER_LIMIT", "5")
    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:
        platform.add_consumer("job", handler)
        for _ in range(5):
            await client.send("job", delay="1m")
        await platform.drain()
        for _ in range(6):
            await client.send("job", delay="1m")
        with pytest.raises(DrainError, match="Over 5 events are due at once"):
            await platform.drain()
        assert platform.counts()["pending"] == 6


async def test_recurring_work_is_reported_or_run_for_a_set_time(platform, client):
    ticks = []

    async def tick(event):
        ticks.append(event)
        await client.send("tick", delay="1h")
        return Verdict("done")

    platform.add_consumer("tick", tick)
    await client.send("tick")
    await platform.drain(within="2d")
    assert len(ticks) == 49
    with pytest.raises(DrainError, match="seems to recur for ever"):
        await platform.drain()
    assert platform.counts()["delayed"] == 1


async def test_a_gap_is_reported_after_all_else_has_run(platform, client):
    ran = []

    class Consumer:
        async def process_queued_task(self, _, message):
            ran.append(message["taskName"])

    async with NetlifyBlobsKvStore(get_store("s")) as kv:
        queue = NetlifyMessageQueue(client, event_name="q", ordering_kv=kv)
        platform.add_consumer("q", create_netlify_queue_handler(queue=queue, federation=Consumer()))
        envelope = {"message": task_message("b"), "orderingKey": "a\nb", "orderingSequence": 2}
        await client.send("q", envelope)
        await queue.enqueue(task_message("far"), delay="30d")
        with pytest.raises(DrainError) as caught:
            await platform.drain()
        (problem,) = caught.value.problems
        assert problem.endswith("fedify-netlify ordering skip --queue q $'a\\nb' 1")
        assert ran == ["far"]
        await queue.skip_ordering_sequence("a\nb", 1)
        await platform.drain()
    assert ran == ["far", "b"]


async def test_parked_messages_get_their_lines_in_the_order_that_they_ran(platform, client, caplog):
    class Consumer:
        async def process_queued_task(self, _, message):
            pass

    caplog.set_level(logging.INFO, "fedify_netlify.local")
    async with NetlifyBlobsKvStore(get_store("s")) as kv:
        queue = NetlifyMessageQueue(client, event_name="q", ordering_kv=kv)
        platform.add_consumer("q", create_netlify_queue_handler(queue=queue, federation=Consumer()))
        for sequence in (2, 3, 1):
            position = {"orderingKey": "k", "orderingSequence": sequence}
            await client.send("q", {"message": task_message(), **position})
            await platform.drain(within="1m" if sequence == 2 else "0s")
    assert [line.partition("[k ")[2] for line in caplog.messages] == [
        "#2]: parked until its turn",
        "#3]: parked until its turn",
        "#1]: done",
        "#2]: done",
        "#3]: done",
    ]


async def test_the_clock_never_jumps_under_a_running_handler(platform, client):
    started, go_on, elapsed = asyncio.Event(), asyncio.Event(), []

    async def handler(event):
        before = platform.clock.now()
        started.set()
        await go_on.wait()
        elapsed.append(platform.clock.now() - before)
        return Verdict("done")

    platform.add_consumer("job", handler)
    await client.send("job")
    await started.wait()
    platform.clock.advance("1h")
    go_on.set()
    await platform.drain()
    assert elapsed == [0]


@pytest.mark.fault("Q15")
async def test_each_event_has_a_readable_safe_line(platform, recorder, client, caplog):
    caplog.set_level(logging.INFO, "fedify_netlify.local")
    keys = [{"privateKey": {"kty": "OKP", "d": "c2VjcmV0LWtleS1tYXRlcmlhbA"}}]
    message = {"type": "outbox", "activity": {"type": "Create"}, "keys": keys}
    data = {"message": message, "orderingKey": "k\x1b", "orderingSequence": 3, "script": ["retry"]}
    sent = await client.send("job", data, delay="1m")
    await platform.drain()
    start = f"job {sent.event_id[-8:]} outbox Create [k\\u001b #3]: "
    assert caplog.messages == [
        start + "delayed by 1m",
        start + "retry 1 of 2 in 30s (as scripted)",
        start + "done on attempt 2",
    ]


def test_blocking_code_can_use_it_and_real_credentials_are_out_of_reach(monkeypatch):
    seen = []

    async def handler(event):
        seen.append(os.environ.get("NETLIFY_AUTH_TOKEN"))
        return Verdict("done")

    monkeypatch.setenv("NETLIFY_AUTH_TOKEN", "real")
    before = dict(os.environ)
    with LocalPlatform() as platform, blocking.AsyncWorkloadsClient() as client:
        platform.add_consumer("job", handler)
        client.send("job", delay="1d")
        platform.drain_blocking()
    assert (seen, dict(os.environ)) == ([None], before)


async def test_misuse_is_named(platform):
    with pytest.raises(TypeError, match="not open"):
        LocalPlatform().counts()
    with pytest.raises(TypeError, match="await drain"):
        platform.drain_blocking()
    with pytest.raises(ValueError, match="before the year 9000"):
        platform.clock.advance("3000000d")
    with pytest.raises(ValueError, match="only goes forward"):
        platform.clock.advance(timedelta(seconds=-1))
    with pytest.raises(ValueError, match="state is one of"):
        platform.events("dead")
    with pytest.raises(TypeError, match="load"):
        LocalPlatform("fedify-netlify.yaml")


def test_a_task_that_exits_does_not_end_the_handlers_loop():
    async def leave():
        raise SystemExit(3)

    with server.loop_on_thread("handlers") as loop:
        left = asyncio.run_coroutine_threadsafe(leave(), loop)
        assert isinstance(left.exception(timeout=30), SystemExit)
        assert asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "on"), loop).result(30) == "on"
