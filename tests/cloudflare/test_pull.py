"""The pull consumer. Pull and ack are on respx; its stores and locks are on workerd."""

import asyncio
import json
import sys
import types
import uuid
from datetime import timedelta

import pytest

from fedify_netlify import (
    DoNotRetry,
    RetryAfter,
    Snooze,
    WorkersKvStore,
    WorkersMessageQueue,
)
from fedify_netlify.backends.cloudflare import pull_consumer, pull_key_turns
from fedify_netlify.backends.cloudflare.leases import Leases
from fedify_netlify.backends.cloudflare.pull_setup import check_consumer
from fedify_netlify.errors import AuthenticationError, ConfigError, ServiceError
from tests.support.cloudflare import refusal, success
from tests.support.messages import task_message
from tests.support.pull_stage import STORES, Stage


@pytest.fixture
def stage(workerd, transport, tmp_path, monkeypatch):
    stage = Stage(workerd, transport, tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "pulled_app", types.SimpleNamespace(consumer=stage))
    return stage


def raising(error):
    async def work(message):
        raise error

    return work


async def test_every_form_of_body_runs_and_is_acknowledged(stage):
    stage.add("base64")
    stage.api.add(raw=json.dumps({"__fedify_payload__": task_message("plain")}))
    stage.api.add(task_message("bare"))
    await stage.drain()
    assert stage.runs == [("base64", 0), ("plain", 0), ("bare", 0)]
    # They have no ordering key, so they run at once and may end in any order.
    assert sorted(stage.api.acknowledged) == ["m1", "m2", "m3"]
    assert stage.api.pulls[0]["visibility_timeout_ms"] > 60_000


async def test_the_sites_federation_runs_its_own_tasks(stage):
    stage.open()
    federation, seen = stage.site.federation("jobs"), []

    @federation.task("count")
    def count(ctx, payload: int):
        seen.append((payload, ctx.attempt))
        if len(seen) == 1:
            raise ConnectionError

    sys.modules["pulled_app"].consumer = federation
    await federation.enqueue_task("count", 7, ordering_key=uuid.uuid4().hex)
    await stage.drain()
    assert seen == [(7, 0), (7, 1)]


async def test_limits_by_key_debounce_ids_and_children_work_here_too(stage):
    stores = STORES + (
        "    jobs: {store: d1}\n"
        "    tasks:\n"
        "      mail: {rate: {limit: 1/d, key: tenant}}\n"
        "      index: {debounce: {period: 1s}}\n"
    )
    stage.open(stores)
    federation, indexed = stage.site.federation("jobs"), []
    mail = federation.task("mail")(lambda ctx, payload: payload["tenant"])
    index = federation.task("index")(lambda ctx, version: indexed.append(version))

    @federation.task("digest")
    async def digest(ctx):
        return await ctx.map("mails", mail, [{"tenant": name} for name in "abc"])

    sys.modules["pulled_app"].consumer = federation
    *_, last = [await index.enqueue(version) for version in range(3)]
    job, again = [await digest.enqueue(id="today") for _ in range(2)]
    async with stage.pulling(stores=stores):
        assert (again.id, await job.result("60s")) == (job.id, ["a", "b", "c"])
        await last.result("60s")
    assert indexed == [2]


async def test_a_job_keeps_its_steps_events_and_result_in_d1(stage):
    stores = STORES + "    jobs: {store: d1}\n    tasks: {order: {rate: 100/s}}\n"
    stage.open(stores)
    federation, charges = stage.site.federation("jobs"), []

    async def charge(cents: int) -> int:
        charges.append(cents)
        return cents

    @federation.task("order")
    async def order(ctx, cents: int) -> str:
        paid = await ctx.step("charge", charge, cents)
        await ctx.progress(1, 2)
        if ctx.attempt == 0:
            raise ConnectionError
        return f"{paid} {await ctx.wait_for('confirmed', timeout='3d')}"

    sys.modules["pulled_app"].consumer = federation
    job, cancelled = [await order.enqueue(cents) for cents in (7, 8)]
    assert await cancelled.cancel()
    async with stage.pulling(stores=stores):
        async with asyncio.timeout(60):
            while (await job.status()).state != "waiting":
                await asyncio.sleep(0.02)
        assert await job.send("confirmed", "by mail")
        assert await job.result("60s") == "7 by mail"
        await stage.until(lambda: stage.api.idle)
    assert (charges, (await job.status()).progress.done) == ([7], 1)
    assert await stage.letters() == {}


