"""Many delayed messages must not stop the site's scheduler."""

import uuid
from collections import Counter
from datetime import timedelta

import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    MemoryKvStore,
    NetlifyMessageQueue,
    Runtime,
    WorkloadEvent,
    create_netlify_queue_handler,
)
from fedify_netlify.netlify import crowds, spreading
from fedify_netlify.testing import LocalPlatform
from tests.support.messages import task_message


async def in_one_call(queues, messages):
    await queues[0].enqueue_many(messages, delay="10m")


async def through_two_queues(queues, messages):
    for start in range(0, len(messages), 100):
        await queues[start // 100 % 2].enqueue_many(messages[start : start + 100], delay="10m")


@pytest.mark.fault("L5")
@pytest.mark.parametrize("enqueue", [in_one_call, through_two_queues])
async def test_2001_messages_with_one_delay_all_run_and_delay_no_other_event(enqueue, caplog):
    ran = {}

    class Consumer:
        async def process_queued_task(self, context_data, message):
            ran[message["taskName"]] = round((platform.clock.now() - start) / 60)

    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:
        queues = [NetlifyMessageQueue(client, batch_size=100) for _ in range(2)]
        handler = create_netlify_queue_handler(queue=queues[0], federation=Consumer())
        platform.add_consumer(queues[0].event_name, handler)
        start = platform.clock.now()
        await enqueue(queues, [task_message(str(n)) for n in range(2001)])
        await queues[0].enqueue(task_message("later"), delay="20m")
        await platform.drain()
    assert ran.pop("later") == 20
    assert len(ran) == 2001
    assert ran["0"] == min(ran.values()) == 10
    assert max(ran.values()) <= 14
    assert max(Counter(ran.values()).values()) <= 1000
    assert "min late" in caplog.text


class Failing:
    async def process_queued_task(self, context_data, message):
        if message["taskName"] == "fail":
            raise RuntimeError("It failed.")


def new_instance():
    """A consumer that shares no count with any other, as each has a site of its own."""
    client = AsyncWorkloadsClient(runtime=Runtime(environ={"URL": f"https://{uuid.uuid4()}.test"}))
    queue = NetlifyMessageQueue(client)
    handler = create_netlify_queue_handler(queue=queue, federation=Failing(), backoff=["30s"])

    async def wait_after(event_id, task="fail"):
        data = {"message": task_message(task)}
        return (await handler(WorkloadEvent(queue.event_name, event_id, data))).delay

    return wait_after


async def ids_of(send):
    """The ids of the events that `send(queue)` leaves waiting."""
    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:
        queue = NetlifyMessageQueue(client, batch_size=100, ordering_kv=MemoryKvStore())
        handler = create_netlify_queue_handler(queue=queue, federation=Failing())
        platform.add_consumer(queue.event_name, handler)
        await send(queue)
        await platform.settle()
        return [event["eventId"] for event in platform.events("delayed")]


@pytest.mark.fault("L5")
async def test_2001_tasks_that_fail_in_many_instances_are_retried_apart(caplog):
    caplog.set_level("ERROR")
    ids = await ids_of(lambda queue: queue.enqueue_many([task_message("a")] * 2001, delay="1h"))
    assert {uuid.UUID(event_id).version for event_id in ids} == {4}
    waits = Counter()
    for start in range(0, len(ids), 10):
        instance = new_instance()
        waits.update([await instance(event_id) for event_id in ids[start : start + 10]])
    assert waits.pop(None) == 500
    assert waits == {timedelta(minutes=n, seconds=30): 250 if n < 7 else 1 for n in range(1, 8)}


async def test_a_rare_failure_in_a_burst_keeps_its_backoff():
    instance = new_instance()
    for _ in range(20):
        await instance(crowds.new_event_id(7), "succeed")
    assert await instance(crowds.new_event_id(7)) is None


async def test_a_long_backlog_of_one_key_is_no_burst(monkeypatch):
    monkeypatch.setattr(crowds, "EVENTS_A_MINUTE", 1)
    messages = [task_message("a")] * 5
    ids = await ids_of(lambda queue: queue.enqueue_many(messages, delay="1h", ordering_key="k"))
    assert [crowds.minutes_in(event_id) for event_id in ids] == [0] * 5


@pytest.mark.fault("L5")
@pytest.mark.parametrize("waiter", ["retry", "watchdog"])
async def test_one_consumer_spreads_what_many_senders_sent(monkeypatch, waiter):
    monkeypatch.setattr(spreading, "EVENTS_AN_INTERVAL", 2)
    kv = MemoryKvStore()
    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:
        queue = NetlifyMessageQueue(client, ordering_kv=kv, ordering_retry_delay="30s")
        handler = create_netlify_queue_handler(queue=queue, federation=Failing(), backoff=["30s"])
        platform.add_consumer(queue.event_name, handler, backoff=["30s"])
        for key in "abcdef":
            data = {"message": task_message("fail")}
            if waiter == "watchdog":
                await kv.set(
                    queue.ledger(key).state_key,
                    {"nextSequence": 3, "completedSequence": 0, "cancelledSequences": []},
                )
                data |= {"orderingKey": key, "orderingSequence": 2}
            await client.send(queue.event_name, data)
        await platform.settle()
        minutes = [event["delayUntilTime"] // 60_000 for event in platform.events("delayed")]
    assert list(Counter(minutes).values()) == [2, 2, 2]
