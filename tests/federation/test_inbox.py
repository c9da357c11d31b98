"""What the inbox takes and refuses, and what that makes it fetch and store."""

import asyncio
import time
from dataclasses import replace
from functools import cache

import pytest

from fedify_netlify import MemoryKvStore, Runtime
from fedify_netlify.activitypub.inbox import endpoint, key_cache
from fedify_netlify.activitypub.inbox.listeners import Effect
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, SCHEMES
from fedify_netlify.errors import ServiceError
from fedify_netlify.federation import AddressRefusedError, generate_key_pair
from fedify_netlify.http.messages import Response
from tests.support.clock import FakeClock
from tests.support.federation import SITE, run_all
from tests.support.fedify import key_pair
from tests.support.inbox import AS, BOB, HOME, KEY_ID, Rig, document, person, sent, signed
from tests.support.internals import fediverse_of

EVE = "https://other.example/eve"
STORED_KEY = ("_fedify", "publicKey", "3", KEY_ID)


@cache
def other_pair():
    return generate_key_pair()


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_signed_activity_is_enqueued_and_its_key_fetched_once(rig, scheme):
    request = await signed(sent(), scheme)
    assert await asyncio.gather(*(rig.status(request, "alice") for _ in range(3))) == [202] * 3
    assert rig.network.urls == [BOB]
    message = rig.queue.take()[0]
    assert (message["activity"], message["identifier"]) == (sent(), "alice")
    assert (await rig.kv.get(STORED_KEY))["owner"] == BOB
    later = Rig(kv=rig.kv)
    assert (await later.status(request), later.network.urls) == (202, [])


@pytest.mark.parametrize("with_query", [False, True])
async def test_a_draft_signature_may_cover_the_query_or_not(rig, with_query):
    assert await rig.post(sent(), url=f"{SITE}/in%20box?a=%2F", with_query=with_query) == 202


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"[]", 400),
        (b"[" * 100_000, 400),
        (b'{"type": "Like", "actor": "%s", "n": 1e999}' % BOB.encode(), 400),
        (sent(object=nested(40)), 400),
        (sent(type=None), 400),
        (sent() | {"actor": None}, 400),
        (sent(content="x" * endpoint.MAX_BODY_BYTES), 413),
        (sent() | {"actor": [BOB] * 11}, 400),
        (sent() | {"actor": f"https://{'%' * 200_000}@remote.example/"}, 401),
        (sent(id=f"{EVE}/1"), 401),
        (sent() | {"actor": [BOB, EVE]}, 401),
        (sent(aa=EVE) | {"@context": [AS, {"aa": "as:actor"}]}, 401),
    ],
    ids=range(13),
)
async def test_a_bad_body_is_refused_before_any_fetch(rig, body, status):
    assert await rig.post(body) == status
    assert (rig.network.lookups, rig.enqueued(), await rig.stored()) == ([], [], [])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("seconds", [-3700, 3700])
async def test_a_signature_of_another_hour_is_refused_before_any_fetch(
    rig, monkeypatch, scheme, seconds
):
    request, now = await signed(sent(), scheme), time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds)
    assert (await rig.status(request), rig.network.lookups) == (401, [])


@pytest.mark.parametrize(
    ("scheme", "header", "old", "new", "reason"),
    [
        (CAVAGE, "signature", "(request-target) ", "", "must cover (request-target)"),
        (CAVAGE, "signature", " date", "", "must cover date"),
        (CAVAGE, "signature", " digest", "", "must cover digest"),
        (CAVAGE, "signature", " host", "", "must cover host"),
        (CAVAGE, "signature", "algorithm", "expires=1,algorithm", "expired"),
        (CAVAGE, "signature", "https:", "file:", "must be an http(s) URL"),
        (CAVAGE, "digest", "SHA-256", "MD5", "must be SHA-256"),
        (RFC_9421, "signature-input", '"@method" ', "", "must cover @method"),
        (RFC_9421, "signature-input", '"@target-uri" ', "", "must cover @target-uri"),
        (RFC_9421, "signature-input", ' "content-digest"', "", "must cover content-digest"),
        (RFC_9421, "signature-input", ";created", ";made", "needs `created`"),
        (RFC_9421, "signature-input", ";created", ";expires=1;created", "expired"),
    ],
)
async def test_a_weak_signature_is_refused_before_any_fetch(rig, scheme, header, old, new, reason):
    request = await signed(sent(), scheme)
    request.headers[header] = request.headers[header].replace(old, new, 1)
    response = await fediverse_of(rig.federation).inbox.receive(request, None)
    assert (response.status, rig.network.lookups) == (401, [])
    assert reason in response.body.decode()


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_request_that_was_signed_for_another_site_is_refused(rig, scheme):
    assert await rig.post(sent(), scheme, url="https://other.example/inbox") == 401
    assert STORED_KEY not in await rig.stored()


