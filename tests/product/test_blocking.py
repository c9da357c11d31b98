import asyncio
import contextvars
import inspect
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import fedify_netlify
from fedify_netlify import ABSENT, Runtime, WorkloadEvent, blocking
from fedify_netlify.concurrency import bridge
from fedify_netlify.core.memory import MemoryKvStore
from fedify_netlify.testing import LocalPlatform
from tests.scenarios.inboxes import make_key
from tests.support.internals import dispatcher_of
from tests.support.messages import task_message
from tests.support.processes import wait_until

CLASSES = [
    name
    for name in blocking.__all__
    if getattr(blocking, name) is not getattr(fedify_netlify, name)
    # Only a federation makes these.
    and name not in ("Context", "Job", "Task")
]
# What only the package's own hosts and commands call.
INTERNAL = {"ask", "aclose", "deliver", "resend", "send_body"}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_it_has_the_same_names():
    assert blocking.__all__ == fedify_netlify.__all__


@pytest.mark.parametrize("name", CLASSES)
def test_each_twin_takes_the_same_arguments_and_awaits_nothing(name):
    twin, original = getattr(blocking, name), getattr(fedify_netlify, name)
    if not inspect.isabstract(original):
        assert parameters(twin) == parameters(original)
    for member, method in inspect.getmembers(original, inspect.isfunction):
        waits = inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        if waits and not member.startswith("_") and member not in INTERNAL:
            assert parameters(getattr(twin, member)) == parameters(method), member
            assert not inspect.iscoroutinefunction(getattr(twin, member)), member


def test_a_store_works_without_await(netlify):
    with blocking.NetlifyBlobsKvStore(blocking.get_store("plain", runtime=netlify.runtime)) as kv:
        kv.set(("a", "1"), None, ttl="1h")
        assert kv.cas(("a", "2"), ABSENT, 1)
        assert kv.update(("a", "2"), lambda n: n + 1) == 2
        assert {entry.key: entry.value for entry in kv.strong().list(("a",))} == {
            ("a", "1"): None,
            ("a", "2"): 2,
        }
        kv.delete(("a", "1"))
        assert kv.get(("a", "1"), ABSENT) is ABSENT
        assert len(list(kv.blobs.list())) == 1
    assert kv.get(("a", "2")) == 2


def test_misuse_is_refused_as_it_is_with_await():
    kv = blocking.MemoryKvStore()
    with pytest.raises(TypeError, match="tuple or list"):
        kv.list("prefix")
    with pytest.raises(TypeError, match="Use enqueue"):
        make_queue()[0].enqueue_many(task_message())
    with pytest.raises(TypeError, match="cannot listen"):
        make_queue()[0].listen()
    assert not hasattr(blocking.WorkersKvStore("id"), "cas")


def test_a_site_gives_blocking_objects_of_the_declared_kinds(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text(
        "version: 1\nstores: {main: {type: memory}}\nqueues: {main: {ordering: {store: main}}}"
    )
    with blocking.load(tmp_path) as site:
        kv, queue = site.stores["main"], site.queues["main"]
        assert type(kv) is blocking.MemoryKvStore
        assert type(queue.client) is blocking.AsyncWorkloadsClient
        assert queue.ordering_kv is kv is site.stores["main"]
        assert site.federation("main") is site.federation("main")
        assert (list(site.stores), site.root, queue.native_retrial) == (["main"], tmp_path, True)
        kv.set_many(((str(n),), n) for n in range(2))
        assert asyncio.run(kv.asynchronous.get(("1",))) == 1
        with pytest.raises(KeyError, match="did you mean 'main'"):
            site.stores["man"]


def test_threads_share_one_store(netlify):
    kv = blocking.NetlifyBlobsKvStore(blocking.get_store("threads", runtime=netlify.runtime))

    def round_trip(number):
        kv.set((str(number),), number)
        return kv.strong().get((str(number),))

    with kv, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(round_trip, range(48))) == list(range(48))


def make_queue(refuse=None, **options):
    sent = []

    def router(request):
        events = json.loads(request.content)
        if any(event["data"]["message"]["taskName"] == refuse for event in events):
            return httpx.Response(401)
        sent.extend(events)
        return httpx.Response(200, headers={"x-awl-ack": "ack"})

    runtime = Runtime(environ={"URL": "http://a.test"}, transport=httpx.MockTransport(router))
    client = blocking.AsyncWorkloadsClient(api_key="k", runtime=runtime)
    return blocking.NetlifyMessageQueue(client, **options), sent


def test_a_generator_of_messages_is_read_on_the_callers_thread_and_may_block():
    kv = blocking.MemoryKvStore()
    kv.set_many([(("a",), 1), (("b",), 2)])
    queue, sent = make_queue(ordering_kv=kv)
    messages = (task_message(f"{e.key[0]} {threading.get_ident()}") for e in kv.list(("a",)))
    queue.enqueue_many(messages=messages, ordering_key="k")
    assert [event["data"]["message"]["taskName"] for event in sent] == [
        f"a {threading.get_ident()}"
    ]


