"""Many delayed messages must not stop the site's scheduler."""

from collections import Counter

import pytest

from fedify_netlify import AsyncWorkloadsClient, NetlifyMessageQueue, create_netlify_queue_handler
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
