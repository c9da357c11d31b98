"""Deduplication keys: Fedify's marker, its rollback, and its refusal of batches."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

from fedify_netlify import ABSENT, MemoryKvStore, Runtime, load
from tests.support.clock import FakeClock
from tests.support.federation import list_federation
from tests.support.netlify import NetlifyServers
from tests.support.node import IDLE_WORKLOAD

MARKER = ("_fedify", "taskDeduplication", "k")


async def refuse(*arguments, **options):
    raise ConnectionError("down")


@pytest.mark.fault("J13")
async def test_a_key_holds_for_an_hour_and_for_one_task():
    clock = FakeClock()
    runtime = Runtime(clock=clock)
    federation = list_federation(kv=MemoryKvStore(runtime=runtime), runtime=runtime)
    assert await federation.enqueue_task("a", deduplication_key="k")
    assert await federation.kv.get(MARKER)
    clock.time += 3599
    assert not await federation.enqueue_task("a", deduplication_key="k")
    assert await federation.enqueue_task("b", deduplication_key="k")
    assert await federation.enqueue_task("c", deduplication_key="other")
    clock.time += 2
    assert await federation.enqueue_task("a", deduplication_key="k")
    assert not await federation.enqueue_task("b", deduplication_key="k")
    clock.time += 3600
    assert await federation.kv.get(MARKER) is None
    assert [message["taskName"] for message in federation.queue.take()] == ["a", "b", "c", "a"]


async def test_one_of_many_racers_sends():
    federation = list_federation()
    racers = [federation.enqueue_task("a", n, deduplication_key="k") for n in range(16)]
    assert sum(map(bool, await asyncio.gather(*racers))) == len(federation.queue.sent) == 1


async def test_a_failed_send_frees_the_key():
    federation = list_federation()
    federation.queue.before_send = refuse
    with pytest.raises(ConnectionError):
        await federation.enqueue_task("a", deduplication_key="k")
    federation.queue.before_send = None
    assert await federation.enqueue_task("a", deduplication_key="k")


async def test_the_rollback_leaves_a_rivals_marker():
    federation = list_federation()

    async def overtaken(messages, ordering_key):
        await federation.kv.set(MARKER, "the rival's")
        await refuse()

    federation.queue.before_send = overtaken
    with pytest.raises(ConnectionError):
        await federation.enqueue_task("a", deduplication_key="k")
    assert await federation.kv.get(MARKER) == "the rival's"


async def test_a_failed_rollback_keeps_the_first_error_and_says_how_to_free_the_key():
    federation = list_federation()

    async def all_down(messages, ordering_key):
        federation.kv.cas = refuse
        raise TimeoutError

    federation.queue.before_send = all_down
    with pytest.raises(TimeoutError, match="To free it, delete"):
        await federation.enqueue_task("a", deduplication_key="k")


async def test_a_cancelled_caller_leaves_no_marker_without_its_task():
    federation = list_federation()
    sending, proceed = asyncio.Event(), asyncio.Event()

    async def slowly(messages, ordering_key):
        sending.set()
        await proceed.wait()

    federation.queue.before_send = slowly
    call = asyncio.create_task(federation.enqueue_task("a", deduplication_key="k"))
    await sending.wait()
    call.cancel()
    await asyncio.wait([call])
    proceed.set()
    await asyncio.sleep(0.01)
    assert len(federation.queue.sent) == 1


async def test_a_batch_or_a_bad_payload_is_refused_before_any_write_or_send():
    federation = list_federation()
    with pytest.raises(TypeError, match="cannot cover several tasks"):
        await federation.enqueue_task_many("a", [1, 2], deduplication_key="k")
    with pytest.raises(TypeError, match="cannot hold"):
        await federation.enqueue_task("a", object(), deduplication_key="k")
    assert not await federation.enqueue_task_many("a", [], deduplication_key="k")
    assert (await federation.kv.get(MARKER, ABSENT), federation.queue.sent) == (ABSENT, [])
    assert await federation.enqueue_task_many("a", [1], deduplication_key="k")


async def test_without_a_store_the_key_is_refused_and_not_ignored():
    federation = list_federation(kv=None)
    with pytest.raises(TypeError, match="deduplication: {store: NAME}"):
        await federation.enqueue_task("a", deduplication_key="k")
    assert federation.queue.sent == []


SITE = """\
version: 1
stores: {marks: {type: netlify-blobs}}
queues: {main: {deduplication: {store: marks}}}
"""
PRODUCER = """
import asyncio, os, signal, sys
from fedify_netlify import load

async def main():
    async with load() as site:
        federation = site.federation("main")
        send, marked = federation.queue.enqueue_many, asyncio.Event()

        async def interrupted(*arguments, **options):
            if sys.argv[1] == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            marked.set()
            await asyncio.sleep(0.2)
            await send(*arguments, **options)

        federation.queue.enqueue_many = interrupted
        call = asyncio.create_task(federation.enqueue_task("a", deduplication_key=sys.argv[1]))
        await marked.wait()
        call.cancel()
        await asyncio.wait([call])

asyncio.run(main())
"""


@pytest.mark.fault("L2")
async def test_an_interrupted_producer_either_sends_or_frees_its_key_within_a_minute(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text(SITE)
    clock = FakeClock()
    with NetlifyServers([IDLE_WORKLOAD]) as netlify:
        for fate, status, sent in (("cancelled", 0, 1), ("killed", -signal.SIGKILL, 0)):
            command = [sys.executable, "-c", PRODUCER, fate]
            producer = subprocess.run(command, cwd=tmp_path, env=os.environ | netlify.environ)
            assert (producer.returncode, netlify.take_counts()["router"]) == (status, sent)
        clock.time = time.time() + 60
        async with load(tmp_path, runtime=Runtime(environ=netlify.environ, clock=clock)) as site:
            assert not await site.federation("main").enqueue_task(
                "a", deduplication_key="cancelled"
            )
            assert await site.federation("main").enqueue_task("a", deduplication_key="killed")


async def test_a_send_that_outlasts_its_first_marker_still_holds_the_key():
    clock = FakeClock()
    federation = list_federation(kv=MemoryKvStore(runtime=Runtime(clock=clock)))

    async def slowly(messages, ordering_key):
        clock.time += 100

    federation.queue.before_send = slowly
    assert await federation.enqueue_task("a", deduplication_key="k")
    clock.time += 3000
    assert not await federation.enqueue_task("a", deduplication_key="k")


async def test_a_store_that_fails_after_the_send_does_not_fail_the_call(caplog):
    federation = list_federation()

    async def store_goes_down(messages, ordering_key):
        federation.kv.cas = refuse

    federation.queue.before_send = store_goes_down
    assert await federation.enqueue_task("a", deduplication_key="k")
    assert "holds for only a minute" in caplog.text


@pytest.mark.fault("L2")
@pytest.mark.parametrize("is_cancelled", [True, False])
async def test_closing_waits_for_an_enqueue_that_nobody_awaits(is_cancelled):
    federation, sending, sent = list_federation(), asyncio.Event(), []

    async def slowly(messages, ordering_key):
        sending.set()
        await asyncio.sleep(0.05)
        sent.extend(messages)

    federation.queue.before_send = slowly
    async with federation:
        caller = asyncio.create_task(federation.enqueue_task("a", deduplication_key="k"))
        await sending.wait()
        if is_cancelled:
            caller.cancel()
    assert len(sent) == 1
    await asyncio.wait([caller])
