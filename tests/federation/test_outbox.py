"""What each answer of an inbox leads to, on a network in memory."""

import json
import logging
import traceback
from datetime import timedelta
from email.utils import formatdate

import pytest

from fedify_netlify import DoNotRetry, MemoryKvStore, RetryAfter, Runtime
from fedify_netlify.activitypub import servers
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421
from fedify_netlify.federation import DeliveryError, DeliveryHost, DeliveryResponse
from tests.support.clock import FakeClock
from tests.support.federation import (
    FakeNetwork,
    activity,
    list_federation,
    outbox_message,
    sender_keys,
)
from tests.support.internals import fediverse_of

INBOX = "https://a.example/inbox"
SCHEME_KEY = ("_fedify", "httpMessageSignaturesSpec", "https://a.example")
GATEWAYS = [f"https://g{n}.example/inbox" for n in range(3)]
ED25519 = {"keyId": "https://k.example/#e", "privateKey": {"kty": "OKP", "crv": "Ed25519"}}
NOW = FakeClock().now()


@pytest.fixture
def network():
    return FakeNetwork()


@pytest.fixture
def failures():
    return []


@pytest.fixture
def federation(network, failures):
    federation = list_federation(host=network.host, runtime=Runtime(clock=FakeClock()))
    federation.on_permanent_failure(lambda ctx, failure: failures.append(failure))
    return federation


async def deliver(federation, inbox=INBOX, **members):
    await federation.process_queued_task(None, outbox_message(inbox, **members))


def schemes(network):
    return [RFC_9421 if "signature-input" in r.headers else CAVAGE for r in network.requests]


def redirect(location, status=307):
    return DeliveryResponse(status, {"location": location})


def busy(retry_after, status=429):
    return DeliveryResponse(status, {"retry-after": retry_after})


async def test_the_request_has_the_activity_and_a_signature_over_its_digest(federation, network):
    headers = {"Collection-Synchronization": "x", "Host": "other.example", "Digest": "y"}
    await deliver(federation, headers=headers, keys=[ED25519, *sender_keys()])
    [request] = network.requests
    assert json.loads(request.body) == activity()
    assert request.headers["content-type"] == "application/activity+json"
    assert request.headers["collection-synchronization"] == "x"
    assert (request.headers["host"], "digest" in request.headers) == ("a.example", False)
    assert request.headers["signature-input"].startswith(
        'sig1=("@method" "@target-uri" "@authority" "host" "date" "content-digest")'
        f';alg="rsa-v1_5-sha256";keyid="{sender_keys()[0]["keyId"]}";created='
    )


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500])
async def test_any_error_gets_a_second_knock_whose_scheme_is_remembered(
    federation, network, failures, status
):
    network.answers[INBOX] = [status, 202]
    await deliver(federation, headers={"Collection-Synchronization": "x"})
    covered = "(request-target) collection-synchronization content-type date digest host"
    assert f'headers="{covered}"' in network.requests[1].headers["signature"]
    await deliver(federation)
    assert schemes(network) == [RFC_9421, CAVAGE, CAVAGE]
    assert (await federation.kv.get(SCHEME_KEY), failures) == (CAVAGE, [])


async def test_a_remembered_scheme_that_stops_working_is_replaced(federation, network):
    await federation.kv.set(SCHEME_KEY, CAVAGE)
    network.answers[INBOX] = [401, 202]
    await deliver(federation)
    assert schemes(network) == [CAVAGE, RFC_9421]
    assert await federation.kv.get(SCHEME_KEY) == RFC_9421


@pytest.mark.fault("F3")
async def test_first_knock_outranks_a_scheme_that_was_merely_accepted(federation, network):
    await deliver(federation)
    # As 0.1.0 and Fedify write it after any 2xx.
    await federation.kv.set(SCHEME_KEY, RFC_9421)
    changed = list_federation(host=network.host, kv=federation.kv, first_knock=CAVAGE)
    await deliver(changed)
    network.answers[INBOX] = [500, 202]
    await deliver(changed)
    await deliver(changed)
    assert schemes(network) == [RFC_9421, CAVAGE, CAVAGE, RFC_9421, CAVAGE]


