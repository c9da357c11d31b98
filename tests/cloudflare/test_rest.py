"""The REST API on respx: addresses, credentials, failures and the rate limit."""

import asyncio
from bisect import bisect_right

import httpx
import pytest

from fedify_netlify import (
    ABSENT,
    OutcomeUnknownError,
    WorkersD1KvStore,
    WorkersKvStore,
    WorkersMessageQueue,
)
from fedify_netlify.backends.cloudflare.leases import Leases
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.errors import (
    AuthenticationError,
    MissingCredentialsError,
    ServiceError,
    StoredFormatError,
)
from tests.support.cloudflare import API_TOKEN, refusal, success
from tests.support.store_contract import listed

PROXY = "https://proxy.example"
NO_ROWS = [{"success": True, "results": []}]


def d1(rest, **options):
    return WorkersD1KvStore("db", client=rest.client(**options), initialized=True)


def kv(rest):
    return WorkersKvStore("ns", client=rest.client())


def swapped(*changes):
    """The answer to a cas of one key, whose last two statements changed this many rows."""
    return success([{"success": True, "meta": {"changes": n}} for n in (1, 0, 1, 0, *changes)])


WRITES = {
    "d1 cas": lambda rest: d1(rest).cas(("k",), ABSENT, 1),
    "d1 set": lambda rest: d1(rest).set(("k",), 1),
    "d1 delete": lambda rest: d1(rest).delete(("k",)),
    "kv set": lambda rest: kv(rest).set(("k",), 1),
    "kv delete": lambda rest: kv(rest).delete(("k",)),
    "enqueue": lambda rest: WorkersMessageQueue("q", client=rest.client()).enqueue(
        {"type": "task"}
    ),
}
IN_DOUBT = {
    "timeout": httpx.ReadTimeout("slow"),
    "reset": httpx.RemoteProtocolError("closed"),
    "500": refusal(500, 10000, "Internal authentication error"),
    "html": httpx.Response(524, text="<html>"),
    "cut short": httpx.Response(200, text='{"success": tr'),
    "d1 lost": refusal(400, 7500, "D1_ERROR: Network connection lost."),
    "d1 reset": refusal(429, 7429, "operation exceeded timeout which caused object to be reset"),
}
D1_IN_DOUBT = [
    refusal(429, 7429, "D1 DB exceeded its CPU time limit and was reset."),
    refusal(429, 7429, "D1 DB's isolate exceeded its memory limit and was reset."),
    refusal(400, 7500, "Can't read from request stream because client disconnected."),
    refusal(400, 7500, "D1_ERROR: a fault that Cloudflare has yet to name"),
]


async def test_the_rest_api_is_the_default(rest):
    route = rest.route("d1/database/db/query").mock(success(NO_ROWS))
    assert await d1(rest).get(("k",)) is None
    request = route.calls.last.request
    assert str(request.url).startswith("https://api.cloudflare.com/client/v4/accounts/account/")
    assert request.headers["authorization"] == f"Bearer {API_TOKEN}"


@pytest.mark.parametrize("variable", ["CLOUDFLARE_API_TOKEN", "CLOUDFLARE_ACCOUNT_ID"])
async def test_a_missing_variable_is_named_at_first_use(rest, variable):
    del rest.environ[variable]
    store = d1(rest)
    with pytest.raises(MissingCredentialsError, match=variable):
        await store.get(("k",))
    assert not rest.router.calls


async def test_a_proxy_has_its_own_token_and_pulling_goes_to_the_rest_api(rest):
    rest.environ["CLOUDFLARE_PROXY_TOKEN"] = "proxy-secret"
    rest.router.post(url__regex=f"{PROXY}/.*/batch").mock(success())
    rest.router.post(url__regex=f"{PROXY}/.*/pull").mock(refusal(501, 90001))
    rest.route("queues/q/messages/pull").mock(success({"messages": []}))
    queue = WorkersMessageQueue("q", client=rest.client(base_url=PROXY))
    await queue.enqueue({"type": "task"})
    for _ in range(2):
        assert await Leases(queue, parse_duration("1m")).pull(1) == []
    sent = [(c.request.url.host, c.request.headers["authorization"]) for c in rest.router.calls]
    proxy = ("proxy.example", "Bearer proxy-secret")
    assert sent == [proxy, proxy, *[("api.cloudflare.com", f"Bearer {API_TOKEN}")] * 2]


