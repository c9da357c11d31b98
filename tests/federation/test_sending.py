"""`send_activity`, and the fan-out of what it or Fedify enqueued."""

import asyncio
import json
from pathlib import Path

import pytest

from fedify_netlify import DoNotRetry, NetlifyMessageQueueSendError
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.federation import InvalidKeyError
from fedify_netlify.generated.models.message import OutboxMessage
from tests.support.federation import ACTOR, activity, list_federation, sender_keys
from tests.support.fedify import key_pair

ENVELOPES = (Path(__file__).parents[1] / "data" / "envelopes.jsonl").read_text("utf-8")
INBOX = "https://a.example/inbox"


@pytest.fixture
def federation():
    return list_federation()


def inboxes(count):
    return [f"https://s{n}.example/inbox" for n in range(count)]


async def send(federation, inboxes, **options):
    options = {"activity": activity(), "keys": sender_keys(), **options}
    await federation.send_activity(inboxes=inboxes, **options)
    return federation.queue.take()


async def fanned_out(federation, inboxes, **options):
    for fanout in await send(federation, inboxes, **options):
        await federation.process_queued_task(None, fanout)
    return federation.queue.take()


def enqueued_inboxes(federation):
    return sorted(sent.message["inbox"] for sent in federation.queue.sent)


@pytest.mark.parametrize(
    ("count", "key", "types"),
    [(0, None, []), (4, None, ["outbox"] * 4), (5, None, ["fanout"]), (1, "k", ["fanout"])],
)
async def test_few_unordered_inboxes_need_no_fanout(federation, count, key, types):
    messages = await send(federation, inboxes(count), ordering_key=key)
    assert [message["type"] for message in messages] == types
    assert key_pair().private_jwk["d"][:12] not in repr(messages)


async def test_blind_copies_are_not_delivered_but_a_signed_document_stays_whole(federation):
    hidden = {"bto": ACTOR, "bcc": [ACTOR]}
    note, signed = {"type": "Note", "to": [ACTOR]}, {"type": "Note", "proof": {}, **hidden}
    plain = {**activity(), "object": [note, signed]}
    whole = {**plain, **hidden, "object": [note | hidden, signed]}
    [message] = await send(federation, [INBOX], activity=whole)
    assert message["activity"].keys() - {"@context"} == plain.keys() - {"@context"}
    assert message["activity"]["object"] == [note, signed]


async def test_each_inbox_origin_has_its_own_ordering_key(federation):
    urls = [INBOX, "https://A.example:443/inbox", f"{INBOX}/2", "http://a.example:81/i"]
    portable = {"portableInbox": "ap+ef61://did%3Akey%3Az6Mk/inbox", "gatewayInboxes": inboxes(2)}
    recipients = {url: {} for url in urls} | {inboxes(1)[0]: portable}
    [fanout] = await send(federation, recipients, ordering_key="post/1")
    await federation.process_queued_task(None, fanout)
    assert all(sent.ordering_key == sent.message["orderingKey"] for sent in federation.queue.sent)
    messages = {message["inbox"]: message for message in federation.queue.take()}
    assert {inbox: message["orderingKey"] for inbox, message in messages.items()} == {
        INBOX: "post/1\nhttps://a.example",
        f"{INBOX}/2": "post/1\nhttps://a.example",
        "http://a.example:81/i": "post/1\nhttp://a.example:81",
        inboxes(1)[0]: "post/1\ndid:key:z6Mk",
    }
    assert messages[inboxes(1)[0]].items() >= portable.items()
    assert len({message["id"] for message in messages.values()}) == 4


@pytest.mark.parametrize(("prefer", "expected"), [(True, [(True, 2)]), (False, [(False, 1)] * 2)])
async def test_actors_share_an_inbox_when_that_is_preferred(federation, prefer, expected):
    actors = [
        {
            "id": f"https://a.example/{n}",
            "inbox": f"{INBOX}/{n}",
            "endpoints": {"sharedInbox": INBOX},
        }
        for n in (1, 2, 2)
    ]
    messages = await send(federation, actors, prefer_shared_inbox=prefer)
    assert [(message["sharedInbox"], len(message["actorIds"])) for message in messages] == expected


async def test_every_recorded_fanout_gives_valid_outbox_messages(federation):
    messages = [json.loads(line)["message"] for line in ENVELOPES.splitlines()]
    fanouts = [message for message in messages if message["type"] == "fanout"]
    assert fanouts
    for fanout in fanouts:
        await federation.process_queued_task(None, fanout | {"addedLater": 1})
        assert enqueued_inboxes(federation) == sorted(fanout["inboxes"])
        for message in federation.queue.take():
            assert OutboxMessage.from_wire(message).model_extra == {"addedLater": 1}
            assert (message["activity"], message["keys"]) == (fanout["activity"], fanout["keys"])


