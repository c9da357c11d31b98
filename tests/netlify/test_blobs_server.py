"""The store against Netlify's own Blobs server and JavaScript client."""

import asyncio
import json
import uuid

import httpx
import pytest

from fedify_netlify import ABSENT, NetlifyBlobsKvStore, Runtime, get_deploy_store, get_store
from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.errors import OutcomeUnknownError
from tests.support.node import run_node
from tests.support.store_contract import CasContract, listed


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
async def open_store(netlify, name):
    """Each call gives another client of one store, as another process would have."""
    opened = []

    def open_one():
        opened.append(NetlifyBlobsKvStore(get_store(name, runtime=netlify.runtime)))
        return opened[-1]

    netlify.clear_faults()
    netlify.take_requests()
    yield open_one
    for store in opened:
        await store.aclose()


class TestAtTheEdge(CasContract):
    @pytest.fixture
    def kv(self, open_store):
        return open_store()


class ListsAtTheEdge(httpx.AsyncHTTPTransport):
    """On its API path, Netlify's local server takes a listing's query for part of the name."""

    async def handle_async_request(self, request):
        if "prefix" in request.url.params:
            request.url = request.url.copy_with(path=request.url.path.removeprefix("/api/v1/blobs"))
        return await super().handle_async_request(request)


class TestThroughSignedUrls(CasContract):
    @pytest.fixture
    async def kv(self, netlify, name):
        async with ListsAtTheEdge() as transport:
            runtime = Runtime(environ={}, transport=transport)
            yield NetlifyBlobsKvStore(get_store(name, runtime=runtime, **netlify.api_credentials))


async def test_netlifys_client_reads_what_python_wrote_and_the_reverse(netlify, open_store, name):
    kv = open_store()
    await kv.set(["py", "한글"], {"n": 1.0, "é": [None]}, ttl="1h")
    await kv.set(["py", "gone"], 1)
    await kv.cas(["py", "gone"], 1, ABSENT)
    async with get_deploy_store(name, runtime=netlify.runtime) as deploy:
        await deploy.set("a b/50%?#.txt", "raw", metadata={"é": 1})
    script = """
        import { getDeployStore, getStore } from "@netlify/blobs";
        const store = getStore(process.env.STORE);
        const key = (...parts) =>
          "fedify1." + parts.map((p) => Buffer.from(p).toString("base64url") + ".").join("");
        await store.setJSON(key("js", "live"), { é: 1e21 }, { metadata: { expireIn: null } });
        await store.setJSON(key("js", "expired"), 1, { metadata: { expireIn: Date.now() - 1 } });
        await store.setJSON(key("js", "tombstone"), null, { metadata: { tombstone: true } });
        await store.set("not-an-entry", "x");
        const read = (name) => store.getWithMetadata(key("py", name), { type: "json" });
        const deploy = await getDeployStore(process.env.STORE).list();
        console.log(JSON.stringify([await read("한글"), await read("gone"), deploy.blobs[0].key]));
    """
    output = run_node("netlify", script, environ={**netlify.environ, "STORE": name})
    live, gone, deploy_key = json.loads(output)
    expires_at = (await kv.get_entry(["py", "한글"])).expires_at
    assert live["data"] == {"n": 1, "é": [None]}
    assert live["metadata"] == {"expireIn": round(expires_at.timestamp() * 1000)}
    assert (gone["data"], gone["metadata"]) == (None, {"tombstone": True})
    assert deploy_key == "a b/50%?#.txt"
    assert await listed(kv, ()) == {("js", "live"): {"é": 1e21}, ("py", "한글"): live["data"]}
    assert await kv.cas(["js", "live"], {"é": 1e21}, 2)
    assert await kv.cas(["js", "expired"], ABSENT, 2)
    assert await kv.cas(["js", "tombstone"], ABSENT, 2)


@pytest.mark.fault("S1")
async def test_one_of_sixteen_clients_wins_over_an_expired_equal_value(open_store):
    await open_store().blobs.set(encode_key(("k",)), "true", metadata={"expireIn": 1})
    results = await asyncio.gather(*(open_store().cas(["k"], ABSENT, True) for _ in range(16)))
    assert results.count(True) == 1


@pytest.mark.fault("S2")
@pytest.mark.parametrize("status", [None, 503], ids=["no answer", "503"])
@pytest.mark.parametrize("applied", [True, False])
async def test_a_write_whose_answer_is_lost_counts_once(netlify, open_store, status, applied):
    kv = open_store()
    netlify.fault("blobs", method="PUT", applied=applied, status=status)
    assert await kv.cas(["k"], ABSENT, 1) is True
    netlify.fault("blobs", method="PUT", applied=applied, status=status)
    assert await kv.update(["k"], lambda n: n + 1) == 2
    assert await open_store().get(["k"]) == 2


@pytest.mark.fault("S2")
async def test_a_rival_before_the_read_back_makes_the_outcome_unknown(netlify, open_store, name):
    class RivalWritesDuringBackoff:
        now = netlify.runtime.clock.now

        async def sleep(self, seconds):
            await open_store().set(["k"], "rival")

    runtime = Runtime(environ=netlify.environ, clock=RivalWritesDuringBackoff())
    netlify.fault("blobs", method="PUT", applied=True)
    async with NetlifyBlobsKvStore(get_store(name, runtime=runtime)) as kv:
        with pytest.raises(OutcomeUnknownError, match="unknown whether"):
            await kv.cas(["k"], ABSENT, "mine")


@pytest.mark.fault("S6")
async def test_a_key_of_600_bytes_works_and_one_of_601_is_never_sent(netlify, open_store):
    kv = open_store()
    # Netlify's local server keeps a key as a file name, so the long one goes to respx instead.
    longest = ("a" * 443,)
    assert len(encode_key(longest)) == 600
    assert kv.check_key(longest) == longest
    with pytest.raises(ValueError, match="601 bytes"):
        await kv.set(("a" * 444,), 1)
    assert netlify.take_requests() == []


async def test_a_remembered_etag_saves_a_read_but_never_decides(netlify, open_store):
    kv, rival = open_store(), open_store()
    await kv.set(["k"], 1)
    assert await kv.cas(["k"], 1, 2)
    assert [request["method"] for request in netlify.take_requests()] == ["PUT", "PUT"]
    await rival.set(["k"], 3)
    assert await kv.cas(["k"], 3, 4)
    await rival.set(["k"], 5)
    assert not await kv.cas(["k"], 4, 6)
    await rival.set(["k"], 5)
    assert await kv.cas(["k"], 5, 6)
    await rival.set(["k"], 10)
    assert await kv.update(["k"], lambda n: n) == 10
    await rival.delete(["k"])
    assert not await kv.cas(["k"], 10, 11)


async def test_get_set_and_list_take_the_fewest_requests(netlify, open_store):
    kv = open_store()
    for index in range(40):
        await kv.set(["k", str(index)], index)
    assert netlify.take_counts() == {"blobs": 40}
    await kv.get(["k", "0"])
    assert netlify.take_counts() == {"blobs": 1}
    assert len(await listed(kv, ["k"])) == 40
    assert netlify.take_counts() == {"blobs": 41}


def test_a_store_outlives_its_event_loop(netlify, name):
    kv = NetlifyBlobsKvStore(get_store(name, runtime=netlify.runtime))
    asyncio.run(kv.set(["k"], 1))
    assert asyncio.run(kv.get(["k"])) == 1
