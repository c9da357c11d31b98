from datetime import timedelta

import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    MemoryKvStore,
    NetlifyMessageQueue,
    create_netlify_queue_handler,
)
from fedify_netlify.testing import LocalPlatform
from tests.support.messages import task_message


@pytest.mark.fault("Q10")
async def test_2500_waiting_messages_all_run_and_delay_no_other_event():
    ran = {}

    class Consumer:
        async def process_queued_task(self, context_data, message):
            assert message["taskName"] not in ran
            ran[message["taskName"]] = platform.clock.now()

    async with LocalPlatform() as platform, AsyncWorkloadsClient() as client:
        queue = NetlifyMessageQueue(client, ordering_kv=MemoryKvStore(), batch_size=100)
        handler = create_netlify_queue_handler(queue=queue, federation=Consumer())
        platform.add_consumer(queue.event_name, handler)
        names = [str(n) for n in range(2500)]
        await queue.enqueue(task_message("head"), ordering_key="k", delay="1h")
        await queue.enqueue_many(map(task_message, names), ordering_key="k")
        await platform.settle()
        assert sum(platform.counts().values()) == 2, "the head and one sweep"
        sent_at = platform.clock.now()
        await queue.enqueue(task_message("unrelated"), delay="10m")
        await platform.drain(within=timedelta(minutes=30))
        assert ran == {"unrelated": pytest.approx(sent_at + 600, abs=5)}
        await platform.drain()
        assert list(ran) == ["unrelated", "head", *names]
        assert not any(platform.counts().values())
