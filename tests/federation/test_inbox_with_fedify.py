"""Real Fedify as the sender, and as a server that we read from."""

import asyncio
import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedify_netlify import (
    AsyncWorkloadsClient,
    Federation,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    get_store,
)
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, SCHEMES
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.federation import DeliveryError
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.messages import Request
from tests.support.federation import SITE, list_federation, run_all
from tests.support.inbox import AS, Rig, sent, served_inbox, signed
from tests.support.internals import fediverse_of


@pytest.mark.parametrize("signed_fetches", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
async def test_fedify_follows_and_unfollows(account, fedify, scheme, signed_fetches):
    async def our_key(recipient):
        return fedify.keys[0]["keyId"], fedify.keys[0]["privateKey"]

    account.demand_signed_fetches(signed_fetches)
    async with served_inbox() as (origin, site, requests):
        fediverse_of(site).remote.fetch_key, heard = our_key if signed_fetches else None, []
        site.on("Activity")(lambda ctx, activity: heard.append((ctx.recipient, activity["type"])))
        follow = sent(actor=account.actor, object=f"{origin}/blog")
        for activity in (follow, sent("Undo", account.actor, object=follow)):
            await asyncio.to_thread(account.send, activity, f"{origin}/bl%C3%B6g/in?a=1", scheme)
        await run_all(site)
    assert heard == [("blog", "Follow"), ("blog", "Undo")]
    assert ["signature-input" in each.headers for each in requests] == [scheme == RFC_9421] * 2
    assert [status for _, _, status in account.take_fetches()] == [200]


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_its_ed25519_multikey_verifies_and_is_stored(account, scheme):
    secret = base64.urlsafe_b64decode(account.ed25519_jwk()["d"] + "==")

    async def sign(jwk, data):
        return Ed25519PrivateKey.from_private_bytes(secret).sign(data)

    body, key_id = json.dumps(sent(actor=account.actor)).encode(), f"{account.actor}#multikey-2"
    post = SignedPost(parse_target(f"{SITE}/inbox"), {}, body, key_id, {}, sign)
    request = Request("POST", "/inbox", {}, await post.headers_in(scheme), body)
    async with list_federation(allow_private_address=True) as site:
        assert (await fediverse_of(site).inbox.receive(request, None)).status == 202
    assert await Rig(kv=site.kv).status(request) == 202


async def test_each_reads_the_key_that_the_other_stored(fedify):
    stored_key = ["_fedify", "publicKey", "3", fedify.keys[0]["keyId"]]
    async with list_federation(allow_private_address=True) as site:
        await site.send_activity(
            fedify.activity(), keys=fedify.keys, inboxes=[fedify.inbox(site="queueing")]
        )
        await run_all(site)
        request = await signed(fedify.activity(), key_id=stored_key[-1])
        assert (await fediverse_of(site).inbox.receive(request, None)).status == 202
        rig = Rig()
        await rig.kv.set(stored_key, fedify.kv_get(stored_key))
        assert (await rig.status(request), rig.network.urls) == (202, [])

        ours = await site.kv.get(stored_key)
        fedify.kv_set(stored_key, ours)
        site.queue.take()
        await site.send_activity(
            fedify.activity(), keys=fedify.keys, inboxes=[fedify.inbox(site="queueing")]
        )
        await run_all(site)
        # It would have replaced a record that it could not verify with.
        assert fedify.kv_get(stored_key) == ours


@pytest.mark.parametrize("refused", [None, CAVAGE, RFC_9421])
async def test_a_server_that_demands_signed_fetches(account, fedify, refused):
    account.demand_signed_fetches(refused_scheme=refused)
    async with list_federation(allow_private_address=True) as site:
        with pytest.raises(DeliveryError, match="wants a signed fetch"):
            await site.lookup(account.handle)
        assert (await site.lookup(account.handle, keys=fedify.keys))["id"] == account.actor
        note = await site.lookup(f"{account.url}/notes/1?page=2", keys=fedify.keys)
        assert (note["content"], list(note["to"])) == ("Hello", [PUBLIC])
        assert await site.lookup(account.handle.replace("bob", "eve"), keys=fedify.keys) is None


@pytest.mark.fault("F1")
async def test_a_listener_reads_the_same_with_and_without_the_normalised_form(account):
    terms = {"sensitive": "as:sensitive", "Hashtag": "as:Hashtag", "Emoji": "toot:Emoji"}
    terms |= {"toot": "http://joinmastodon.org/ns#", "blurhash": "toot:blurhash"}
    terms |= {"focalPoint": {"@container": "@list", "@id": "toot:focalPoint"}}
    note = {
        "id": f"{account.url}/notes/1",
        "type": "Note",
        "attributedTo": account.actor,
        "to": [PUBLIC],
        "cc": [],
        "sensitive": True,
        "published": "2026-01-02T03:04:05Z",
        "content": "<p>Hi</p>",
        "contentMap": {"en": "<p>Hi</p>"},
        "tag": [{"type": "Hashtag", "name": "#a", "href": f"{account.url}/tags/a"}],
        "attachment": [{"type": "Emoji", "blurhash": "UBL_", "focalPoint": [0.5, 0]}],
    }
    create = sent("Create", account.actor, to=[PUBLIC], object=note) | {"@context": [AS, terms]}
    request = {"headers": {}, "body": json.dumps(account.sign_linked_data(create))}
    (message,) = account.receive([request], f"{account.url}/inbox")["messages"]
    assert message["normalizedActivity"]["object"]["as:sensitive"] is True

    site, heard = list_federation(kv=None), []
    site.on("Create")(lambda ctx, activity: heard.append(json.loads(json.dumps(activity))))
    plain = {name: value for name, value in message.items() if name != "normalizedActivity"}
    unsigned = message | {"activity": create | {"object": note | {"sensitive": False}}}
    for form in (plain, message, unsigned):
        await site.process_queued_task(None, form)
    assert [(each["to"], each["object"]) for each in heard] == [([PUBLIC], note)] * 3


async def test_a_cached_key_costs_at_most_three_store_requests(netlify):
    rig = Rig()
    for process in range(3):
        async with (
            NetlifyBlobsKvStore(get_store("inbox", runtime=netlify.runtime)) as kv,
            NetlifyMessageQueue(AsyncWorkloadsClient(runtime=netlify.runtime), ordering_kv=kv) as q,
        ):
            site = Federation(q, kv=kv, base_url=SITE, host=rig.network.host)
            for number, scheme in enumerate((CAVAGE, CAVAGE, RFC_9421)):
                netlify.take_requests()
                assert (
                    await fediverse_of(site).inbox.receive(await signed(sent(), scheme), None)
                ).status == 202
                counts = netlify.take_counts()
                assert counts["router"] == 1
                assert counts["blobs"] <= 3 or process == number == 0
    assert len(rig.network.requests) == 1