@pytest.mark.fault("S2")
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("failure", IN_DOUBT)
async def test_a_write_in_doubt_is_never_sent_again(rest, write, failure):
    route = rest.route("").mock(side_effect=[IN_DOUBT[failure]])
    with pytest.raises(OutcomeUnknownError, match="outcome .* is unknown"):
        await WRITES[write](rest)
    assert route.call_count == 1


@pytest.mark.parametrize("failure", D1_IN_DOUBT)
async def test_a_d1_error_is_in_doubt_unless_it_is_known_not_to_be(rest, failure):
    route = rest.route("d1").mock(side_effect=[failure, failure, success(NO_ROWS)])
    with pytest.raises(OutcomeUnknownError):
        await d1(rest).cas(("k",), ABSENT, 1)
    assert route.call_count == 1
    assert await d1(rest).get(("k",)) is None


@pytest.mark.parametrize(
    "said",
    [
        "Exceeded maximum DB size.",
        "Your account has exceeded D1's free tier daily row write limit.",
        "no such table: timeout: SQLITE_ERROR",
    ],
)
async def test_a_write_that_d1_turns_down_for_good_is_a_plain_failure(rest, said):
    rest.route("d1").mock(side_effect=[refusal(400, 7500, said)])
    with pytest.raises(ServiceError, match=said):
        await d1(rest).cas(("k",), ABSENT, 1)


async def test_a_url_without_its_scheme_is_explained(rest):
    with pytest.raises(ServiceError, match="https://.*workers.dev"):
        await d1(rest, base_url="proxy.example").get(("k",))


@pytest.mark.parametrize(
    "answer",
    [swapped(1, 1), swapped(0, 0), swapped(1), success({}), success([{"success": False}] * 6)],
)
async def test_an_answer_outside_the_guard_protocol_is_no_mismatch(rest, answer):
    rest.route("d1").mock(answer)
    with pytest.raises(OutcomeUnknownError):
        await d1(rest).cas(("k",), ABSENT, 1)


@pytest.mark.parametrize(
    "failure",
    [
        httpx.ConnectError("refused"),
        refusal(429, 971),
        refusal(429, 10000),
        refusal(429, 7429, "D1 DB is overloaded. Requests queued for too long."),
    ],
)
async def test_a_write_that_surely_did_nothing_is_sent_again(rest, failure):
    rest.route("d1").mock(side_effect=[failure, swapped(1, 0), failure, swapped(0, 1)])
    assert await d1(rest).cas(("k",), ABSENT, 1) is True
    assert await d1(rest).cas(("k",), ABSENT, 1) is False


@pytest.mark.parametrize("failure", IN_DOUBT)
async def test_a_read_is_sent_again(rest, failure):
    rest.route("d1").mock(side_effect=[IN_DOUBT[failure], success(NO_ROWS)])
    assert await d1(rest).get(("k",), ABSENT) is ABSENT


@pytest.mark.fault("S3")
@pytest.mark.parametrize(
    ("answer", "error", "text", "calls"),
    [
        (refusal(503), ServiceError, "Gave up after 5 tries", 5),
        (refusal(429), ServiceError, "Gave up after 5 tries", 5),
        (refusal(401, 10000, f"bad {API_TOKEN}"), AuthenticationError, "CLOUDFLARE_API_TOKEN", 1),
        (refusal(400, 10000), AuthenticationError, "CLOUDFLARE_API_TOKEN", 1),
        (refusal(404, 10013, "no such namespace"), ServiceError, "no such namespace", 1),
        (refusal(200, 7400, "malformed"), ServiceError, "malformed", 1),
        (httpx.Response(404, text="<html>"), ServiceError, "check the url", 1),
        (httpx.Response(302, headers={"location": PROXY}), ServiceError, "answered 302", 1),
        (success({"values": 3}), StoredFormatError, "unexpected shape", 1),
    ],
)
async def test_a_failure_is_never_a_missing_entry(rest, answer, error, text, calls):
    rest.route("storage/kv").mock(answer)
    with pytest.raises(error, match=text) as caught:
        await kv(rest).get(("k",))
    assert API_TOKEN not in str(caught.value)
    assert len(rest.router.calls) == calls


