"""What WorkersMessageQueue sends, on respx."""

import json
from datetime import timedelta

import httpx
import pytest

from fedify_netlify import Federation, MemoryKvStore, WorkersKvStore, WorkersMessageQueue
from fedify_netlify.cloudflare import WorkersQueueSendError
from fedify_netlify.errors import ConfigError, PayloadTooLargeError
from fedify_netlify.operations.message_file import FiledMessage
from fedify_netlify.operations.sending import send_messages
from tests.support.cloudflare import refusal, success
from tests.support.messages import recorded_envelopes

TASK = {"type": "task"}


@pytest.fixture
def push(rest):
    return rest.route("queues/q/messages/batch").mock(success())


@pytest.fixture
def queue(rest, push):
    locks = WorkersKvStore("ns", client=rest.client())
    return WorkersMessageQueue("q", client=rest.client(), ordering_kv=locks)


def of_size(size):
    """A message whose wrapped body takes `size` bytes, most of them in two-byte characters."""
    room = size - len('{"__fedify_payload__":{"type":"task","data":""}}')
    return {"type": "task", "data": "é" * (room // 2) + "x" * (room % 2)}


@pytest.mark.parametrize(("delay", "seconds"), [(None, 0), ("1500ms", 2), ("24h", 86400)])
async def test_the_wrapper_and_the_delay(rest, queue, delay, seconds):
    await queue.enqueue(TASK, delay=delay, ordering_key="k")
    body = {"__fedify_ordering_key__": "k", "__fedify_payload__": TASK}
    assert rest.bodies == [
        {"messages": [{"body": body, "content_type": "json", "delay_seconds": seconds}]}
    ]


@pytest.mark.parametrize(
    ("messages", "counts"),
    [
        ([], []),
        ([TASK] * 100, [100]),
        ([TASK] * 201, [100, 100, 1]),
        ([of_size(120_000 - 128)] * 3, [2, 1]),
        ([of_size(120_000 - 128), of_size(120_000 - 127), TASK], [1, 2]),
    ],
)
async def test_batches_are_cut_by_count_and_bytes(rest, queue, messages, counts):
    await queue.enqueue_many(messages)
    assert [len(body["messages"]) for body in rest.bodies] == counts
    sent = [m["body"]["__fedify_payload__"] for body in rest.bodies for m in body["messages"]]
    assert sent == messages


@pytest.mark.parametrize(
    ("last", "options", "error", "text"),
    [
        (of_size(127_873), {}, PayloadTooLargeError, "127,873 bytes"),
        ({"type": "other"}, {}, ValueError, "not a Fedify message"),
        ({"type": "task", "data": b""}, {}, TypeError, "bytes"),
        (TASK, {"delay": timedelta(hours=24, seconds=1)}, ValueError, "24 hours"),
        (TASK, {"delay": timedelta(seconds=-1)}, ValueError, "negative"),
        (TASK, {"ordering_key": ""}, ValueError, "empty"),
        (TASK, {"ordering_key": "k" * 495}, ValueError, "512 bytes"),
        (TASK, {"ordering_key": "\ud800"}, ValueError, "surrogate"),
    ],
)
async def test_a_list_is_checked_before_any_of_it_is_sent(rest, queue, last, options, error, text):
    with pytest.raises(error, match=text):
        await queue.enqueue_many([*[TASK] * 150, last], **options)
    with pytest.raises(error, match=text):
        queue.driver.check(last, options.get("delay"), options.get("ordering_key"))
    assert rest.bodies == []


async def test_an_iterator_is_sent_as_it_is_read(rest, queue):
    with pytest.raises(ValueError, match="The first 200 messages were enqueued"):
        await queue.enqueue_many(iter([*[TASK] * 250, {}]))
    assert len(rest.bodies) == 2


@pytest.mark.parametrize(("failure", "unknown"), [(refusal(400), 0), (httpx.ReadError(""), 100)])
async def test_a_failed_batch_tells_each_messages_fate(queue, push, failure, unknown):
    push.mock(side_effect=[success(), failure])
    with pytest.raises(WorkersQueueSendError, match="The first 100 messages") as caught:
        await queue.enqueue_many([TASK] * 250)
    assert list(caught.value.acknowledged) == list(range(100))
    assert list(caught.value.unknown) == list(range(100, 100 + unknown))
    assert push.call_count == 2


async def test_send_doubts_only_the_batch_that_went_unanswered(queue, push):
    push.mock(side_effect=httpx.ReadTimeout("lost"))
    text = json.dumps({**TASK, "data": "x" * 70_000})
    messages = [FiledMessage(number, number, text, None, None) for number in range(1, 9)]
    outcome = await send_messages(queue, messages, lambda *_: None)
    assert (outcome.sent, outcome.unknown, outcome.unsent) == ([], messages[:3], messages[3:])


async def test_a_fan_out_that_fails_midway_repeats_no_inbox(rest, queue, push):
    fanout = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == "fanout")
    inboxes = [f"https://s{n}.example/inbox" for n in range(6)]
    fanout = {name: value for name, value in fanout.items() if name != "orderingKey"}
    fanout["inboxes"] = {inbox: {"actorIds": [], "sharedInbox": False} for inbox in inboxes}
    fanout["activity"] = {**fanout["activity"], "content": "x" * 70_000}
    push.mock(side_effect=[success(), refusal(400), success()])
    federation = Federation(queue, kv=MemoryKvStore())
    with pytest.raises(WorkersQueueSendError):
        await federation.process_queued_task(None, fanout)
    await federation.process_queued_task(None, fanout)
    accepted = rest.bodies[0]["messages"] + rest.bodies[2]["messages"]
    assert [m["body"]["__fedify_payload__"]["inbox"] for m in accepted] == inboxes


@pytest.mark.parametrize("body", [TASK, {"__fedify_payload__": TASK}])
async def test_a_message_with_no_key_takes_no_lock(rest, queue, body):
    result = await queue.process_message(body)
    await result.release()
    assert (result.should_process, result.message, rest.bodies) == (True, TASK, [])


@pytest.mark.fault("Q15")
async def test_a_queue_with_no_namespace_only_unwraps_and_hides_keys(rest):
    message = {"type": "outbox", "keys": [{"privateKey": {"d": "secret-exponent"}}]}
    body = {"__fedify_ordering_key__": "k", "__fedify_payload__": message}
    result = await WorkersMessageQueue("q", client=rest.client()).process_message(body)
    assert json.dumps(result.message) == json.dumps(message)
    assert "secret-exponent" not in f"{result} {result.message}"


async def test_misuse_gets_guidance(queue):
    assert (queue.native_retrial, queue.atomic_enqueue_many) == (True, False)
    with pytest.raises(TypeError, match=r"fedify-netlify worker.*queue\(\)"):
        queue.listen(print)
    with pytest.raises(TypeError, match="Use enqueue"):
        await queue.enqueue_many(TASK)
    with pytest.raises(TypeError, match="must be a WorkersKvStore"):
        WorkersMessageQueue("q", ordering_kv=MemoryKvStore())
    with pytest.raises(ValueError, match="malformed wrapper"):
        await queue.process_message({"__fedify_ordering_key__": 1, "__fedify_payload__": TASK})
    with pytest.raises(ConfigError, match="dead_letters"):
        await queue.get_dead_letter("id")


@pytest.mark.parametrize("body", ['{"__fedify_payload__": {}}', b"{}"])
async def test_a_body_that_is_still_text_is_not_taken_for_the_message(rest, body):
    with pytest.raises(TypeError, match="parsed"):
        await WorkersMessageQueue("q", client=rest.client()).process_message(body)