async def test_only_a_signed_post_is_taken(rig):
    request = await signed(sent())
    assert await rig.status(replace(request, headers={})) == 401
    assert await rig.status(replace(request, method="PUT")) == 405


async def test_any_one_of_three_signatures_will_do(rig):
    request = await signed(sent(), RFC_9421)
    inputs, signatures = request.headers["signature-input"], request.headers["signature"]
    for others, status in (("ab", 202), ("abc", 401)):
        before = "".join(f"{label}{inputs[4:]}, " for label in others)
        request.headers["signature-input"] = before + inputs
        request.headers["signature"] = "".join(f"{label}=:AAAA:, " for label in others) + signatures
        assert await rig.status(request) == status


async def test_a_key_in_a_document_of_its_own_or_in_a_stub_of_its_owner(rig):
    bare, stub = f"{HOME}/keys/1", f"{BOB}/main-key"
    rig.serve(person(id=bare)["publicKey"])
    rig.serve(person(id=stub), stub)
    rig.serve(person() | {"publicKey": [bare, person(id=stub)["publicKey"]]})
    assert [await rig.post(sent(), key_id=key_id) for key_id in (bare, stub)] == [202, 202]


async def test_the_actors_id_stands_for_its_only_key(rig):
    assert await rig.post(sent(), key_id=BOB) == 202


@pytest.mark.parametrize(
    "answer",
    [
        document(person(EVE, other_pair(), owner=BOB)),
        document(person(EVE, other_pair(), id=KEY_ID, owner=BOB)),
        document(person(BOB, other_pair(), id=f"{EVE}#main-key")),
        document(person(EVE, other_pair(), id=EVE, owner=BOB)["publicKey"]),
    ],
    ids=["claimed owner", "claimed key", "claimed id", "bare key"],
)
@pytest.mark.parametrize("key_id", [EVE, f"{EVE}#main-key"])
async def test_a_key_that_the_actor_does_not_list_is_refused(rig, answer, key_id):
    rig.network.answers[EVE] = [answer]
    assert await rig.post(sent(), key_id=key_id, pair=other_pair()) == 401
    assert (rig.enqueued(), await rig.stored()) == ([], [])


async def test_an_upload_at_the_actors_origin_is_no_key(rig):
    upload = f"{HOME}/media/1.json"
    rig.network.answers[upload] = [document(person(upload, other_pair()), "application/json")]
    assert await rig.post(sent(actor=upload), key_id=upload, pair=other_pair()) == 401


async def test_a_key_at_a_private_address_is_not_fetched(rig):
    rig.network.dns["remote.example"] = ["10.0.0.1"]
    response = await fediverse_of(rig.federation).inbox.receive(await signed(sent()), None)
    assert (response.status, rig.network.requests) == (401, [])
    assert b"10.0.0.1" not in response.body


async def test_a_changed_key_is_fetched_again_but_not_for_every_bad_signature(rig):
    assert await rig.post(sent()) == 202
    rig.serve(person(pair=other_pair()))
    assert await rig.post(sent(), pair=other_pair()) == 202
    assert [await rig.post(sent()) for _ in range(3)] == [401] * 3
    assert rig.network.urls == [BOB, BOB]
    assert (await rig.kv.get(STORED_KEY))["publicKeyPem"] == other_pair().public_pem.strip()


