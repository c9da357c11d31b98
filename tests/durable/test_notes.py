"""Notes stay true through deploys, operators' commands and other troubles."""

import dataclasses
import json
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
import respx

from fedify_netlify import DoNotRetry, load, operations
from fedify_netlify.backends.netlify.kv_admin import BlobsAdmin
from fedify_netlify.config.actors import actors_store
from fedify_netlify.config.site import pipeline_of
from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.kv import OWN_PREFIX
from fedify_netlify.errors import ServiceError
from fedify_netlify.testing import LocalPlatform
from tests.durable import conftest as kit
from tests.support.internals import dispatcher_of

HOOK = "http://127.0.0.1:9/hook"
ALERTS = f"alerts: {{webhook: '{HOOK}'}}\n"


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    @asynccontextmanager
    async def deploy(more=""):
        (tmp_path / "fedify-netlify.yaml").write_text(kit.YAML + more)
        site = load(tmp_path)
        monkeypatch.setattr(kit, "federation", site.federation("main"))
        async with LocalPlatform(site, directory=tmp_path / "data") as platform:
            yield kit.Owing(site, platform)

    return deploy


@pytest.fixture
def hook():
    with respx.mock(assert_all_called=False) as mock:
        route = mock.post(HOOK).respond(200)
        mock.route(host="127.0.0.1").pass_through()
        yield route


def told(hook):
    return [json.loads(c.request.content)["content"] for c in hook.calls]


def swap_handler(owing, handler):
    consumers = dispatcher_of(owing.platform).consumers
    consumer = consumers[name := owing.site.queues["main"].driver.name]
    consumers[name] = dataclasses.replace(consumer, handler=handler)
    return consumer.handler


@pytest.mark.parametrize("after", ["    tasks: {mail: {job: false}}\n", "    jobs: false\n"])
async def test_turning_jobs_off_runs_a_waiting_task_once(deploy, after):
    ran = []
    async with deploy() as owing:
        await owing.task("mail")(lambda ctx: None).enqueue(delay="10m")
    async with deploy(after) as owing:
        owing.task("mail")(lambda ctx: ran.append(1))
        await owing.live(120)
    assert len(ran) == 1


async def test_a_filtered_event_is_not_sent_for_ever(deploy, hook):
    async with deploy() as owing:
        await owing.task("old")(lambda ctx: None).enqueue(delay="10m")
    async with deploy("    filter: {task: [mail]}\n" + ALERTS) as owing:
        await owing.live(120)
    assert len(told(hook)) <= 1


@pytest.mark.parametrize("batch", [False, True])
async def test_a_deleted_dead_letter_stays_deleted(deploy, batch):
    ran = []
    async with deploy("    retries: {max: 0}\n") as owing:
        pay = owing.task("pay")(lambda ctx, n: ran.append(n))

        async def killed(event):
            raise OSError("killed, or the worker answered 500")

        real = swap_handler(owing, killed)
        await pay.enqueue_many(range(1 + batch))
        await owing.settle()
        swap_handler(owing, real)
        letters = await operations.list_dead_letters(owing.site)
        assert len(letters) == 1 + batch
        await operations.delete_dead_letters(owing.site, letters)
        assert owing.platform.dead_letters == []
        await owing.live(30)
    assert ran == []


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_retried_dead_letter_that_is_lost_is_sent_again(deploy, key):
    ran = []
    async with deploy() as owing:

        @owing.task("pay")
        async def pay(ctx):
            ran.append(1)
            if len(ran) == 1:
                raise DoNotRetry("no")

        await pay.enqueue(ordering_key=key)
        await owing.settle()
        dispatcher_of(owing.platform).paused = True
        await operations.retry_dead_letters(
            owing.site, await operations.list_dead_letters(owing.site), out_of_order=True
        )
        events = dispatcher_of(owing.platform).events
        rows = events.where("")
        assert len(rows) == 1
        events.remove(rows[0])
        dispatcher_of(owing.platform).paused = False
        await owing.live(180)
        assert len(ran) == 2 or owing.platform.dead_letters


async def test_alerts_go_out_while_a_store_is_down(deploy, hook, monkeypatch):
    async def down(self, prefix):
        raise ServiceError("the store is down")
        yield

    monkeypatch.setattr(BlobsAdmin, "sizes", down)  # only the cleaning uses it
    async with deploy(ALERTS) as owing:

        @owing.task("pay")
        async def pay(ctx):
            raise DoNotRetry("no")

        await pay.enqueue()
        await owing.live(120)
        assert owing.platform.dead_letters
    assert told(hook)