@pytest.mark.fault("F3")
@pytest.mark.parametrize(
    ("shown", "first"),
    [([CAVAGE], CAVAGE), ([CAVAGE, RFC_9421], RFC_9421), ([RFC_9421, CAVAGE], RFC_9421)],
)
async def test_a_server_that_has_shown_only_draft_signatures_gets_those(network, shown, first):
    kv = MemoryKvStore()
    for scheme in shown:
        await fediverse_of(list_federation(kv=kv)).schemes.shown("https://a.example", scheme)
    await deliver(list_federation(host=network.host, kv=kv))
    assert schemes(network) == [first]


async def test_the_record_of_servers_keeps_only_the_newest(monkeypatch):
    monkeypatch.setattr(servers, "MAX_SERVERS", 3)
    federation = list_federation()
    for n in range(5):
        await fediverse_of(federation).schemes.shown(f"https://s{n}.example", CAVAGE)
    [entry] = [entry async for entry in federation.kv.list()]
    assert list(entry.value["servers"]) == [f"https://s{n}.example" for n in (2, 3, 4)]
    assert entry.expires_at


@pytest.mark.fault("F2")
async def test_a_server_that_wants_the_query_in_a_draft_signature_gets_it():
    inbox, signed = "https://a.example/index.php?rest_route=/inbox", []

    async def signer(jwk, data):
        signed.append(data.decode().splitlines()[0])
        return b"signature"

    async def wants_the_query(request):
        is_right = signed[-1] == "(request-target): post /index.php?rest_route=/inbox"
        return DeliveryResponse(202 if is_right else 401)

    host, kv = DeliveryHost(signer, FakeNetwork().resolve, wants_the_query), MemoryKvStore()
    for knocks in (3, 1):
        signed.clear()
        await list_federation(host=host, kv=kv).process_queued_task(None, outbox_message(inbox))
        assert len(signed) == knocks


async def test_a_store_that_is_down_does_not_fail_a_delivery(network):
    class Down(MemoryKvStore):
        async def get(self, *arguments, **options):
            raise ConnectionError

        set = get

    await deliver(list_federation(host=network.host, kv=Down()))
    assert network.urls == [INBOX]


@pytest.mark.parametrize(
    ("challenge", "second"),
    [
        ('s=("@path");nonce="n";expires', RFC_9421),
        ('a=("x-unknown"), s=("@path");nonce="n"', RFC_9421),
        ('s=("@path");alg="ed25519"', CAVAGE),
        ('s=("@path");keyid="other"', CAVAGE),
        ("((((", CAVAGE),
    ],
)
async def test_only_a_challenge_that_can_be_met_is_answered(federation, network, challenge, second):
    network.answers[INBOX] = [DeliveryResponse(401, {"accept-signature": challenge}), 202]
    await deliver(federation)
    assert schemes(network) == [RFC_9421, second]
    if second == RFC_9421:
        covered = network.requests[1].headers["signature-input"]
        assert all(part in covered for part in ('s=("@path"', '"content-digest"', 'nonce="n"'))


@pytest.mark.parametrize("status", [404, 410])
async def test_a_gone_inbox_goes_to_the_hook_and_is_not_retried(
    federation, network, failures, status
):
    network.answers[INBOX] = [status]
    await deliver(federation, actorIds=["https://a.example/bob"])
    [failure] = failures
    assert (failure.inbox, failure.status, failure.activity) == (INBOX, status, activity())
    assert failure.actor_ids == ("https://a.example/bob",)


@pytest.mark.parametrize("answer", [304, 400, 401, 403, 408, 429, 500, 503, busy("soon")], ids=str)
async def test_other_answers_are_left_for_the_queue_to_retry(federation, network, failures, answer):
    network.answers[INBOX] = [answer]
    with pytest.raises(DeliveryError) as raised:
        await deliver(federation)
    assert raised.value.status == getattr(answer, "status", answer)
    assert not isinstance(raised.value, DoNotRetry)
    assert (failures, await federation.kv.get(SCHEME_KEY)) == ([], None)


