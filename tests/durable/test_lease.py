"""A run that outlives its time keeps its job and its permit."""

import asyncio
import threading

import pytest

from fedify_netlify.durable import lease
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import Line
from tests.support.internals import tasks_of
from tests.support.processes import wait_until


@pytest.mark.fault("L14")
async def test_a_task_that_blocks_its_loop_keeps_its_job_and_its_permit(open_site, monkeypatch):
    owing = await open_site("    tasks: {crunch: {concurrency: 1}}\n")
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)
    keeping = lease.beside_the_loop
    monkeypatch.setattr(lease, "beside_the_loop", lambda renew, _, end: keeping(renew, 0, end))
    limits, runtime, seen = Limits.of(owing.site, "main"), owing.site.runtime, []

    async def are_held(job_id):
        record = (
            await tasks_of(owing.site.federation("main")).jobs_of("crunch").entry(job_id).read()
        )
        line = Line(limits, "crunch", limits.store, runtime, None)
        permits = await line.change(lambda _: None)
        return record.lease.expires_at > runtime.now_ms() and permits.is_full

    def second_worker(job_id):
        owing.platform.clock.advance("2m")
        wait_until(lambda: asyncio.run(are_held(job_id)), "the leases to be renewed", 10)
        seen.append("held")

    @owing.task("crunch")
    async def crunch(ctx):
        other = threading.Thread(target=second_worker, args=[ctx.message_id])
        other.start()
        other.join()

    await crunch.enqueue()
    await owing.settle()
    assert seen == ["held"]


@pytest.mark.fault("L21")
async def test_a_caller_whose_clock_is_a_minute_ahead_sees_a_healthy_job_run(owing, monkeypatch):
    seen = []

    @owing.task("work")
    async def work(ctx):
        job = work.job(ctx.message_id)
        ahead = owing.site.runtime.now_ms() + 60_000
        with monkeypatch.context() as patch:
            patch.setattr(owing.site.runtime, "now_ms", lambda: ahead)
            seen.append((await job.status()).state)

    await work.enqueue()
    await owing.settle()
    assert seen == ["running"]
