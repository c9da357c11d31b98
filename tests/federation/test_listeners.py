"""Inbox messages, their listeners, and Fedify's idempotence mark."""

import pytest

from fedify_netlify import DoNotRetry, MemoryKvStore, NetlifyBlobsKvStore, Runtime, get_store
from fedify_netlify.activitypub.inbox.listeners import Effect
from tests.support.clock import FakeClock
from tests.support.federation import SITE, list_federation
from tests.support.internals import fediverse_of

BOB = "https://remote.example/users/bob"
ID = "https://remote.example/activities/1"
NAMESPACE = "https://www.w3.org/ns/activitystreams#"


def received(kind="Follow", **members):
    activity = {"id": ID, "type": kind, "actor": BOB, **members}
    return {"type": "inbox", "baseUrl": SITE, "identifier": "alice", "activity": activity}


def listening(*types, **options):
    federation, heard = list_federation(**options), []
    for name in types:
        federation.on(name)(lambda ctx, activity, name=name: heard.append(name))
    return federation, heard


@pytest.mark.parametrize(
    ("kind", "listener"),
    [
        ("Follow", "Follow"),
        ("as:Follow", "Follow"),
        (NAMESPACE + "Follow", "Follow"),
        (["Custom", "Follow"], "Follow"),
        ("TentativeAccept", "Accept"),
        ("EmojiReact", "Activity"),
    ],
    ids=str,
)
async def test_the_most_specific_listener_gets_the_activity(kind, listener):
    federation, heard = listening("Activity", "Accept", "Follow")
    await federation.process_queued_task(None, received(kind))
    assert heard == [listener]


async def test_a_listener_gets_the_recipient_and_the_form_that_was_verified():
    federation, heard = list_federation(), []

    @federation.on("Follow")
    async def follow(ctx, activity):
        heard.append((ctx.data, ctx.recipient, activity))

    normalized = received(object="verified")["activity"]
    await federation.process_queued_task("data", received() | {"normalizedActivity": normalized})
    assert heard == [("data", "alice", normalized)]


async def test_an_activity_is_handled_once_a_day():
    clock = FakeClock()
    federation, heard = listening("Follow", kv=MemoryKvStore(runtime=Runtime(clock=clock)))
    for seconds, count in ((0, 1), (86_399, 1), (2, 2)):
        clock.time += seconds
        await federation.process_queued_task(None, received())
        assert len(heard) == count
    assert await federation.kv.get(("_fedify", "activityIdempotence", SITE, ID)) is True


async def test_a_failed_listener_leaves_no_mark():
    federation, outcomes = list_federation(), [0, 1]
    federation.on("Follow")(lambda ctx, activity: 1 / outcomes.pop(0))
    with pytest.raises(ZeroDivisionError):
        await federation.process_queued_task(None, received())
    await federation.process_queued_task(None, received())
    assert outcomes == []


async def test_an_id_too_long_for_the_store_is_still_handled_once(netlify):
    async with NetlifyBlobsKvStore(get_store("marks", runtime=netlify.runtime)) as kv:
        federation, heard = listening("Follow", kv=kv)
        for ending in "aab":
            await federation.process_queued_task(None, received(id=ID + "x" * 700 + ending))
    assert len(heard) == 2


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (received("Like"), r"no listener for \['Like'\]"),
        (received(actor=None), "no actor"),
        (received() | {"activity": "text"}, "no actor"),
        (received(actor="https://other.example/bob"), "not of its actor's origin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_fedify_would_drop_is_a_dead_letter(message, reason):
    federation, heard = listening("Follow")
    with pytest.raises(DoNotRetry, match=reason):
        await federation.process_queued_task(None, message)
    assert heard == []
    assert [entry async for entry in federation.kv.list()] == []


def test_a_second_or_misshapen_listener_is_refused():
    federation, _ = listening("Follow")
    with pytest.raises(ValueError, match="already"):
        federation.on("as:Follow")(lambda ctx, activity: None)
    with pytest.raises(TypeError, match="ctx, activity"):
        federation.on("Like")(lambda activity: None)


@pytest.mark.fault("F4")
async def test_an_activity_is_heard_once_in_each_inbox():
    federation, heard = list_federation(), []
    federation.on("Follow")(lambda ctx, activity: heard.append(ctx.recipient))
    for recipient in ("alice", "bob", None) * 2:
        await federation.process_queued_task(None, received() | {"identifier": recipient})
    assert heard == ["alice", "bob", None]


async def test_a_mark_that_fedify_left_holds_for_every_inbox():
    federation, heard = listening("Follow")
    await federation.kv.set(("_fedify", "activityIdempotence", SITE, ID), True)
    await federation.process_queued_task(None, received())
    assert heard == []


async def test_an_undo_cannot_silence_another_servers_activity():
    federation, heard = listening("Follow", "Undo")
    fediverse_of(federation).listeners.built_in.append(lambda ctx, activity: None)
    eve = "https://other.example/eve"
    await federation.process_queued_task(None, received("Undo", id=eve, actor=eve, object=ID))
    await federation.process_queued_task(None, received())
    assert heard == ["Undo", "Follow"]


async def test_built_in_handling_comes_first_and_leaves_no_dead_letter():
    federation, heard = listening("Follow", "Block", kv=None)

    async def built_in(ctx, activity):
        heard.append("built in")
        return Effect.BLOCKED if activity["type"] == "Block" else None

    fediverse_of(federation).listeners.built_in.append(built_in)
    for kind in ("Follow", "Block", "Like"):
        await federation.process_queued_task(None, received(kind))
    assert heard == ["built in", "Follow", "built in", "built in"]
