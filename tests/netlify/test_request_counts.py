"""What enqueueing costs on Netlify's own servers."""

import asyncio
import uuid
from contextlib import AsyncExitStack

import pytest

from fedify_netlify import (
    AsyncWorkloadsClient,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    Runtime,
    get_store,
)
from tests.support.clock import FakeClock
from tests.support.messages import task_message
from tests.support.netlify import NetlifyServers
from tests.support.node import IDLE_WORKLOAD


@pytest.fixture(scope="module")
def netlify():
    with NetlifyServers([IDLE_WORKLOAD], latency_ms=20) as servers:
        yield servers


@pytest.fixture
async def producer(netlify):
    """Each call gives a queue that shares nothing but the store, like one in another process."""
    name = uuid.uuid4().hex
    async with AsyncExitStack() as stack:

        def create(clock=None, **options):
            runtime = Runtime(environ=netlify.environ, clock=clock)
            kv = NetlifyBlobsKvStore(get_store(name, runtime=runtime))
            client = AsyncWorkloadsClient(runtime=netlify.runtime)
            stack.push_async_exit(kv)
            stack.push_async_exit(client)
            return NetlifyMessageQueue(client, ordering_kv=kv, **options)

        netlify.take_requests()
        yield create


async def reserved(queue):
    return (await queue.driver.ledger("k").read()).state.next_sequence - 1


async def test_an_unordered_enqueue_is_one_request(netlify, producer):
    await producer().enqueue(task_message())
    assert netlify.take_counts() == {"router": 1}


async def test_an_ordered_enqueue_is_three_requests_or_two_after_our_own_write(netlify, producer):
    for queue in (producer(FakeClock()), producer(FakeClock())):
        await queue.enqueue(task_message(), ordering_key="k")
        assert netlify.take_counts() == {"blobs": 2, "router": 1}
        await queue.enqueue(task_message(), ordering_key="k")
        assert netlify.take_counts() == {"blobs": 1, "router": 1}


async def test_a_stale_etag_costs_one_more_request_and_only_once(netlify, producer):
    queues, costs = [producer(FakeClock()), producer(FakeClock())], []
    for queue in queues * 4:
        await queue.enqueue(task_message(), ordering_key="k")
        costs.append(netlify.take_counts().total())
    assert costs == [3, 3, 4, 4, 3, 3, 3, 3]
    assert await reserved(queues[0]) == 8


async def test_a_slow_read_does_not_replace_the_etag_of_a_later_write(
    netlify, producer, monkeypatch
):
    kv = producer(FakeClock()).ordering_kv
    get = kv.blobs.get

    async def overtaken(*arguments, **options):
        blob = await get(*arguments, **options)
        await kv.set(["n"], 2)
        return blob

    await kv.set(["n"], 1)
    with monkeypatch.context() as patch:
        patch.setattr(kv.blobs, "get", overtaken)
        assert await kv.strong().get(["n"]) == 1
    netlify.take_requests()
    assert await kv.update(["n"], lambda n: n + 1) == 3
    assert netlify.take_counts() == {"blobs": 1}


async def test_an_old_etag_is_not_tried(netlify, producer):
    clock = FakeClock()
    queues = [producer(clock), producer(clock)]
    for queue in queues * 2:
        await queue.enqueue(task_message(), ordering_key="k")
        assert netlify.take_counts().total() == 3
        await clock.sleep(6)


@pytest.mark.parametrize(("batch_size", "router_requests"), [(1, 200), (100, 2)])
async def test_200_on_one_key_take_two_blobs_requests(
    netlify, producer, batch_size, router_requests
):
    await producer(batch_size=batch_size).enqueue_many([task_message()] * 200, ordering_key="k")
    assert netlify.take_counts() == {"blobs": 2, "router": router_requests}


@pytest.mark.parametrize(("producers", "most"), [(1, 8), (8, 200)])
async def test_32_concurrent_enqueues_share_reservations(netlify, producer, producers, most):
    queues = [producer() for _ in range(producers)] * (32 // producers)
    await asyncio.gather(*(queue.enqueue(task_message(), ordering_key="k") for queue in queues))
    counts = netlify.take_counts()
    assert counts["router"] == await reserved(queues[0]) == 32
    assert counts["blobs"] <= most