async def test_no_more_is_pulled_than_can_run(stage):
    gate = asyncio.Event()
    stage.work = lambda message: gate.wait()
    for _ in range(10):
        stage.add()
    async with stage.pulling():
        await stage.until(lambda: len(stage.runs) == 4)
        await asyncio.sleep(0.1)
        assert (len(stage.runs), len(stage.api.leased), stage.api.acknowledged) == (4, 4, [])
        gate.set()
        await stage.until(lambda: stage.api.idle)
    assert len(stage.runs) == len(stage.api.acknowledged) == 10
    assert max(pull["batch_size"] for pull in stage.api.pulls) == 4


@pytest.mark.fault("Q12")
@pytest.mark.parametrize("first_attempt", [0, 1])
async def test_a_failure_follows_the_yamls_retries_and_is_kept(stage, first_attempt):
    stage.api.first_attempt = first_attempt
    stage.work = raising(KeyError("boom"))
    message_id = stage.add()
    await stage.drain()
    assert stage.runs == [("job", 0), ("job", 1), ("job", 2)]
    assert stage.api.retry_delays == [30, 120]
    letter = (await stage.letters())[message_id]
    assert (letter.reason, letter.attempt) == ("KeyError: 'boom'", 2)
    assert letter.body["__fedify_payload__"]["taskName"] == "job"


@pytest.mark.parametrize(("seconds", "sent"), [(0.2, 1), (600, 600), (10**6, 86400)])
async def test_retry_after_replaces_the_backoff(stage, seconds, sent):
    stage.work = raising(RetryAfter(timedelta(seconds=seconds)))
    stage.add()
    await stage.drain()
    assert stage.api.retry_delays == [sent, sent]


@pytest.mark.fault("Q7")
async def test_a_handler_that_hangs_or_was_killed_ends_as_a_dead_letter(stage):
    stage.work = lambda message: asyncio.Event().wait()
    hanging, killed = stage.add("hangs", deliveries=2), stage.add("killed", deliveries=3)
    await stage.drain(timeout="50ms")
    letters = await stage.letters()
    assert "cancelled after" in letters[hanging].reason
    assert "no attempt left" in letters[killed].reason
    assert stage.runs == [("hangs", 2)]


@pytest.mark.fault("Q9")
async def test_what_cannot_run_is_kept_whole_and_holds_nothing_up(stage):
    bodies = {
        "not a Fedify message": {"__fedify_payload__": [1]},
        "malformed wrapper": {"__fedify_ordering_key__": 5, "__fedify_payload__": {}},
        "512 bytes": {"__fedify_ordering_key__": "k" * 600, "__fedify_payload__": task_message()},
    }
    ids = {reason: stage.api.add(body) for reason, body in bodies.items()}
    unreadable = stage.api.add(raw="/w8gdjg=")
    stage.add("good")
    await stage.drain()
    letters = await stage.letters()
    for reason, message_id in ids.items():
        assert reason in letters[message_id].reason
        assert letters[message_id].body == bodies[reason]
    assert letters[unreadable].raw_body == "/w8gdjg="
    assert (stage.runs, stage.api.retry_delays) == ([("good", 0)], [])


@pytest.mark.parametrize(
    "raw",
    [
        "",
        "not base64 é",
        '{"type": "task"',
        '{"type": "task", "taskName": "job", "n": 1e999}',
        '{"type": "task", "taskName": "job", "n": NaN}',
        '{"__fedify_payload__": {"type": "task"}, "__fedify_netlify__": {"version": 2}}',
        *("[" * depth + "]" * depth for depth in (300, 900, 50_000)),
    ],
    ids=lambda raw: f"{raw[-12:]!a} of {len(raw)}",
)
async def test_no_body_is_too_odd_to_keep(stage, raw):
    stage.work = raising(DoNotRetry())
    message_id = stage.api.add(raw=raw)
    await stage.drain()
    letter = (await stage.letters())[message_id].to_wire()
    assert letter["rawBody"] == raw if "rawBody" in letter else letter["body"] == json.loads(raw)


async def test_a_dead_letter_can_be_sent_again_or_deleted(stage, key):
    stage.work = raising(DoNotRetry("not yet"))
    first, second = stage.add("first", key[0]), stage.add("second")
    await stage.drain()
    assert (len(stage.runs), stage.api.retry_delays) == (2, [])

    stage.work, stage.runs = None, []
    assert await stage.queue.resend_dead_letter(first)
    assert await stage.queue.delete_dead_letter(second)
    assert not await stage.queue.resend_dead_letter(first)
    assert not await stage.queue.delete_dead_letter(second)
    assert stage.api.pushes[0]["body"]["__fedify_ordering_key__"] == key[0]
    await stage.drain()
    assert (stage.runs, await stage.letters()) == ([("first", 0)], {})