async def test_no_answer_is_retried_without_a_second_knock(federation, network):
    network.answers[INBOX] = [ConnectionResetError()]
    with pytest.raises(DeliveryError, match="No answer from https://a.example: ConnectionReset"):
        await deliver(federation)
    assert len(network.requests) == 1


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (busy("120"), 120),
        (busy(formatdate(NOW + 90, usegmt=True), 503), 90),
        (busy("0"), 1),
        (busy("9" * 400), 12 * 3600),
    ],
    ids=["seconds", "date", "zero", "for ever"],
)
async def test_retry_after_delays_this_message_and_enqueues_no_copy(
    federation, network, answer, seconds
):
    network.answers[INBOX] = [answer]
    with pytest.raises(RetryAfter) as raised:
        await deliver(federation)
    assert raised.value.delay == timedelta(seconds=seconds)
    assert (len(network.requests), federation.queue.sent) == (1, [])


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_gets_the_same_body_signed_anew(federation, network, status):
    network.answers[INBOX] = [redirect("//b.example/x/y", status)]
    network.answers["https://b.example/x/y"] = [redirect("../z?q", status)]
    await deliver(federation)
    assert network.urls == [INBOX, "https://b.example/x/y", "https://b.example/z?q"]
    assert len({request.body for request in network.requests}) == 1
    assert len({request.headers["signature"] for request in network.requests}) == 3
    assert network.requests[-1].headers["host"] == "b.example"


async def test_twenty_redirects_are_followed_but_no_more_and_no_loop(federation, network):
    for hop in range(21):
        network.answers[f"{INBOX}/{hop}"] = [redirect(f"{INBOX}/{hop + 1}")]
    network.answers[INBOX] = [redirect("/inbox")]
    for inbox, requests in ((INBOX, 1), (f"{INBOX}/0", 22)):
        with pytest.raises(DeliveryError, match="redirects in a loop"):
            await deliver(federation, inbox)
        assert len(network.requests) == requests
    await deliver(federation, f"{INBOX}/1")
    assert network.urls[-1] == f"{INBOX}/21"


@pytest.mark.parametrize("first", [500, 410, busy("60"), OSError(), redirect("http://10.0.0.1")])
async def test_gateways_are_tried_in_order_until_one_accepts(federation, network, failures, first):
    network.answers[GATEWAYS[0]] = [first]
    await deliver(federation, GATEWAYS[0], gatewayInboxes=GATEWAYS)
    assert (list(dict.fromkeys(network.urls)), failures) == (GATEWAYS[:2], [])


async def test_when_all_gateways_fail_the_most_hopeful_decides(federation, network, failures):
    async def fail_with(*answers):
        network.answers = {url: [answer] for url, answer in zip(GATEWAYS, answers, strict=True)}
        await deliver(federation, GATEWAYS[0], gatewayInboxes=GATEWAYS)

    with pytest.raises(DeliveryError, match="g2.example/inbox answered 500"):
        await fail_with(410, busy("60"), 500)
    with pytest.raises(RetryAfter, match="g2.example"):
        await fail_with(410, busy("60"), busy("30"))
    assert failures == []
    await fail_with(410, 404, 410)
    assert [failure.inbox for failure in failures] == GATEWAYS[:1]


async def test_a_gateway_that_fedify_put_on_hold_is_passed_over(federation, network):
    holds = {GATEWAYS[0]: "2099-01-01T00:00:00.123456789Z", GATEWAYS[1]: "2020-01-01T00:00:00Z"}
    await deliver(federation, GATEWAYS[0], gatewayInboxes=GATEWAYS, gatewayNotBefore=holds)
    assert network.urls == [GATEWAYS[1]]


async def test_without_an_rsa_key_the_request_is_unsigned(federation, network, caplog):
    await deliver(federation, keys=[ED25519])
    assert "signature" not in network.requests[0].headers
    assert "delivered unsigned" in caplog.text


async def test_the_signer_can_be_replaced(network):
    async def signer(jwk, data):
        return jwk["kty"].encode()

    host = DeliveryHost(signer, network.resolve, network.post)
    await deliver(list_federation(host=host))
    assert network.requests[0].headers["signature"] == "sig1=:UlNB:"


@pytest.mark.fault("Q15")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda key: {"headers": {"X": "a\r\nb"}},
        lambda key: {"inbox": key["privateKey"]},
        lambda key: {"keys": [{"privateKey": key["privateKey"]}]},
        lambda key: {"keys": [key | {"keyId": 'https://a.example/"'}]},
        lambda key: {"keys": [key | {"privateKey": key["privateKey"] | {"n": "AQAB"}}]},
    ],
    ids=["header", "inbox", "no key id", "bad key id", "damaged key"],
)
async def test_an_unusable_message_is_a_dead_letter_that_shows_no_key(
    federation, network, caplog, spoil
):
    caplog.set_level(logging.DEBUG)
    [key] = sender_keys()
    with pytest.raises(DoNotRetry) as raised:
        await deliver(federation, **spoil(key))
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not any(key["privateKey"][name][:12] in shown for name in ("d", "p", "q", "qi"))
    assert network.requests == []