@pytest.mark.parametrize(("max_bytes", "count"), [(500_000, 450), (8_000, 60)])
async def test_a_long_list_is_split_and_each_inbox_is_in_one_part(federation, max_bytes, count):
    federation.queue.max_message_bytes = max_bytes
    actors = [{"id": f"{inbox}/{'x' * 60}", "inbox": inbox} for inbox in inboxes(count)]
    parts = await send(federation, actors, ordering_key="k", collection_sync=f"{ACTOR}/followers")
    assert len({part["id"] for part in parts}) == len(parts) > 2
    for part in parts:
        await federation.process_queued_task(None, part)
    assert enqueued_inboxes(federation) == sorted(inboxes(count))
    assert all(message["headers"] for message in federation.queue.take())


async def test_an_inbox_with_too_many_actors_gets_the_activity_but_no_wrong_digest(federation):
    federation.queue.max_message_bytes = 8_000
    actors = [{"id": f"https://a.example/users/{n}", "inbox": INBOX} for n in range(500)]
    [message] = await send(federation, actors, collection_sync=f"{ACTOR}/followers")
    assert (message["inbox"], message["headers"]) == (INBOX, {})


async def test_a_bad_inbox_does_not_keep_the_activity_from_the_others(federation):
    messages = await fanned_out(federation, ["mailto:bob", INBOX], ordering_key="k")
    assert sorted(message["inbox"] for message in messages) == [INBOX, "mailto:bob"]


async def test_an_inbox_that_the_queue_never_takes_is_named_after_the_others_went(federation):
    async def picky(messages, ordering_key):
        if any(message.get("inbox") == inboxes(3)[2] for message in messages):
            raise ValueError("its key is too long")

    federation.queue.before_send = picky
    with pytest.raises(DoNotRetry, match="1 of 6 inboxes .*s2.example.*too long"):
        await fanned_out(federation, inboxes(6))
    assert len(federation.queue.sent) == 5


async def test_the_retry_of_a_failed_fanout_repeats_no_inbox_even_in_another_process(federation):
    [fanout] = await send(federation, inboxes(150), ordering_key="k")

    async def flaky(messages, ordering_key):
        if "s7" in ordering_key:
            raise NetlifyMessageQueueSendError("refused", refused=[0])

    federation.queue.before_send = flaky
    with pytest.raises(NetlifyMessageQueueSendError):
        await federation.process_queued_task(None, fanout)
    assert 0 < len(federation.queue.sent) < 150
    restarted = list_federation(kv=federation.kv)
    await restarted.process_queued_task(None, fanout)
    both = enqueued_inboxes(federation) + enqueued_inboxes(restarted)
    assert sorted(both) == sorted(inboxes(150))
    assert [entry async for entry in federation.kv.list()] == []


async def test_a_fanout_that_runs_out_of_time_goes_on_from_there(federation):
    [fanout] = await send(federation, inboxes(150))
    run = asyncio.ensure_future(federation.process_queued_task(None, fanout))

    async def time_is_up(messages, ordering_key):
        run.cancel()
        await asyncio.sleep(0.01)

    federation.queue.before_send = time_is_up
    await asyncio.wait([run])
    assert run.cancelled()
    assert 0 < len(federation.queue.sent) < 150
    await federation.process_queued_task(None, fanout)
    assert enqueued_inboxes(federation) == sorted(inboxes(150))


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"inboxes": INBOX}, TypeError, "list of inbox URLs"),
        ({"inboxes": ["@bob@a.example"]}, ValueError, "does not start with https://"),
        ({"inboxes": [{"id": ACTOR}]}, ValueError, "an `inbox`"),
        ({"activity": "{}"}, TypeError, "mapping or a model"),
        ({"activity": {"type": "Note"}}, ValueError, "an `id` and an `actor`"),
        ({"activity": activity(content="x" * 500_000)}, PayloadTooLargeError, "Link to its bulk"),
        ({"keys": []}, ValueError, "generate_key_pair"),
        ({"keys": {"keyId": ACTOR}}, TypeError, "keys is a list"),
        ({"keys": [{"keyId": ACTOR, "privateKey": "PEM"}]}, InvalidKeyError, "load_key_pair"),
        ({"keys": [{"keyId": ACTOR, "privateKey": {"kty": "RSA"}}]}, InvalidKeyError, "public key"),
        ({"collection_sync": f"{ACTOR}/followers"}, ValueError, "Give inboxes as actors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_misuse_is_explained_and_sends_nothing(federation, options, error, advice):
    with pytest.raises(error, match=advice):
        await send(federation, **{"inboxes": [INBOX], **options})
    assert federation.queue.sent == []