async def test_naming_one_sections_store_moves_no_other(deploy):
    stores = "stores: {logs: {type: netlify-blobs}}\nactors: {blog: {queue: main}}\n"
    async with deploy(stores) as owing:
        await owing.task("mail")(lambda ctx: None).enqueue(delay="1d")
        before = actors_store(owing.site.config, "main")
    async with deploy("    dead_letters: {store: logs}\n" + stores) as owing:
        after = actors_store(owing.site.config, "main")
    assert before == after


async def test_a_previews_event_at_a_worker_is_not_run_by_production(deploy):
    ran = []
    async with deploy("    contexts: [production, deploy-preview, dev]\n") as owing:

        @owing.task("mail")
        async def mail(ctx):
            ran.append(1)
            if len(ran) == 1:
                raise OSError

        dispatcher_of(owing.platform).paused = True
        await mail.enqueue(delay="1m")
        [row] = dispatcher_of(owing.platform).events.where("")
        owing.lose_events()
        await owing.notes.remove(row.event.event_id)
        dispatcher_of(owing.platform).paused = False
        # As a worker gets it: the context is in the call, and not in its environment.
        event = WorkloadEvent(
            row.event.event_name,
            str(uuid.uuid4()),
            row.event_data(),
            deploy_context="deploy-preview",
        )
        assert (await owing.site.handler("main")(event)).kind == "retry"
        await owing.live(30)
    assert len(ran) == 1


async def test_expired_fanout_records_leave(deploy):
    async with deploy() as owing:
        await owing.site.stores["fedify-netlify"].set(
            (*OWN_PREFIX, "fanout", "a" * 64),
            {"version": 1, "enqueued": "10"},
            ttl=timedelta(days=30),
        )
        owing.platform.clock.advance("40d")
        await owing.live(15)
        assert "fanout" not in await owing.kinds_stored()


async def test_an_import_failure_of_a_plain_task_is_told(deploy, hook):
    async with deploy("    jobs: false\n    retries: {max: 0}\n" + ALERTS) as owing:
        pipeline = pipeline_of(owing.site, "main", None)
        swap_handler(owing, lambda event: pipeline.cannot_run(event, "ImportError"))
        await owing.task("mail")(lambda ctx: None).enqueue()
        await owing.live(30)
        assert owing.platform.dead_letters
    assert told(hook)


async def test_a_lost_event_keeps_its_priority(deploy):
    async with deploy("    priority: 20\n") as owing:

        @owing.task("nap")
        async def nap(ctx):
            await ctx.sleep("2m")

        await nap.enqueue()
        await owing.settle()
        assert owing.lose_events()
        dispatcher_of(owing.platform).paused = True
        owing.platform.clock.advance("15m")
        await owing.sweep()
        [row] = dispatcher_of(owing.platform).events.where("")
        dispatcher_of(owing.platform).paused = False
        assert row.event.priority == 20


async def test_mixed_work_raises_no_false_alert_and_leaves_no_note(deploy, hook):
    ran = []
    async with deploy(
        "    tasks: {a: {rate: 1/10m}, c: {concurrency: 1}}\n    retries: {max: 2}\n" + ALERTS
    ) as owing:
        a = owing.task("a")(lambda ctx, n: ran.append(("a", n)))

        @owing.task("c")
        async def c(ctx, n: int):
            await ctx.sleep("20m")
            ran.append(("c", n))

        @owing.task("w")
        async def w(ctx):
            await ctx.wait_for("go")
            ran.append(("w", 0))

        @owing.task("bad")
        async def bad(ctx, n: int):
            raise OSError

        await a.enqueue_many(range(5))
        await c.enqueue_many(range(4), ordering_key="k")
        x = await a.enqueue(9, delay="30m")
        await x.cancel()
        j, k = await w.enqueue(ordering_key="z"), await w.enqueue()
        await bad.enqueue_many(range(2))
        await owing.live(20)
        await j.send("go")
        await k.cancel()
        await operations.delete_dead_letters(
            owing.site, await operations.list_dead_letters(owing.site)
        )
        await owing.live(180)
        await owing.drain(within="400d")
        await owing.live(20)
        assert len(ran) == len(set(ran)) == 10
        assert "owed" not in await owing.kinds_stored()
    [alert] = told(hook)
    assert "bad (2)" in alert
