"""JavaScript in workerd and Python read what the other wrote."""

import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from fedify_netlify import ABSENT, WorkersMessageQueue
from tests.support.messages import recorded_envelopes, task_message
from tests.support.store_contract import listed

VALUES = [
    None,
    [1.0, -0.0, 0.1, 1e16, 1e21, 1e-5, 1e-7, 5e-324, 1.7976931348623157e308],
    {"é": {"한글": "🌍", "\u2028": "\0\x7f"}},
    "\ud800",
]
PARTS = ("é", "한글/🌍", 'q"\\\n')


@pytest.fixture(params=["d1", "kv"])
async def kind(request, site):
    await site.stores["d1"].initialize()
    return request.param


def expires_of(row):
    return row["expires"] if "expires" in row else row["metadata"].get("expires")


@pytest.mark.parametrize("value", VALUES, ids=["null", "floats", "names", "surrogate"])
class TestValues:
    async def test_python_writes_the_text_that_javascript_would(
        self, workerd, site, kind, key, value
    ):
        await site.stores[kind].set((*key, *PARTS), value)
        row = workerd.js(f"{kind}Get", (*key, *PARTS))
        assert row["value"] == row["asJavaScriptWritesIt"]
        assert row["parsed"] == value
        assert expires_of(row) is None

    async def test_python_reads_what_javascript_wrote(self, workerd, site, kind, key, value):
        workerd.js(f"{kind}Set", (*key, *PARTS), value)
        store = site.stores[kind]
        assert await store.get((*key, *PARTS), ABSENT) == value
        assert await listed(store, key) == {(*key, *PARTS): value}
        if kind == "d1":
            assert await store.cas((*key, *PARTS), value, "swapped")


async def test_expiry_is_shared(workerd, site, kind, key):
    store, before = site.stores[kind], time.time()
    await store.set(key, 1, ttl="1h")
    assert before - 1 <= expires_of(workerd.js(f"{kind}Get", key)) / 1000 - 3600 <= time.time()

    workerd.js(f"{kind}Set", key, 2, 3_600_000)
    written_at = (await store.get_entry(key)).expires_at - timedelta(hours=1)
    assert before - 1 <= written_at.timestamp() <= datetime.now(UTC).timestamp()
    workerd.js(f"{kind}Set", key, 3, -1)
    assert await store.get(key, ABSENT) is ABSENT


def in_any_order(bodies):
    return Counter(json.dumps(body, sort_keys=True) for body in bodies)


async def test_a_queue_handler_receives_wrapped_messages(workerd, site):
    plain = task_message("é🌍", score=1e-7)
    recorded = [envelope["message"] for envelope in recorded_envelopes()]
    await site.queues["jobs"].enqueue(plain)
    await site.queues["jobs"].enqueue_many(recorded, ordering_key="post/한")
    bodies = [item["body"] for item in workerd.received(1 + len(recorded))]
    keyed = [{"__fedify_ordering_key__": "post/한", "__fedify_payload__": m} for m in recorded]
    assert in_any_order(bodies) == in_any_order([{"__fedify_payload__": plain}, *keyed])


async def test_the_proxy_passes_on_the_digits_of_a_number(workerd, site):
    # The peer reads doubles too, so only one past their range tells. Rounded, it would be null.
    await site.queues["jobs"].enqueue({"type": "task", "huge": 10**310})
    assert [item["huge"] for item in workerd.received(1)] == ["Infinity"]


async def test_a_delay_holds_a_message_back(workerd, site):
    before = time.time()
    await site.queues["jobs"].enqueue(task_message(), delay=timedelta(milliseconds=300))
    [item] = workerd.received(1)
    assert item["at"] / 1000 - before >= 0.95


async def test_batches_fit_the_bindings_limits(workerd, site):
    queue = site.queues["jobs"]
    room = queue.max_message_bytes - len('{"__fedify_payload__":{"type":"task","data":""}}')
    messages = [{"type": "task", "data": "x" * room}] * 3
    messages += [{"type": "task", "data": str(n)} for n in range(205)]
    await queue.enqueue_many(messages)
    payloads = [item["body"]["__fedify_payload__"] for item in workerd.received(208)]
    assert in_any_order(payloads) == in_any_order(messages)


def wrapped(ordering_key):
    return {"__fedify_ordering_key__": ordering_key, "__fedify_payload__": {"type": "task"}}


async def test_process_message_holds_the_lock_that_workers_use(workerd, site, key):
    queue, name = site.queues["jobs"], f"__fedify_ordering_{key[0]}"
    before = time.time()
    first = await queue.process_message(wrapped(key[0]))
    assert (first.should_process, first.message) == (True, {"type": "task"})
    lock = workerd.js("kvGetRaw", name)
    assert before - 1 <= int(lock["value"]) / 1000 <= time.time()
    assert before + 59 <= lock["expiration"] <= time.time() + 60
    assert "metadata" not in lock

    second = await queue.process_message(wrapped(key[0]))
    assert (second.should_process, second.message) == (False, None)
    await second.release()
    assert workerd.js("kvGetRaw", name) == lock
    assert (await queue.process_message(wrapped(f"other {key[0]}"))).should_process

    await first.release()
    assert workerd.js("kvGetRaw", name) is None
    workerd.js("kvPutRaw", [[name, "1"]])
    # The lock is another's by now.
    await first.release()
    assert not (await queue.process_message(wrapped(key[0]))).should_process


@pytest.mark.parametrize(("ttl", "seconds"), [("1s", 60), ("10m", 600)])
async def test_both_lock_options(workerd, site, key, ttl, seconds):
    queue = WorkersMessageQueue(
        "queue", ordering_kv=site.stores["kv"], ordering_key_prefix="mine:", ordering_lock_ttl=ttl
    )
    before = time.time()
    await queue.process_message(wrapped(key[0]))
    expiration = workerd.js("kvGetRaw", f"mine:{key[0]}")["expiration"]
    assert before - 1 <= expiration - seconds <= time.time()