def test_a_failure_in_a_long_generator_gives_true_positions():
    queue, sent = make_queue(refuse="1100", batch_size=100)
    messages = (task_message(str(number)) for number in range(2500))
    with pytest.raises(blocking.NetlifyMessageQueueSendError) as failure:
        queue.enqueue_many(messages)
    assert failure.value.acknowledged == tuple(range(1100)) == tuple(range(len(sent)))
    assert failure.value.refused == tuple(range(1100, 2000))
    assert next(messages)["taskName"] == "2000"


def test_a_listing_that_is_dropped_is_closed():
    closed = threading.Event()

    class Watched(MemoryKvStore):
        async def _list(self, prefix):
            try:
                yield 1
                yield 2
            finally:
                closed.set()

    for _ in blocking.KvStore(Watched()).list():
        break
    assert closed.wait(30)


def test_context_variables_reach_the_loop():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    assert blocking.MemoryKvStore().update(("k",), lambda _: variable.get()) == "mine"


def test_a_call_on_the_loops_own_thread_is_an_error_not_a_deadlock():
    kv = blocking.MemoryKvStore()
    with pytest.raises(TypeError, match="would stop the event loop"):
        kv.update(("k",), lambda _: kv.get(("other",)))
    assert kv.get(("k",), ABSENT) is ABSENT


def test_an_exit_on_the_loop_reaches_the_caller_and_spares_the_loop():
    kv = blocking.MemoryKvStore()
    with pytest.raises(SystemExit, match="3"):
        kv.update(("k",), lambda _: sys.exit(3))
    assert kv.update(("k",), lambda _: 1) == 1


async def test_it_works_beside_another_loop_as_in_a_notebook():
    assert blocking.MemoryKvStore().update(("k",), lambda _: 1) == 1


def test_ctrl_c_just_as_a_call_starts_still_cancels_it(monkeypatch):
    began, ended, submit = threading.Event(), threading.Event(), bridge.start

    def interrupted_submit(*arguments):
        submit(*arguments)
        began.wait(60)
        raise KeyboardInterrupt

    async def endless():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    monkeypatch.setattr(bridge, "start", interrupted_submit)
    with pytest.raises(KeyboardInterrupt):
        bridge.wait(endless)
    assert ended.wait(60)


def event_of(message, **members):
    return WorkloadEvent("fedify:queue", "id", {"message": message}, **members)


def test_a_plain_task_gets_a_blocking_context_and_extends_its_events_chain():
    queue, sent = make_queue()
    kv = blocking.MemoryKvStore()
    federation = blocking.Federation(queue, stores={"main": kv})

    @federation.task("parent")
    def parent(ctx, payload: int):
        ctx.stores["main"].set(("got",), [payload, ctx.attempt, ctx.data])
        ctx.federation.enqueue_task("parent", 2)

    handler = blocking.create_netlify_queue_handler(
        queue=queue, federation=federation, context_data="data"
    )
    event = event_of(task_message("parent", data="[1]"), attempt=1, event_chain=("a", "b"))
    assert handler(event).kind == "done"
    assert kv.get(("got",)) == [1, 1, "data"]
    assert sent[0]["eventChain"] == ["a", "b", "fedify:queue"]
    assert handler(event_of(task_message("parent", data='["x"]'))).kind == "dead-letter"


async def test_an_async_task_that_blocks_is_told_so_on_any_loop():
    queue, _ = make_queue()
    federation = blocking.Federation(queue)

    @federation.task("job")
    async def job(ctx, payload):
        await ctx.federation.enqueue_task("job", None)
        federation.enqueue_task("job", None)

    handler = fedify_netlify.create_netlify_queue_handler(
        queue=queue.asynchronous, federation=federation
    )
    assert "would stop the event loop" in (await handler(event_of(task_message()))).reason


def test_many_plain_tasks_can_wait_for_name_look_ups_at_once():
    queue, _ = make_queue()
    everyone = threading.Barrier(40)

    class Resolver:
        def process_queued_task(self, context_data, message):
            everyone.wait(60)
            bridge.wait(lambda: asyncio.get_running_loop().getaddrinfo("127.0.0.1", 0))

    handler = blocking.create_netlify_queue_handler(queue=queue, federation=Resolver())
    with ThreadPoolExecutor(40) as pool:
        verdicts = pool.map(handler, [event_of(task_message())] * 40)
    assert {verdict.kind for verdict in verdicts} == {"done"}


def test_leaving_a_with_block_closes_the_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        received = []

        def serve():
            with server.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                received.append(connection.recv(65536))

        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with blocking.get_store("s", site_id="s", token="t", edge_url=url) as store:
            assert store.get("k") is None
        assert wait_until(lambda: received, "the connection to end") == [b""]


@pytest.mark.fault("H12")
def test_a_generator_of_inboxes_is_read_on_the_callers_thread_and_may_block():
    kv, url = blocking.MemoryKvStore(), "https://a.example/inbox"
    kv.set(("inbox",), url)
    activity = {"id": "https://example.com/1", "type": "Like", "actor": "https://example.com/a"}
    with LocalPlatform() as platform, blocking.AsyncWorkloadsClient() as client:
        dispatcher_of(platform).paused = True
        blocking.Federation(blocking.NetlifyMessageQueue(client)).send_activity(
            activity, keys=[make_key()], inboxes=(kv.get(key) for key in [("inbox",)])
        )
        [row] = dispatcher_of(platform).events.where("")
    assert url in row.text()
