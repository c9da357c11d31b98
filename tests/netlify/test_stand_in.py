"""A queue on a test's own client, which has only `send`."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from fedify_netlify import (
    MemoryKvStore,
    NetlifyMessageQueue,
    NetlifyMessageQueueSendError,
    blocking,
)
from tests.support.messages import task_message

MESSAGE = task_message()


class StandIn:
    def __init__(self, outcome="succeeded"):
        self.outcome, self.sent = outcome, []

    async def send(self, event_name, **options):
        self.sent.append((event_name, options))
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return SimpleNamespace(event_id="theirs", send_status=self.outcome)


async def test_it_gets_each_envelope_and_needs_no_credentials():
    client = StandIn()
    async with NetlifyMessageQueue(client, ordering_kv=MemoryKvStore(), batch_size=10) as queue:
        await queue.enqueue_many([MESSAGE, MESSAGE])
        await queue.enqueue(MESSAGE, delay="5m", ordering_key="k", priority=0)
    ordered = {"message": MESSAGE, "orderingKey": "k", "orderingSequence": 1}
    assert client.sent == [
        *[("fedify:queue", {"data": {"message": MESSAGE}})] * 2,
        ("fedify:queue", {"data": ordered, "delay": timedelta(minutes=5), "priority": 0}),
    ]
    assert queue.native_deduplication is False


async def test_an_unsuccessful_status_is_a_send_error_that_names_the_event():
    with pytest.raises(NetlifyMessageQueueSendError, match="'failed'") as caught:
        await NetlifyMessageQueue(StandIn("failed"), event_name="mine").enqueue(MESSAGE)
    error = caught.value
    assert (error.event_name, error.event_id, error.refused) == ("mine", "theirs", (0,))


async def test_what_it_raises_is_the_cause():
    failure = ConnectionError()
    with pytest.raises(NetlifyMessageQueueSendError) as caught:
        await NetlifyMessageQueue(StandIn(failure)).enqueue(MESSAGE)
    assert (caught.value.__cause__, caught.value.unknown) == (failure, (0,))


def test_a_blocking_queue_takes_a_plain_function():
    names = []

    def send(event_name, data):
        names.append(event_name)
        return SimpleNamespace(send_status="succeeded")

    with blocking.NetlifyMessageQueue(SimpleNamespace(send=send)) as queue:
        queue.enqueue(MESSAGE)
        assert (names, queue.native_deduplication) == (["fedify:queue"], False)


def test_anything_else_is_refused_at_once():
    with pytest.raises(TypeError, match="stand-in with its send"):
        NetlifyMessageQueue("https://site.test")


@pytest.mark.parametrize("result", [None, {"send_status": "succeeded"}])
async def test_a_result_of_the_wrong_shape_is_named(result):
    client = SimpleNamespace(send=lambda event_name, **options: result)
    with pytest.raises(NetlifyMessageQueueSendError, match="an object with a send_status"):
        await NetlifyMessageQueue(client).enqueue(MESSAGE)