async def test_a_dead_letter_outlasts_an_outage_of_its_store_and_a_restart(stage):
    stage.api.max_retries = 3
    stage.work, stage.refused_path = raising(DoNotRetry("never")), "/d1/"
    message_id = stage.add()
    async with stage.pulling():
        await stage.until(lambda: len(stage.api.pushes) > 5)
    stage.refused_path = None
    await stage.drain()
    letter = (await stage.letters())[message_id]
    assert (letter.reason, letter.attempt) == ("DoNotRetry: never", 0)
    assert (stage.runs, stage.api.dropped) == ([("job", 0)], [])


@pytest.mark.parametrize("raw", [None, "unreadable"])
async def test_a_dead_letter_that_nothing_will_take_is_held(stage, caplog, monkeypatch, raw):
    monkeypatch.setattr(pull_consumer, "HOLDING_SECONDS", 0.005)
    stage.api.max_retries = 3
    stage.work, stage.refused_path = raising(DoNotRetry("never")), "/d1/"
    stage.routes["batch"].mock(refusal(400), side_effect=None)
    message_id = stage.add(raw=raw)
    async with stage.pulling():
        await stage.until(lambda: caplog.text.count("stays in the") > 5 or stage.api.idle)
        assert (stage.api.acknowledged, stage.api.dropped) == ([], [])
    assert stage.api.retry_delays == [60]
    caplog.clear()
    async with stage.pulling():
        await stage.until(lambda: "stays in the" in caplog.text)
        stage.refused_path = None
        await stage.until(lambda: stage.api.idle)
    assert list(await stage.letters()) == stage.api.acknowledged == [message_id]


async def test_with_no_store_a_dead_letter_is_left_to_cloudflares_queue(stage):
    stage.api.max_retries = 4
    stage.work = raising(DoNotRetry("never"))
    stage.add()
    await stage.drain(stores="")
    assert (len(stage.runs), len(stage.api.dropped), stage.api.acknowledged) == (1, 1, [])


@pytest.mark.fault("Q15")
async def test_a_private_key_is_kept_but_never_logged(stage, caplog):
    secret = "c2VjcmV0LWV4cG9uZW50LW9mLWEta2V5"
    stage.work = raising(ValueError(f"bad key {secret}"))
    message_id = stage.api.add(task_message(keys=[{"privateKey": {"kty": "RSA", "d": secret}}]))
    await stage.drain()
    letter = (await stage.letters())[message_id]
    assert letter.body["keys"][0]["privateKey"]["d"] == secret
    assert "bad key" in caplog.text
    assert secret not in f"{caplog.text} {letter!r} {letter}"


async def test_messages_of_one_key_take_turns_under_one_lock(stage, workerd, key):
    steps, lock = [], f"__fedify_ordering_{key[0]}"

    async def work(message):
        steps.append(workerd.js("kvGetRaw", lock) is not None)
        await asyncio.sleep(0.01)
        steps.append(message["taskName"])

    stage.work = work
    for name in "abcdef":
        stage.add(name, key[0])
    await stage.drain()
    assert steps == [step for name in "abcdef" for step in (True, name)]
    assert workerd.js("kvGetRaw", lock) is None


async def test_a_snooze_comes_back_as_a_copy_with_its_attempts(stage):
    async def work(message):
        if len(stage.runs) < 5:
            raise Snooze("3d")

    stage.work = work
    stage.add()
    await stage.drain()
    assert (stage.runs, len(stage.api.pushes)) == ([("job", 0)] * 5, 4)
    assert await stage.letters() == {}


async def test_waiting_for_anothers_lock_uses_no_attempt(stage, workerd, key):
    stage.api.max_retries = 3
    lock = f"__fedify_ordering_{key[0]}"
    workerd.js("kvPutRaw", [[lock, "1"]])
    stage.add("locked", key[0], deliveries=1)
    stage.add("free")
    async with stage.pulling():
        await stage.until(lambda: len(stage.api.pushes) > 5)
        assert stage.runs == [("free", 0)]
        await stage.site.stores["kv"].namespace.remove(lock)
        await stage.until(lambda: stage.api.idle)
    assert (stage.runs[1:], stage.api.dropped) == ([("locked", 1)], [])


async def test_the_lock_is_renewed_while_a_message_runs(rest):
    rest.route("storage/kv/namespaces/ns/bulk/get").mock(success({"values": {}}))
    released = rest.route("storage/kv/namespaces/ns/bulk/delete").mock(success())
    written = rest.route("storage/kv/namespaces/ns/bulk").mock(success())
    locks = WorkersKvStore("ns", client=rest.client(rate_limit=0))
    turns = pull_key_turns.KeyTurns(WorkersMessageQueue("q", ordering_kv=locks).locks, rest.clock)
    async with asyncio.timeout(60), turns.take("k") as has_turn:
        assert has_turn
        while written.call_count < 4:
            await asyncio.sleep(0)
        assert not released.called
    assert max(rest.clock.sleeps) < 60
    assert rest.router.calls.last.request == released.calls.last.request


