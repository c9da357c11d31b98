"""`gap_timeout`: what it releases, and what it must wait for."""

from datetime import timedelta

import httpx
import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    MemoryKvStore,
    NetlifyMessageQueue,
    NetlifyMessageQueueSendError,
    RetryAfter,
    create_netlify_queue_handler,
)
from fedify_netlify.errors import ServiceError
from fedify_netlify.invocation.outcomes import Suspension
from fedify_netlify.ordering.ledger import recent_gaps
from fedify_netlify.testing import LocalPlatform
from tests.ordering.deployment import reserve
from tests.ordering.rig import KEY, ordered
from tests.support.messages import task_message

HOUR = 3600
SWEEP = 300


@pytest.fixture
def rig(rig):
    rig.configure(gap_timeout="1h")
    rig.started = rig.clock.time
    return rig


async def seconds_until(rig, name):
    for _ in range(1000):
        if name in rig.ran:
            return rig.clock.time - rig.started
        await rig.wake()
        await rig.settle()
    raise AssertionError(f"{name} never ran")


async def released(rig):
    return [(gap.first, gap.last) for gap in await recent_gaps(rig.kv, "fedify:queue", 10)]


@pytest.mark.fault("L3")
async def test_all_that_a_killed_producer_reserved_is_released_after_one_timeout(rig):
    await reserve(rig.queue, KEY, 1000)
    await rig.settle(ordered(1001), ordered(1003))
    assert HOUR <= await seconds_until(rig, "1003") <= HOUR + SWEEP
    assert (rig.ran, sorted(await released(rig))) == (["1001", "1003"], [(1, 1000), (1002, 1002)])
    await rig.settle(ordered(7))
    await rig.drain()
    assert [name for name, _ in rig.dead_letters] == ["7"]
    assert "sequence 7 was released" in rig.dead_letters[0][1]


@pytest.mark.fault("L3")
async def test_a_send_in_doubt_times_out_from_when_it_was_sent(rig):
    accept, rig.router.side_effect = rig.router.side_effect, lambda _: httpx.Response(503)
    with pytest.raises(NetlifyMessageQueueSendError, match="gap_timeout"):
        await rig.queue.enqueue(task_message("lost"), ordering_key=KEY)
    rig.router.side_effect = accept
    rig.started = rig.clock.time = rig.clock.time + 2 * HOUR
    await rig.queue.enqueue(task_message("next"), ordering_key=KEY)
    await rig.settle()
    assert await seconds_until(rig, "next") <= SWEEP + 15


async def test_a_lost_delayed_message_is_a_gap_only_after_its_time(rig):
    await reserve(rig.queue, KEY, 1)
    await rig.queue.enqueue(task_message("delayed"), ordering_key=KEY, delay="5h")
    rig.sent.clear()
    await rig.settle(ordered(3))
    assert await seconds_until(rig, "3") == pytest.approx(6 * HOUR, abs=1)
    assert await released(rig) == [(2, 2), (1, 1)]


async def test_a_delayed_message_whose_time_cannot_be_noted_is_not_sent(rig, monkeypatch):
    async def refuse(*arguments, **options):
        raise ServiceError("the store is down")

    monkeypatch.setattr(rig.kv, "set", refuse)
    with pytest.raises(NetlifyMessageQueueSendError, match="store is down") as caught:
        await rig.queue.enqueue(task_message(), ordering_key=KEY, delay="5h")
    assert (rig.sent, caught.value.refused) == ([], (0,))
    assert (await rig.ledger.read_state()).completed_sequence == 1


async def suspend_once(rig, delay):
    attempt, suspensions = rig.handler.__self__.run, [Suspension("snooze", "asleep", delay)]

    async def suspending(*arguments):
        return suspensions.pop() if suspensions else await attempt(*arguments)

    rig.handler.__self__.run = suspending


@pytest.mark.parametrize("how", ["retry", "suspension"])
@pytest.mark.parametrize("is_lost", [False, True])
async def test_a_head_that_is_to_come_back_is_a_gap_only_if_it_does_not(rig, how, is_lost):
    if how == "retry":
        rig.script["1"] = [RetryAfter(timedelta(days=2))]
    else:
        await suspend_once(rig, timedelta(days=2))
    await rig.settle(ordered(1))
    if is_lost:
        rig.waiting.clear()
    await rig.settle(ordered(2))
    assert await seconds_until(rig, "2") // HOUR == 48 + is_lost
    assert await released(rig) == [(1, 1)] * is_lost


async def test_a_timeout_outlasts_the_sweeps_that_wait_for_it(rig):
    rig.configure(gap_timeout="3d")
    await rig.settle(ordered(2))
    assert await seconds_until(rig, "2") == pytest.approx(72 * HOUR, abs=1)


async def test_what_slept_through_an_outage_of_the_worker_gets_time_to_return(rig):
    await rig.settle(ordered(2))
    rig.clock.time += 5 * HOUR
    back = rig.clock.time
    while rig.waiting[0][0] < back + 900:
        await rig.wake()
    await rig.settle(ordered(1))
    assert (rig.ran, rig.dead_letters) == (["1", "2"], [])


async def test_a_slow_scheduler_does_not_put_the_release_off_for_ever(rig):
    await rig.settle(ordered(2))
    for _ in range(4):
        rig.clock.time = rig.waiting[0][0] + 1800
        await rig.wake()
        await rig.settle()
        if rig.ran:
            break
    assert rig.ran == ["2"]


@pytest.mark.parametrize("timeout", ["0s", "soon", 5])
def test_a_timeout_is_a_positive_duration(timeout):
    with pytest.raises((TypeError, ValueError), match="ordering_gap_timeout|not a duration"):
        NetlifyMessageQueue(AsyncWorkloadsClient(), ordering_gap_timeout=timeout)


@pytest.fixture
async def local():
    ran = []

    class Consumer:
        async def process_queued_task(self, context_data, message):
            ran.append(message["taskName"])

    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:

        def connect(timeout):
            queue = NetlifyMessageQueue(client, ordering_kv=kv, ordering_gap_timeout=timeout)
            if timeout:
                handler = create_netlify_queue_handler(queue=queue, federation=Consumer())
                platform.add_consumer(queue.event_name, handler)
            return queue

        kv = MemoryKvStore()
        yield platform, connect, ran


@pytest.mark.fault("L3")
@pytest.mark.parametrize("timeout", ["10s", "1h", "30d"])
async def test_a_drain_waits_for_the_timeout(local, timeout):
    platform, connect, ran = local
    queue, start = connect(timeout), platform.clock.now()
    await reserve(queue, KEY, 1)
    await queue.enqueue(task_message("next"), ordering_key=KEY)
    await platform.drain()
    assert ran == ["next"]
    assert platform.clock.now() - start >= queue.ordering_gap_timeout.total_seconds()


async def test_a_delay_that_no_producer_noted_is_learnt_from_netlify(local):
    platform, connect, ran = local
    queue = connect("1m")
    await connect(None).enqueue(task_message("delayed"), ordering_key=KEY, delay="2d")
    await queue.enqueue(task_message("next"), ordering_key=KEY)
    await platform.drain()
    assert ran == ["delayed", "next"]
