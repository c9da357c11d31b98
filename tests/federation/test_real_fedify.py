"""Python and real Fedify, each working on what the other made."""

import dataclasses
import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from fedify_netlify import ABSENT
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, SCHEMES
from fedify_netlify.federation import (
    DeliveryError,
    DeliveryHost,
    Url,
    Vocab,
    decode_task_data,
    generate_key_pair,
)
from fedify_netlify.http.pinned import PinnedTransport
from tests.support.federation import list_federation, run_all

WHEN = datetime(2026, 1, 2, 3, 4, 5, 678000, UTC)


@pytest.fixture
async def federation():
    async with list_federation(allow_private_address=True) as federation:
        yield federation


async def deliver(federation, fedify, inbox=None, keys=None):
    activity = fedify.activity()
    inboxes = [inbox or fedify.inbox()]
    await federation.send_activity(activity, keys=keys or fedify.keys, inboxes=inboxes)
    await run_all(federation)
    return activity


def knocks(fedify):
    return [(request["scheme"], request["status"]) for request in fedify.take_requests()]


def followers(fedify, count):
    return [
        {"id": f"{fedify.url}/users/u{n}", "inbox": fedify.inbox(f"u{n}")} for n in range(count)
    ]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("ending", ["", "?a=1&b=it's é", "?", "#main"])
async def test_its_inbox_accepts_both_schemes(fedify, scheme, ending):
    async with list_federation(allow_private_address=True, first_knock=scheme) as federation:
        activity = await deliver(federation, fedify, fedify.inbox("앨리스") + ending)
    assert knocks(fedify) == [(scheme, 202)]
    assert fedify.take_received() == [
        {"recipient": "앨리스", "type": "Create", "id": activity["id"]}
    ]


async def test_its_inbox_refuses_an_altered_body_in_both_schemes(fedify):
    transport = PinnedTransport()

    async def altering(request):
        body = request.body.replace(b"/notes/1", b"/notes/2")
        return await transport(dataclasses.replace(request, body=body))

    federation = list_federation(allow_private_address=True, host=DeliveryHost(transport=altering))
    with pytest.raises(DeliveryError, match="answered 401"):
        await deliver(federation, fedify)
    await transport.aclose()
    assert knocks(fedify) == [(RFC_9421, 401), (CAVAGE, 401)]
    assert fedify.take_received() == []


async def test_its_inbox_refuses_another_key_and_the_error_says_what_to_check(fedify, federation):
    keys = [generate_key_pair().sender_key(fedify.keys[0]["keyId"])]
    with pytest.raises(DeliveryError, match="Check that keyId serves the public key"):
        await deliver(federation, fedify, keys=keys)
    assert fedify.take_received() == []


async def test_the_scheme_is_remembered_under_the_key_that_fedify_uses(fedify, federation):
    key = ["_fedify", "httpMessageSignaturesSpec", fedify.url]
    fedify.refuse_scheme(RFC_9421)
    await deliver(federation, fedify)
    assert knocks(fedify) == [(RFC_9421, 401), (CAVAGE, 202)]
    async with list_federation(allow_private_address=True, kv=federation.kv) as restarted:
        await deliver(restarted, fedify)
        assert knocks(fedify) == [(CAVAGE, 202)]
        await restarted.send_activity(fedify.activity(), keys=fedify.keys, inboxes=[fedify.inbox()])
        fedify.process(restarted.queue.take()[0])
    assert fedify.kv_get(key) == await federation.kv.get(key) == CAVAGE


@pytest.mark.fault("F2")
async def test_it_gets_a_draft_signature_without_the_query(fedify, federation):
    fedify.refuse_scheme(RFC_9421)
    await deliver(federation, fedify, f"{fedify.inbox()}?rest_route=/inbox")
    assert knocks(fedify) == [(RFC_9421, 401), (CAVAGE, 202)]


async def test_its_nonce_challenge_is_met(fedify, federation):
    await deliver(federation, fedify, fedify.inbox(site="challenging"))
    first, second = fedify.take_requests()
    assert (first["status"], second["status"]) == (401, 202)
    assert ";nonce=" in second["headers"]["signature-input"]
    assert len(fedify.take_received()) == 1


@pytest.mark.parametrize(("count", "kind"), [(2, "outbox"), (6, "fanout")])
async def test_python_delivers_what_it_enqueued(fedify, federation, count, kind):
    fedify.send_activity(fedify.activity(), followers(fedify, count), orderingKey="post/1")
    for sent in fedify.take_enqueued():
        assert sent["message"]["type"] == kind
        await federation.process_queued_task(None, sent["message"])
    await run_all(federation)
    assert sorted(a["recipient"] for a in fedify.take_received()) == [f"u{n}" for n in range(count)]


async def test_both_turn_a_python_fanout_into_the_same_outbox_messages(fedify, federation):
    recipients = [
        *followers(fedify, 3),
        {"id": f"{fedify.url}/users/carol", "inbox": fedify.inbox("u0")},
    ]
    await federation.send_activity(
        fedify.activity(),
        keys=fedify.keys,
        inboxes=recipients,
        ordering_key="post/1",
        collection_sync=f"{fedify.actor}/followers?page=all",
    )
    [fanout] = federation.queue.take()
    fedify.process(fanout)
    await federation.process_queued_task(None, fanout)

    def comparable(message, ordering_key):
        varying = ("id", "started", "activity", "keys")
        return ordering_key, {n: n in varying or value for n, value in message.items()}

    theirs = [comparable(sent["message"], sent["orderingKey"]) for sent in fedify.take_enqueued()]
    ours = [comparable(sent.message, sent.ordering_key) for sent in federation.queue.sent]
    assert ours == theirs
    for message in federation.queue.take():
        fedify.process(message)
    assert sorted(a["recipient"] for a in fedify.take_received()) == ["u0", "u1", "u2"]