async def test_a_kv_write_that_is_turned_down_waits_a_second(rest):
    turned_down = success({"unsuccessful_keys": ['["k"]']})
    rest.route("storage/kv").mock(side_effect=[turned_down, success(), *[turned_down] * 5])
    await kv(rest).set(("k",), 1)
    assert rest.clock.sleeps[0] >= 1
    with pytest.raises(ServiceError, match="one write a second"):
        await kv(rest).set(("k",), 1)


async def test_a_kv_listing_survives_empty_pages_vanished_entries_and_large_values(rest):
    names = [{"name": f'["{name}"]'} for name in "abc"]
    pages = rest.route("storage/kv/namespaces/ns/keys").mock(
        side_effect=[success([], result_info={"cursor": "next"}), success(names)]
    )
    rest.route("storage/kv/namespaces/ns/bulk/get").mock(
        side_effect=[
            refusal(413),
            success({"values": {'["a"]': {"value": "1", "metadata": None}}}),
            success({"values": {'["b"]': None, '["c"]': {"value": "3", "metadata": {}}}}),
        ]
    )
    assert await listed(kv(rest), ()) == {("a",): 1, ("c",): 3}
    assert dict(pages.calls.last.request.url.params) == {
        "prefix": "[",
        "cursor": "next",
        "limit": "1000",
    }


def record_times(rest, answers=()):
    times, answers = [], list(answers)

    def answer(request):
        times.append(rest.clock.now())
        return answers.pop(0) if answers else success(NO_ROWS)

    rest.router.route().mock(side_effect=answer)
    return times


def most_within(times, seconds):
    return max(bisect_right(times, start + seconds - 1e-3) - i for i, start in enumerate(times))


@pytest.mark.parametrize(("rate_limit", "allowed"), [(None, 1000), (50, 50), (1, 1)])
async def test_the_stores_of_a_token_stay_under_its_limit_together(rest, rate_limit, allowed):
    times = record_times(rest)
    stores = [d1(rest, rate_limit=rate_limit) for _ in range(3)]
    for n in range(allowed + 210):
        await stores[n % 3].get(("k",))
    assert most_within(times, 300) == allowed
    assert most_within(times, 1) < 200


@pytest.mark.parametrize("options", [{"base_url": PROXY}, {"rate_limit": 0}])
async def test_a_proxy_or_a_limit_of_0_is_not_paced(rest, options):
    record_times(rest)
    store = d1(rest, **options)
    for _ in range(160):
        await store.get(("k",))
    assert rest.clock.sleeps == []


@pytest.mark.fault("S9")
async def test_a_429_pauses_every_call_with_that_token(rest):
    start = rest.clock.now()
    times = record_times(rest, [refusal(429, 971, headers={"retry-after": "300"})])
    await asyncio.gather(*(d1(rest).get(("k",)) for _ in range(4)))
    assert len(times) == 5
    assert min(times[1:]) >= start + 300


def test_bad_arguments_are_refused(rest):
    for build in (WorkersD1KvStore, WorkersKvStore, WorkersMessageQueue):
        with pytest.raises(TypeError, match="must be a string"):
            build(None)
        with pytest.raises(ValueError, match="must not be empty"):
            build(" ")
    with pytest.raises(ValueError, match="rate_limit"):
        rest.client(rate_limit=-1)
    assert "secret" not in repr(rest.client(token="secret"))
