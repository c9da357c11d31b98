"""The YAML's Cloudflare back ends on workerd: blocking, as an ordering store, and by command."""

import asyncio
import json
import sys
import types

import httpx
import pytest

from fedify_netlify import ABSENT, Runtime, blocking, load
from fedify_netlify.cli.app import main
from fedify_netlify.errors import ReservationInDoubtError
from fedify_netlify.testing import LocalPlatform
from tests.support.cloudflare import Counting
from tests.support.docs import run_page
from tests.support.messages import task_message
from tests.support.store_contract import listed

CONFIG = """\
version: 1
stores:
  blobs: {type: netlify-blobs, name: fedify}
  d1:
    type: cloudflare-d1
    database_id: database
    url: ${PROXY_URL}
    table: t%s
    ttls: [{prefix: [cache], ttl: 5m}]
  kv: {type: cloudflare-kv, namespace_id: namespace, url: "${PROXY_URL}"}
queues:
  main:
    retries: {max: 1}
    ordering: {store: d1}
    deduplication: {store: d1}
    consumer: {type: remote, handler: "ordered_app:federation", url: "https://worker.example/main"}
  jobs:
    type: cloudflare
    queue_id: queue
    url: ${PROXY_URL}
    ordering: {store: kv}
    dead_letters: {store: d1}
"""


@pytest.fixture
def app(workerd, tmp_path, monkeypatch, key):
    """Makes a project current, and gives its handler's module."""
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG % key)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, value in workerd.environ.items():
        monkeypatch.setenv(name, value)
    module = types.SimpleNamespace(federation=lambda: None)
    monkeypatch.setitem(sys.modules, "ordered_app", module)
    return module


def test_all_three_work_without_await(app, workerd, key):
    with blocking.load() as site:
        d1, kv, queue = site.stores["d1"], site.stores["kv"], site.queues["jobs"]
        assert d1.cas_many([(("a",), ABSENT, 1), (("cache", "b"), ABSENT, 2)])
        assert d1.get_many([("a",), ("c",)]) == [1, None]
        assert [entry.expires_at is None for entry in d1.list()] == [True, False]
        kv.set(key, "v")
        assert [entry.value for entry in kv.list(key)] == ["v"]

        message = task_message()
        queue.enqueue(message, ordering_key=key[0])
        [item] = workerd.received(1)
        result = queue.process_message(item["body"])
        assert result.message == message
        assert not queue.process_message(item["body"]).should_process
        result.release()
        assert queue.process_message(item["body"]).should_process
        with pytest.raises(TypeError, match="cannot listen"):
            queue.listen()


@pytest.mark.fault("Q3")
async def test_d1_orders_and_deduplicates_a_netlify_queue(app):
    site, ran = load(), []
    federation = app.federation = site.federation("main")

    @federation.task("step")
    async def step(ctx, payload: int):
        if payload == 3 or (payload == 1 and ctx.attempt == 0):
            raise ConnectionError
        ran.append(payload)

    async with LocalPlatform(site) as platform:
        await federation.enqueue_task("step", 0, ordering_key="k", delay="10m")
        await federation.enqueue_task_many("step", range(1, 6), ordering_key="k")
        twins = [
            federation.enqueue_task("step", 6, ordering_key="k", deduplication_key="once")
            for _ in range(4)
        ]
        assert sorted(map(bool, await asyncio.gather(*twins))) == [False, False, False, True]
        await platform.drain()
        assert ran == [0, 1, 2, 4, 5, 6]
        assert len(platform.dead_letters) == 1
        [state] = (await listed(site.stores["d1"], ("fedify", "netlify", "ordering"))).values()
        assert (state["nextSequence"], state["completedSequence"]) == (8, 7)


@pytest.mark.fault("S2")
async def test_a_reservation_whose_answer_is_lost_is_named_and_not_repeated(app):
    class LosingWrites(Counting):
        async def handle_async_request(self, request):
            response = await super().handle_async_request(request)
            if b"INSERT" in request.content:
                await response.aread()
                raise httpx.ReadError("reset")
            return response

    async with LocalPlatform(), LosingWrites() as losing:
        site = load(runtime=Runtime(transport=losing))
        with pytest.raises(ReservationInDoubtError) as caught:
            await site.queues["main"].enqueue(task_message(), ordering_key="k")
        assert (caught.value.ordering_key, caught.value.ordering_sequence) == ("k", 1)
        [state] = (await listed(site.stores["d1"], ("fedify",))).values()
        assert state["nextSequence"] == 2


@pytest.mark.parametrize("name", ["d1", "kv"])
def test_the_kv_commands_move_a_site_to_cloudflare_and_back(app, capsys, key, name):
    def run(*arguments):
        assert main(["kv", *arguments]) == 0, capsys.readouterr()
        return capsys.readouterr().out

    def entries(store):
        return {entry.key: entry for entry in site.stores[store].list(key)}

    with LocalPlatform(real_time=True), blocking.load() as site:
        site.stores["blobs"].set((*key, "é"), {"n": 1e-7}, ttl="1h")
        site.stores["blobs"].set((*key, "null"), None)
        run("copy", "blobs", name, "--prefix", *key, "--yes")
        assert len(entries(name)) == 2
        assert entries(name) == entries("blobs")
        assert json.loads(run("get", "--store", name, *key, "é")) == {"n": 1e-7}

        run("set", "--store", name, *key, "new", "[1]", "--ttl", "1d")
        run("copy", name, "blobs", "--prefix", *key, "--yes")
        assert len(entries("blobs")) == 3
        assert entries("blobs") == entries(name)
        run("delete", "--store", name, *key, "new", "--yes")
        assert "new" not in run("list", "--store", name, *key)


def test_kv_gc_removes_expired_rows_from_d1(app, workerd, key):
    with blocking.load() as site:
        site.stores["d1"].set(("lasting",), 1)
    workerd.js("sql", f"INSERT INTO t{key[0]} VALUES (json_array('expired'), 1, 1)")
    assert main(["kv", "gc", "--store", "d1", "--remove", "--yes"]) == 0
    assert workerd.js("sql", f"SELECT key FROM t{key[0]}") == [{"key": '["lasting"]'}]


def test_the_dead_letters_command_sends_a_letter_to_the_worker_again(app, workerd, capsys):
    body = {"__fedify_ordering_key__": "k", "__fedify_payload__": task_message()}

    async def bury():
        async with load() as site:
            letters = site.queues["jobs"].dead_letters()
            await letters.keep("m1", json.dumps(body), reason="it broke", attempt=0, now_ms=1)

    asyncio.run(bury())
    assert main(["dead-letters", "list", "--queue", "jobs"]) == 0
    assert "it broke" in capsys.readouterr().out
    assert main(["dead-letters", "retry", "--queue", "jobs", "m1", "--yes"]) == 0
    assert [item["body"] for item in workerd.received(1)] == [body]
    capsys.readouterr()
    assert main(["dead-letters", "list", "--queue", "jobs"]) == 0
    assert capsys.readouterr().out == ""


def test_the_pages_examples_run(workerd, tmp_path):
    output = run_page("docs/guides/cloudflare.md", tmp_path, workerd.environ)
    assert "running welcome" in output
    bodies = [item["body"] for item in workerd.received(2)]
    assert {body["__fedify_payload__"]["taskName"] for body in bodies} == {"welcome"}