async def test_python_listens_to_what_its_inbox_enqueued(fedify, federation):
    heard = []
    federation.on("Create")(lambda ctx, activity: heard.append((ctx.recipient, activity["id"])))
    activity = await deliver(federation, fedify, fedify.inbox(site="queueing"))
    [sent] = fedify.take_enqueued()
    await federation.process_queued_task(None, sent["message"])
    assert heard == [("bob", activity["id"])]
    mark = ["_fedify", "activityIdempotence", fedify.url, activity["id"]]
    fedify.process(sent["message"])
    assert await federation.kv.get(mark) is fedify.kv_get(mark) is True


@pytest.mark.parametrize(
    ("payload", "seen"),
    [
        ({"a": [1, 2.5, None, True, "<é>"]}, "{ a: [ 1, 2.5, null, true, '<é>' ] }"),
        (WHEN, "2026-01-02T03:04:05.678Z"),
        (WHEN.date(), "Temporal.PlainDate 2026-01-02"),
        (WHEN.time(), "Temporal.PlainTime 03:04:05.678"),
        (datetime(2026, 1, 2), "Temporal.PlainDateTime 2026-01-02T00:00:00"),
        (date.min, "Temporal.PlainDate 0001-01-01"),
        (
            WHEN.astimezone(ZoneInfo("Asia/Seoul")),
            "Temporal.ZonedDateTime 2026-01-02T12:04:05.678+09:00[Asia/Seoul]",
        ),
        (-timedelta(days=2, minutes=1, microseconds=5), "Temporal.Duration -P2DT1M0.000005S"),
        (timedelta(0), "Temporal.Duration PT0S"),
        ({"x"}, "Set(1) { 'x' }"),
        ({1: "a", (2, 3): "b"}, "Map(2) { 1 => 'a', [ 2, 3 ] => 'b' }"),
        (b"\x00\xff", "Uint8Array(2) [ 0, 255 ]"),
        ([2**53 - 1, 2**53, 1e21], "[ 9007199254740991, 9007199254740992n, 1e+21 ]"),
        (Url("https://example.com/"), "href: 'https://example.com/'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_it_runs_a_python_task_and_python_runs_its_echo(fedify, federation, payload, seen):
    echoed = []
    federation.task("echo")(lambda ctx, payload: echoed.append(payload))
    await federation.enqueue_task("echo", payload)
    fedify.process(federation.queue.take()[0])
    [ran] = fedify.take_ran()
    assert seen in ran
    await federation.process_queued_task(None, fedify.take_enqueued()[0]["message"])
    assert echoed == [payload]


async def test_it_echoes_what_python_makes_of_each_recorded_payload(fedify, federation):
    lines = (Path(__file__).parents[1] / "data" / "task-data.jsonl").read_text("utf-8")
    payloads = [decode_task_data(json.loads(line)["data"]) for line in lines.splitlines()]
    await federation.enqueue_task_many("echo", payloads)
    messages = federation.queue.take()
    for message in messages:
        fedify.process(message)
    echoes = [sent["message"]["data"] for sent in fedify.take_enqueued()]
    assert echoes == [message["data"] for message in messages]


async def test_it_reads_cycles_microseconds_undefined_and_vocab(fedify, federation):
    loop = {"at": WHEN.replace(microsecond=678901), "gone": ABSENT}
    loop["self"] = loop
    note = Vocab({"@context": "https://www.w3.org/ns/activitystreams", "type": "Note", "name": "n"})
    await federation.enqueue_task_many("echo", [loop, note])
    for message in federation.queue.take():
        fedify.process(message)
    assert fedify.take_ran() == [
        "<ref *1> { at: 2026-01-02T03:04:05.678Z, gone: undefined, self: [Circular *1] }",
        "Note { name: 'n' }",
    ]


async def test_a_typed_python_task_runs_what_it_enqueued(fedify, federation):
    class Digest(BaseModel):
        at: datetime
        tags: set[str]
        link: str
        limit: int = 20

    got = []

    @federation.task("echo")
    async def echo(ctx, payload: Digest):
        got.append(payload)

    fedify.enqueue_task(
        "{at: new Date(1767323045678), tags: new Set(['a']), link: new URL('https://a.example'), "
        "limit: undefined}"
    )
    await federation.process_queued_task(None, fedify.take_enqueued()[0]["message"])
    assert got == [Digest(at=WHEN, tags={"a"}, link="https://a.example/", limit=20)]


async def test_each_side_honours_the_others_deduplication_marker(fedify, federation):
    fedify.enqueue_task("1", deduplicationKey="theirs")
    key = ["_fedify", "taskDeduplication", "theirs"]
    await federation.kv.set(key, fedify.kv_get(key))
    assert not await federation.enqueue_task("echo", 1, deduplication_key="theirs")

    assert await federation.enqueue_task("echo", 1, deduplication_key="ours")
    async for entry in federation.kv.list():
        fedify.kv_set(entry.key, entry.value)
    fedify.enqueue_task("2", deduplicationKey="ours")
    assert [sent["message"]["data"] for sent in fedify.take_enqueued()] == ["[1]"]