@pytest.mark.parametrize(("answer", "status"), [(404, 401), (502, 503), (OSError("down"), 503)])
async def test_a_key_that_cannot_be_had_is_tried_again_later(answer, status):
    clock = FakeClock()
    rig = Rig(runtime=Runtime(clock=clock))
    rig.network.answers[BOB].insert(0, answer)
    assert [await rig.post(sent()), await rig.post(sent())] == [status] * 2
    assert (rig.network.urls, await rig.stored()) == ([BOB], [])
    clock.time += 61
    assert await rig.post(sent()) == 202


async def test_a_server_that_never_answers_is_given_up(rig, monkeypatch):
    async def never(*arguments):
        await asyncio.Event().wait()

    monkeypatch.setattr(endpoint, "FETCH_SECONDS", 0.01)
    fediverse_of(rig.federation).remote.fetch_key = never
    assert await rig.post(sent()) == 503


async def test_strangers_can_store_only_so_many_keys_a_day(monkeypatch):
    monkeypatch.setattr(key_cache, "KEYS_A_DAY", 2)
    clock, kv = FakeClock(), MemoryKvStore()

    async def stored_after(numbers):
        for number in numbers:
            rig, actor = Rig(kv=kv, runtime=Runtime(clock=clock)), f"https://s{number}.example/u"
            rig.serve(person(actor))
            assert await rig.post(sent(actor=actor), key_id=f"{actor}#main-key") == 202
        return len([entry async for entry in kv.list(key_cache.KEY_PREFIX)])

    assert await stored_after(range(6)) == 2
    clock.time += 86_400
    assert await stored_after([6]) == 3


async def test_a_forwarded_activity_is_taken_from_its_own_origin(rig):
    rig.serve(person(EVE, other_pair()))
    options = {"key_id": f"{EVE}#main-key", "pair": other_pair()}
    original = sent("Create", object={"content": "what Bob wrote"})
    altered = original | {"object": {"content": "what Eve wrote"}}
    for answer in (404, document(original | {"id": f"{BOB}/2"}), document(person(original["id"]))):
        rig.network.answers[original["id"]] = [answer]
        assert await rig.post(altered, **options) in (400, 401)
    assert await rig.post(altered | {"id": f"{BOB}#likes/1"}, **options) == 401
    rig.serve(original)
    assert await rig.post(altered, **options) == 202
    assert rig.enqueued() == [original]


async def test_a_neighbours_key_does_not_speak_for_an_actor(rig):
    carol = f"{HOME}/users/carol"
    rig.network.answers[f"{carol}/Follow"] = [404]
    assert await rig.post(sent(actor=carol)) == 401


@pytest.mark.parametrize("key_id", [KEY_ID, f"{BOB}/main-key"])
async def test_an_account_that_its_server_calls_gone_is_deleted_without_a_key(rig, key_id):
    rig.network.answers |= {BOB: [410], f"{BOB}/main-key": [404]}
    assert await rig.post(sent("Like", object=BOB), key_id=key_id) == 401
    assert await rig.post(sent("Delete", object=BOB, to="anything"), key_id=key_id) == 202
    assert rig.enqueued() == [sent("Delete", id=f"{BOB}#delete", object=BOB)]


@pytest.mark.parametrize(
    "answer", [document(person()), 404, Response(302, {"location": EVE})], ids=range(3)
)
async def test_a_strangers_gone_key_deletes_nobody(rig, answer):
    rig.network.answers |= {EVE: [410], BOB: [answer]}
    assert await rig.post(sent("Delete", object=BOB), key_id=EVE, pair=other_pair()) == 401


async def test_202_comes_only_once_the_message_is_enqueued(rig):
    async def fail(messages, ordering_key):
        raise ServiceError("the router is down")

    rig.queue.before_send = fail
    response = await fediverse_of(rig.federation).inbox.receive(await signed(sent()), None)
    assert (response.status, response.headers["retry-after"]) == (503, "60")
    rig.queue.max_message_bytes = 100
    assert await rig.post(sent()) == 413


