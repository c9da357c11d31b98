"""A worker in a rush."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from fedify_netlify import Verdict, WorkloadEvent
from fedify_netlify.hosts.worker.admission import Admission
from fedify_netlify.invocation.user_code import call_user
from tests.simulation.loop import now, run_virtually

TIME_LIMIT = 24


async def rush(requests, task_seconds):
    """1,000 messages at once, and a store with 64 connections that answers in 300 ms."""
    admission, connections, starts = Admission(), asyncio.Semaphore(64), []

    async def task():
        starts.append(now())
        await asyncio.sleep(task_seconds)

    async def ask_the_store(times):
        for _ in range(times):
            async with connections:
                await asyncio.sleep(0.3)

    async def handler(event):
        async with asyncio.timeout(event.timeout.total_seconds()):
            await ask_the_store(requests)
            await call_user(task)
            await ask_the_store(requests)
        return Verdict("done")

    event = WorkloadEvent("q", "id", {}, timeout=timedelta(seconds=TIME_LIMIT))
    verdicts = await asyncio.gather(*(admission.handle(handler, event) for _ in range(1000)))
    return Counter(verdict.kind for verdict in verdicts), starts


@pytest.mark.fault("L15")
def test_what_it_takes_on_it_finishes_and_the_rest_sleep():
    verdicts, starts = run_virtually(rush(requests=4, task_seconds=0))
    assert set(verdicts) == {"done", "sleep"}
    assert verdicts["done"] >= 150
    assert starts[0] < 2


def test_slow_tasks_hold_up_no_others():
    verdicts, _ = run_virtually(rush(requests=0, task_seconds=20))
    assert verdicts == {"done": 1000}
