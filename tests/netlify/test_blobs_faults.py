"""The Blobs client's requests, and what it does when they fail."""

import asyncio
import base64
import json
import logging

import httpx
import pytest

from fedify_netlify import ABSENT, NetlifyBlobsKvStore, Runtime, get_deploy_store, get_store
from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.errors import (
    AuthenticationError,
    MissingCredentialsError,
    OutcomeUnknownError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.http.client import MAX_CONNECTIONS
from fedify_netlify.http.retries import MAX_TRIES
from tests.support.clock import FakeClock
from tests.support.store_contract import listed

TOKEN = "the-secret-token"
CONTEXT = {
    "siteID": "s",
    "token": TOKEN,
    "edgeURL": "https://cached.test",
    "uncachedEdgeURL": "https://fresh.test",
    "deployID": "d1",
    "primaryRegion": "us-east-2",
}
PATH = "/s/site:fedify/fedify1.aw."
API = f"https://api.test/api/v1/blobs{PATH}"
SIGNED = httpx.Response(200, json={"url": "https://s3.test/k?signature=secret"})


def environ_of(context):
    return {"NETLIFY_BLOBS_CONTEXT": base64.b64encode(json.dumps(context).encode()).decode()}


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def kv(clock, respx_mock):
    runtime = Runtime(environ=environ_of(CONTEXT), clock=clock)
    async with NetlifyBlobsKvStore(get_store("fedify", runtime=runtime)) as store:
        yield store


@pytest.fixture
async def api_kv(clock, respx_mock):
    runtime = Runtime(environ={"NETLIFY_SITE_ID": "s", "NETLIFY_AUTH_TOKEN": TOKEN}, clock=clock)
    blobs = get_store("fedify", api_url="https://api.test", runtime=runtime)
    async with NetlifyBlobsKvStore(blobs) as store:
        yield store


async def test_a_write_is_in_the_originals_format(kv, clock, respx_mock):
    put = respx_mock.put("https://cached.test/s/site:fedify/fedify1.Zm9sbG93ZXJz.7ZWc.").respond()
    await kv.set(["followers", "한"], {"a": 1.0}, ttl="1s")
    request = put.calls.last.request
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    assert request.content.rstrip() == b'{"a":1}'
    metadata = base64.b64decode(request.headers["x-amz-meta-user"].removeprefix("b64;"))
    assert json.loads(metadata) == {"expireIn": clock.now() * 1000 + 1000}


async def test_cas_reads_strongly_though_get_does_not(kv, respx_mock):
    respx_mock.get(f"https://cached.test{PATH}").respond(text='"stale"', headers={"etag": '"1"'})
    respx_mock.get(f"https://fresh.test{PATH}").respond(text='"new"', headers={"etag": '"2"'})
    put = respx_mock.put(path=PATH).respond()
    assert await kv.get(["k"]) == "stale"
    assert await kv.strong().get(["k"]) == "new"
    assert not await kv.cas(["k"], "stale", 1)
    assert await kv.cas(["k"], "new", 1)
    assert [call.request.headers["if-match"] for call in put.calls] == ['"2"']


@pytest.mark.parametrize("status", [404, 409, 412])
async def test_a_failed_condition_is_looked_at_again(kv, respx_mock, status):
    reads = [httpx.Response(200, text=text, headers={"etag": text}) for text in "12"]
    respx_mock.get(path=PATH).mock(side_effect=reads)
    respx_mock.put(path=PATH).respond(status)
    assert await kv.cas(["k"], 1, 5) is False


async def test_list_follows_cursors_and_hides_what_is_not_live(kv, respx_mock):
    def page(names, **more):
        blobs = [{"key": encode_key(("p", name)), "etag": "e"} for name in names]
        return {"blobs": blobs, **more}

    store = "/s/site:fedify"
    respx_mock.get(path=store, params={"cursor": "2"}).respond(json=page([], next_cursor="3"))
    respx_mock.get(path=store, params={"cursor": "3"}).respond(json=page("cde"))
    first = respx_mock.get(path=store).respond(json=page("ab", next_cursor="2"))
    hidden = {"b": {"tombstone": True}, "c": {"expireIn": 5}}
    for name in "abcd":
        header = "b64;" + base64.b64encode(json.dumps(hidden.get(name, {})).encode()).decode()
        route = respx_mock.get(path=f"{store}/{encode_key(('p', name))}")
        route.respond(json=name, headers={"x-amz-meta-user": header})
    respx_mock.get(path=f"{store}/{encode_key(('p', 'e'))}").respond(404)
    assert await listed(kv, ["p"]) == {("p", "a"): "a", ("p", "d"): "d"}
    assert first.calls.last.request.url.params["prefix"] == "fedify1.cA."


async def test_list_reads_only_a_little_ahead_of_its_caller(kv, respx_mock):
    blobs = [{"key": encode_key((str(index),))} for index in range(500)]
    respx_mock.get(path="/s/site:fedify").respond(json={"blobs": blobs, "next_cursor": "more"})
    reads = respx_mock.get(path__startswith="/s/site:fedify/").respond(json=1)
    entries = kv.list()
    await anext(entries)
    await entries.aclose()
    assert reads.call_count <= 64


@pytest.mark.fault("S6")
async def test_a_key_of_600_bytes_is_sent_whole(kv, respx_mock):
    put = respx_mock.put().respond()
    await kv.set(["a" * 443], 1)
    assert len(put.calls.last.request.url.path.rpartition("/")[2]) == 600


@pytest.mark.fault("S3")
@pytest.mark.parametrize("status", [503, 429])
async def test_a_conditional_write_that_keeps_failing_raises(kv, respx_mock, status):
    respx_mock.get(path=PATH).respond(404)
    put = respx_mock.put(path=PATH).respond(status)
    with pytest.raises(ServiceError, match="Try again later") as failure:
        await kv.cas(["k"], ABSENT, 1)
    assert (failure.value.status, put.call_count) == (status, MAX_TRIES)


@pytest.mark.fault("S3")
async def test_a_refused_token_is_not_retried_and_names_the_remedy(kv, respx_mock):
    respx_mock.get(path=PATH).respond(404)
    put = respx_mock.put(path=PATH).respond(401)
    with pytest.raises(AuthenticationError, match="NETLIFY_AUTH_TOKEN") as failure:
        await kv.cas(["k"], ABSENT, 1)
    assert put.call_count == 1
    assert TOKEN not in f"{failure.value!r} {kv!r} {kv.blobs!r}"


@pytest.mark.fault("S3")
@pytest.mark.parametrize("status", [302, 400, 404, 413])
async def test_no_other_status_passes_for_a_write_or_a_mismatch(kv, respx_mock, status):
    respx_mock.get(path=PATH).respond(404)
    respx_mock.put(path=PATH).respond(status)
    for write in (kv.cas(["k"], ABSENT, 1), kv.set(["k"], 1)):
        with pytest.raises(ServiceError, match=str(status)):
            await write


@pytest.mark.fault("S2")
async def test_a_412_after_a_retried_503_is_no_mismatch(kv, respx_mock):
    rival = httpx.Response(200, text="2", headers={"etag": "e"})
    respx_mock.get(path=PATH).mock(side_effect=[httpx.Response(404), rival])
    respx_mock.put(path=PATH).mock(side_effect=[httpx.Response(503), httpx.Response(412)])
    with pytest.raises(OutcomeUnknownError):
        await kv.cas(["k"], ABSENT, 1)


@pytest.mark.fault("S2")
async def test_only_a_write_that_never_connected_surely_failed(kv, respx_mock):
    respx_mock.get(path=PATH).respond(404)
    respx_mock.put(path=PATH).mock(side_effect=httpx.ReadTimeout)
    with pytest.raises(OutcomeUnknownError):
        await kv.cas(["k"], ABSENT, 1)
    respx_mock.put(path=PATH).mock(side_effect=httpx.ConnectError)
    with pytest.raises(ServiceError, match="no answer from cached.test"):
        await kv.cas(["k"], ABSENT, 1)


@pytest.mark.fault("S4")
async def test_a_read_without_an_etag_never_leads_to_a_write(kv, respx_mock):
    respx_mock.get(path=PATH).respond(text="1")
    with pytest.raises(StoredFormatError, match="without an ETag"):
        await kv.cas(["k"], 1, 2)
    assert [call.request.method for call in respx_mock.calls] == ["GET"]


@pytest.mark.fault("S9")
async def test_one_429_pauses_every_call(kv, clock, respx_mock):
    reset = clock.now() + 30
    sent_at = []

    async def answer(request):
        sent_at.append(clock.now())
        if len(sent_at) == 1:
            return httpx.Response(429, headers={"x-ratelimit-reset": str(int(reset))})
        return httpx.Response(503 if len(sent_at) == 2 else 404)

    respx_mock.get().mock(side_effect=answer)
    await asyncio.gather(*(kv.get([name]) for name in "abcd"))
    assert len(sent_at) == 6
    assert sent_at[0] < reset <= min(sent_at[1:])


@pytest.mark.fault("S9")
async def test_a_429_also_pauses_calls_that_wait_for_a_connection(kv, clock, respx_mock):
    reset = clock.now() + 30

    async def answer(request):
        is_early = clock.now() < reset
        await asyncio.sleep(0)
        return httpx.Response(429 if is_early else 404, headers={"x-ratelimit-reset": str(reset)})

    reads = respx_mock.get().mock(side_effect=answer)
    await asyncio.gather(*(kv.get([str(number)]) for number in range(200)))
    assert reads.call_count == 200 + MAX_CONNECTIONS


@pytest.mark.fault("S9")
@pytest.mark.parametrize("reset", ["", "1", "nan"])
async def test_a_429_without_a_usable_reset_time_still_pauses(kv, clock, respx_mock, reset):
    limited = httpx.Response(429, headers={"x-ratelimit-reset": reset})
    respx_mock.get().mock(side_effect=[limited, httpx.Response(404)])
    start = clock.now()
    await kv.get(["k"])
    assert clock.now() == start + 1


async def test_a_wrong_site_is_no_missing_entry_and_no_mismatch(api_kv, respx_mock):
    respx_mock.route(url=API).respond(404)
    conditional = api_kv.blobs.set(encode_key(("k",)), "1", only_if_match="e")
    for call in (api_kv.get(["k"]), api_kv.cas(["k"], 1, 2), conditional):
        with pytest.raises(ServiceError, match="404.*NETLIFY_SITE_ID"):
            await call


@pytest.mark.fault("S2")
@pytest.mark.parametrize("failure", [httpx.ReadTimeout("lost"), httpx.Response(503)])
async def test_failing_to_get_a_signed_url_puts_no_write_in_doubt(api_kv, respx_mock, failure):
    respx_mock.get(API).mock(return_value=SIGNED)
    respx_mock.put(API).mock(side_effect=[failure, SIGNED])
    rival = httpx.Response(200, text="2", headers={"etag": "e"})
    respx_mock.get(host="s3.test").mock(side_effect=[httpx.Response(404), rival])
    respx_mock.put(host="s3.test").respond(412)
    assert await api_kv.cas(["k"], ABSENT, 1) is False


async def test_a_signed_urls_query_is_not_logged(api_kv, respx_mock, caplog, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    respx_mock.get(API).mock(return_value=SIGNED)
    read = respx_mock.get(host="s3.test").respond(404)
    with caplog.at_level(logging.INFO):
        await api_kv.get(["k"])
        async with httpx.AsyncClient() as users_own:
            await users_own.get("https://s3.test/k?page=2")
    assert read.calls[0].request.url.query == b"signature=secret"
    assert [record.getMessage().split()[3] for record in caplog.records] == [
        "https://s3.test/k?page=2",
    ]


async def test_list_head_and_delete_go_straight_to_the_api(api_kv, respx_mock):
    name = encode_key(("k",))
    listing = "https://api.test/api/v1/blobs/s/site:fedify?prefix=fedify1."
    respx_mock.get(listing).respond(json={"blobs": [{"key": name}]})
    respx_mock.head(API).respond(headers={"netlify-blobs-metadata": "b64;eyJtIjoxfQ=="})
    respx_mock.delete(API).respond(204)
    assert [key async for key in api_kv.list_keys()] == [("k",)]
    assert (await api_kv.blobs.head(name)).metadata == {"m": 1}
    await api_kv.delete(["k"])
    sent = [call.request.headers["authorization"] for call in respx_mock.calls]
    assert sent == [f"Bearer {TOKEN}"] * 3


async def test_raw_data_is_bytes_or_text(kv, respx_mock):
    put = respx_mock.put().respond()
    for key, data in (("k", None), ("k", [1]), (("k",), "text")):
        with pytest.raises(TypeError, match="A blob's"):
            await kv.blobs.set(key, data)
    await kv.blobs.set("k", bytearray(b"a"))
    assert [call.request.content for call in put.calls] == [b"a"]


async def test_a_value_that_is_not_json_is_an_error_that_names_its_key(kv, respx_mock):
    respx_mock.get(path=PATH).respond(text="<html>")
    with pytest.raises(StoredFormatError, match=r"\['k'\] is not JSON"):
        await kv.get(["k"])


async def test_a_signed_url_gets_no_token_and_is_renewed_on_403(clock, respx_mock):
    environ = {"NETLIFY_SITE_ID": "s", "NETLIFY_AUTH_TOKEN": TOKEN, "DEPLOY_ID": "d1"}
    urls = [httpx.Response(200, json={"url": f"https://s3.test/{n}?sig=a%2Fb"}) for n in (1, 2)]
    api = respx_mock.put("https://api.netlify.com/api/v1/blobs/s/deploy:d1:x/a/b?region=auto")
    api.mock(side_effect=urls)
    respx_mock.put("https://s3.test/1").respond(403)
    upload = respx_mock.put("https://s3.test/2").respond(headers={"etag": "e"})
    async with get_deploy_store("x", runtime=Runtime(environ=environ, clock=clock)) as store:
        result = await store.set("a/b", "body", metadata={"m": 1}, only_if_new=True)
    asked, uploaded = api.calls.last.request, upload.calls.last.request
    assert (result.modified, result.etag) == (True, "e")
    assert asked.headers["accept"] == "application/json;type=signed-url"
    assert asked.headers["netlify-blobs-metadata"] == uploaded.headers["x-amz-meta-user"]
    assert (asked.content, uploaded.content, uploaded.url.query) == (b"", b"body", b"sig=a%2Fb")
    assert uploaded.headers["if-none-match"] == "*"
    assert "authorization" not in uploaded.headers


async def test_a_deploy_store_at_the_edge_is_in_its_region(respx_mock):
    respx_mock.get("https://cached.test/region:us-east-2/s/deploy:d1/k").respond(text="v")
    async with get_deploy_store(runtime=Runtime(environ=environ_of(CONTEXT))) as store:
        assert (await store.get("k")).data == b"v"


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        ({}, "NETLIFY_BLOBS_CONTEXT, or NETLIFY_SITE_ID with NETLIFY_AUTH_TOKEN"),
        ({"NETLIFY_SITE_ID": "s"}, "NETLIFY_AUTH_TOKEN"),
        ({"NETLIFY_BLOBS_CONTEXT": "nonsense"}, "not base64 JSON"),
        (environ_of({**CONTEXT, "uncachedEdgeURL": None}), "uncachedEdgeURL"),
    ],
)
async def test_missing_credentials_are_an_error_at_first_use(environ, named, respx_mock):
    kv = NetlifyBlobsKvStore(get_store("fedify", runtime=Runtime(environ=environ)))
    with pytest.raises(MissingCredentialsError, match=named):
        await kv.cas(["k"], ABSENT, 1)


@pytest.mark.parametrize("key", ["", "/a", "a/../b", "é" * 301])
async def test_raw_keys_that_would_go_astray_are_refused(kv, key):
    with pytest.raises(ValueError, match="key|URL"):
        await kv.blobs.get(key)


@pytest.mark.fault("L6")
@pytest.mark.parametrize("status", [204, 404])
async def test_a_missing_later_page_is_an_error_and_not_the_end(kv, respx_mock, status):
    respx_mock.get(params={"cursor": "2"}).respond(status)
    respx_mock.get(path="/s/site:fedify").respond(json={"blobs": [], "next_cursor": "2"})
    with pytest.raises(ServiceError, match=str(status)):
        await listed(kv, [])