async def test_one_actors_activities_share_one_of_a_fixed_number_of_ordering_keys(rig):
    await rig.post(sent())
    await rig.status(await signed(sent("Undo", object=sent())), "alice")
    assert [each.ordering_key for each in rig.queue.sent] == [endpoint.ordering_key_of(BOB)] * 2
    assert (
        len({endpoint.ordering_key_of(f"{BOB}{n}") for n in range(20_000)}) == endpoint.INBOX_KEYS
    )


@pytest.mark.parametrize("had_arrived", [None, Effect.UNDONE])
async def test_a_follow_that_its_undo_has_overtaken_does_nothing(rig, had_arrived):
    heard = []
    fediverse_of(rig.federation).listeners.built_in.append(lambda ctx, activity: had_arrived)
    rig.federation.on("Activity")(lambda ctx, activity: heard.append(activity["id"]))
    undo, again = sent("Undo", object=sent()), sent(id=f"{BOB}/2")
    for activity in (undo, sent(), again):
        assert await rig.post(activity) == 202
    await run_all(rig.federation)
    # Some servers use one id for every Follow between two actors.
    same_id_again = [sent()["id"]] if had_arrived else []
    assert heard == [undo["id"], *same_id_again, again["id"]]


@pytest.mark.parametrize(
    "change",
    [{"@context": {"owner": "urn:other"}}, {"sec:owner": {"id": EVE}}, {"publicKeyPem": "?"}],
    ids=str,
)
async def test_a_stored_key_that_could_be_read_two_ways_is_fetched_anew(rig, change):
    key = {"@context": "https://w3id.org/security/v1", **person(pair=other_pair())["publicKey"]}
    await rig.kv.set(STORED_KEY, key | change)
    assert (await rig.post(sent(), pair=other_pair()), rig.network.urls) == (401, [BOB])


@pytest.mark.fault("F5")
async def test_an_unknown_context_is_left_out_so_that_it_can_rename_nothing(rig):
    assert await rig.post(sent("Like", x=EVE) | {"@context": [AS, f"{EVE}/ns"]}) == 202
    assert rig.enqueued() == [sent("Like", x=EVE) | {"@context": [AS]}]


@pytest.mark.fault("F6")
@pytest.mark.parametrize("host", ["b%C3%BCcher.example", "B%C3%9CCHER.example", "bücher.example"])
async def test_an_actor_whose_host_is_unicode_is_that_of_its_punycode(rig, host):
    actor, punycode = f"https://{host}/bob", "https://xn--bcher-kva.example/bob"
    rig.serve(person(actor), punycode)
    heard = []
    rig.federation.on("Follow")(lambda ctx, activity: heard.append(activity["actor"]))
    assert await rig.post(sent(actor=actor), key_id=f"{punycode}#main-key") == 202
    keys = [key_pair().sender_key(f"{SITE}/key")]
    await rig.federation.send_activity(sent(actor=SITE), keys=keys, inboxes=[f"{actor}/inbox"])
    await run_all(rig.federation)
    assert (heard, rig.network.urls) == ([actor], [punycode, f"{punycode}/inbox"])


@pytest.mark.fault("F3")
async def test_a_server_that_signs_by_the_draft_is_answered_by_the_draft(rig):
    await rig.post(sent(), CAVAGE)
    later, keys = Rig(kv=rig.kv), [key_pair().sender_key(f"{SITE}/key")]
    await later.federation.send_activity(sent(actor=SITE), keys=keys, inboxes=[f"{BOB}/inbox"])
    await run_all(later.federation)
    (request,) = later.network.requests
    assert "signature-input" not in request.headers


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_the_signer_of_a_get(rig, scheme):
    request = await signed(b"", scheme, method="GET")
    assert await fediverse_of(rig.federation).inbox.signer_of(request) == BOB
    assert (
        await fediverse_of(rig.federation).inbox.signer_of(replace(request, raw_target="/other"))
        is None
    )


@pytest.mark.fault("F6")
@pytest.mark.parametrize(
    "host",
    ["%31%30.0.0.1", "%6Cocalhost", "a.example%2F@b.example", "a.example%2Fb", "%FF.example"],
)
async def test_an_escaped_host_is_guarded_as_what_it_spells(rig, host):
    with pytest.raises(AddressRefusedError):
        await rig.federation.lookup(f"https://{host}/bob")
    assert rig.network.requests == []
