"""`lookup`: what it asks for, where it goes, and what it believes."""

import json

import pytest

from fedify_netlify import blocking
from fedify_netlify.activitypub import remote
from fedify_netlify.federation import AddressRefusedError, DeliveryError, DocumentRefusedError
from fedify_netlify.http.messages import Response
from tests.support.federation import SITE, run_all, sender_keys
from tests.support.inbox import AS, BOB, HOME, Rig, document, person, sent
from tests.support.internals import fediverse_of

FINGER = f"{HOME}/.well-known/webfinger?resource=acct%3Abob%40remote.example"
COPY = "https://other.example/@bob"


def finger(href):
    links = [None, {"rel": "self", "type": "text/html", "href": COPY}]
    links.append({"rel": "self", "type": "application/activity+json", "href": href})
    return document({"links": links}, "application/jrd+json")


@pytest.fixture
def rig():
    rig = Rig()
    rig.network.answers[FINGER] = [finger(BOB)]
    return rig


@pytest.mark.parametrize(
    "name", ["@bob@remote.example", "bob@Remote.Example", " acct:bob@remote.example\n", f"{BOB}#x"]
)
async def test_a_handle_or_url_as_people_type_it(rig, name):
    assert await rig.federation.lookup(name) == person()


@pytest.mark.parametrize("name", ["", "bob", "@bob@", "a@b/c", "a@b:x", "ftp://remote.example/"])
async def test_what_is_neither_is_refused_with_an_example(rig, name):
    with pytest.raises(AddressRefusedError, match="such as @alice@example.com"):
        await rig.federation.lookup(name)
    assert rig.network.lookups == []


@pytest.mark.parametrize("answer", [404, 410, document({"id": BOB, "type": "Tombstone"})], ids=str)
async def test_what_is_missing_or_deleted_is_none(rig, answer):
    rig.network.answers[BOB] = [answer]
    assert await rig.federation.lookup(BOB) is None


async def test_a_failing_server_is_not_taken_for_a_missing_actor(rig):
    rig.network.answers[BOB] = [502]
    with pytest.raises(DeliveryError, match="502"):
        await rig.federation.lookup(BOB)


@pytest.mark.parametrize("hop", ["finger", "finger's redirect", "link", "redirect", "id"])
async def test_every_hop_goes_through_the_address_guard(rig, hop):
    inside = "https://inside.example/bob"
    away = Response(302, {"location": inside})
    rig.network.dns["remote.example" if hop == "finger" else "inside.example"] = ["10.0.0.1"]
    rig.network.answers |= {
        "finger's redirect": {FINGER: [away]},
        "link": {FINGER: [finger(inside)]},
        "redirect": {BOB: [away]},
        "id": {BOB: [document(person(inside))]},
    }.get(hop, {})
    with pytest.raises(AddressRefusedError, match="private"):
        await rig.federation.lookup("@bob@remote.example")
    assert all("10.0.0.1" not in request.addresses for request in rig.network.requests)


async def test_a_copy_on_another_server_is_replaced_by_the_original(rig):
    rig.serve(person() | {"name": "forged"}, COPY)
    assert await rig.federation.lookup(COPY) == person()
    rig.network.answers[BOB] = [Response(302, {"location": COPY})]
    with pytest.raises(DocumentRefusedError, match="no id of that origin"):
        await rig.federation.lookup(BOB)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (document(person(), "text/html"), "text/html"),
        (document(person(), "application/ld+json"), "no ActivityPub document"),
        (document([]), "not a JSON object"),
        (document({"type": "Note"}), "no id"),
    ],
    ids=range(4),
)
async def test_what_is_no_activitypub_document_is_refused(rig, answer, reason):
    rig.network.answers[BOB] = [answer]
    with pytest.raises(DocumentRefusedError, match=reason):
        await rig.federation.lookup(BOB)
    (request,) = rig.network.requests
    assert (request.max_response_bytes, request.whole_body) == (remote.MAX_DOCUMENT_BYTES, True)


async def test_a_byte_order_mark_and_the_long_content_type_are_read(rig):
    headers = {"content-type": f'Application/LD+JSON; profile="{AS}"; charset=utf-8'}
    rig.network.answers[BOB] = [Response(200, headers, json.dumps(person()).encode("utf-8-sig"))]
    assert await rig.federation.lookup(BOB) == person()


async def test_each_hop_is_signed_for_its_own_host(rig):
    rig.network.answers[COPY] = [Response(301, {"location": BOB})]
    await rig.federation.lookup(COPY, keys=sender_keys())
    first, second = (request.headers for request in rig.network.requests)
    assert (first["host"], second["host"]) == ("other.example", "remote.example")
    assert first["signature"] != second["signature"]


@pytest.mark.parametrize("kind", ["async", "plain", "blocking"])
async def test_a_listener_looks_up_with_its_recipients_key(rig, kind):
    asked, found = [], []

    async def key_of(recipient):
        asked.append(recipient)
        return f"{SITE}/key", sender_keys()[0]["privateKey"]

    async def awaiting(ctx, activity):
        found.append(await ctx.lookup(activity["actor"]))

    def plain(ctx, activity):
        found.append(ctx.lookup(activity["actor"]))

    site = rig.federation
    if kind == "blocking":
        site = blocking.Federation(rig.queue, host=rig.network.host).asynchronous
    fediverse_of(site).remote.fetch_key = key_of
    site.on("Follow")(awaiting if kind == "async" else plain)
    message = {"type": "inbox", "baseUrl": SITE, "identifier": "alice", "activity": sent()}
    await rig.queue.enqueue(message)
    await run_all(site)
    assert (asked, found) == (["alice"], [person()])
    assert f'keyId="{SITE}/key"' in rig.network.requests[0].headers["signature"]