async def test_a_slow_key_gives_its_places_back(stage, key, monkeypatch):
    monkeypatch.setattr(pull_key_turns, "PATIENCE_SECONDS", 0.05)
    gate = asyncio.Event()

    async def work(message):
        if message["taskName"] == "slow":
            await gate.wait()
        gate.set()

    stage.work = work
    for name in ("slow", "a", "b", "c"):
        stage.add(name, key[0])
    stage.add("other")
    await stage.drain()
    assert sorted(stage.runs) == [(name, 0) for name in ("a", "b", "c", "other", "slow")]


async def test_a_message_that_outlives_its_lease_is_not_run_twice_at_once(stage):
    gate = asyncio.Event()
    stage.work = lambda message: gate.wait()
    stage.add()
    async with stage.pulling():
        await stage.until(lambda: stage.runs)
        stage.api.end_leases()
        await stage.until(lambda: stage.api.leased)
        pulls = len(stage.api.pulls)
        await stage.until(lambda: len(stage.api.pulls) > pulls)
        gate.set()
        await stage.until(lambda: stage.api.idle)
    assert (len(stage.runs), stage.api.acknowledged) == (1, ["m1"])


async def test_a_stop_finishes_what_runs_and_hands_back_what_waits(stage, workerd, key):
    stage.work = lambda message: stage.stopping.wait()
    stage.add("running", key[0])
    stage.add("waiting", key[0])
    async with stage.pulling():
        await stage.until(lambda: stage.runs)
    assert (stage.runs, stage.api.leased) == ([("running", 0)], {})
    assert workerd.js("kvGetRaw", f"__fedify_ordering_{key[0]}") is None
    stage.work = None
    await stage.drain()
    assert stage.runs == [("running", 0), ("waiting", 0)]


def failing_first(stage, route, *failures):
    failures = list(failures)
    stage.routes[route].mock(side_effect=lambda r: failures.pop(0) if failures else stage.api(r))


async def test_failed_pulls_and_acks_are_tried_again(stage):
    failing_first(stage, "pull", refusal(503), success("nonsense"))
    failing_first(stage, "ack", refusal(502))
    stage.add()
    await stage.drain()
    assert (stage.runs, stage.api.acknowledged) == ([("job", 0)], ["m1"])


async def test_a_message_whose_ack_is_refused_comes_back(stage, caplog):
    failing_first(stage, "ack", refusal(400))
    stage.add()
    async with stage.pulling():
        await stage.until(lambda: "may run again" in caplog.text)
        stage.api.end_leases()
        await stage.until(lambda: stage.api.idle)
    assert stage.runs == [("job", 0), ("job", 1)]


async def test_a_revoked_token_stops_the_worker_after_its_messages(stage):
    stage.work = lambda message: stopping.wait()
    stage.add()
    stage.routes["pull"].mock(
        side_effect=lambda r: stage.api(r) if stage.api.ready else refusal(401)
    )
    stopping = asyncio.Event()
    with pytest.raises(AuthenticationError, match="CLOUDFLARE_API_TOKEN"):
        await stage.open().run(stopping)
    assert stage.api.acknowledged == ["m1"]


@pytest.mark.parametrize(
    ("stores", "consumer", "problem"),
    [
        (STORES, {"type": "worker"}, "no HTTP consumer"),
        (STORES, {"settings": {"max_retries": 2}}, "after 2 retries"),
        ("", {"settings": {"max_retries": 3}}, "would be lost"),
    ],
)
async def test_settings_that_would_lose_messages_are_refused(stage, stores, consumer, problem):
    answers = [success([consumer]), success([{"type": "http_pull", "dead_letter_queue": "dead"}])]
    stage.routes["consumers"].mock(side_effect=answers)
    with pytest.raises(ConfigError, match=problem):
        await stage.open(stores).check()
    await stage.open(stores).check()


async def test_a_consumer_with_no_retry_limit_has_cloudflares_default(stage):
    stage.routes["consumers"].mock(success([{"type": "http_pull"}]), side_effect=None)
    stage.open()
    leases = Leases(stage.queue, timedelta(minutes=1))
    await check_consumer("jobs", leases, retries=2, has_store=True)
    with pytest.raises(ConfigError, match="after 3 retries"):
        await check_consumer("jobs", leases, retries=3, has_store=True)


async def test_unreadable_settings_are_only_a_warning_if_there_is_a_store(stage, caplog):
    stage.routes["consumers"].mock(refusal(404), side_effect=None)
    await stage.open().check()
    assert "Could not read the settings" in caplog.text
    with pytest.raises(ServiceError, match="404"):
        await stage.open("").check()


def test_a_timeout_must_fit_a_lease(stage):
    with pytest.raises(ConfigError, match="12 hours"):
        stage.open(timeout="12h")
