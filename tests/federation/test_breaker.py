"""The circuit breaker."""

import asyncio

import pytest

from fedify_netlify import ConfigError, load
from fedify_netlify.activitypub.delivery.circuits import Circuits
from fedify_netlify.core.durations import instant_text
from fedify_netlify.core.kv import instant_of
from fedify_netlify.errors import ServiceError
from fedify_netlify.operations import failing_servers, read_status
from fedify_netlify.testing import LocalPlatform
from tests.support.federation import list_federation
from tests.support.fediverse import Fediverse, inbox

DOWN, HEALTHY = inbox("down"), inbox("healthy")
CIRCUIT = ("_fedify", "circuit", "down.example")
POSTS = [f"Post{n}" for n in range(5)]


@pytest.fixture
def world(platform):
    world = Fediverse(platform, circuit_breaker=True)
    world.answers[DOWN] = [502]
    return world


def waiting(platform):
    return sum(count for state, count in platform.counts().items() if state != "dead-lettered")


@pytest.mark.parametrize("keys", [["k"] * 5, POSTS, [None] * 5], ids=["one key", "five", "none"])
async def test_a_dead_server_costs_one_probe_each_half_hour_and_gets_all_in_order(
    world, platform, keys
):
    for kind, key in zip(POSTS, keys, strict=True):
        await world.post(kind, [DOWN, HEALTHY], key)
    assert world.accepted == {HEALTHY: POSTS}
    await platform.drain(within="15m")
    # The first try and five more, each in both schemes.
    assert len(world.asked.pop(DOWN)) == 12
    circuit = await world.kv.get(CIRCUIT)
    assert (circuit["state"], circuit["__fedifyCircuitBreakerStateVersion"]) == ("open", 1)
    await platform.drain(within="3h")
    assert world.asked[DOWN] == ["Post0"] * 6
    # The probe, and perhaps a sweep for what is parked behind it.
    assert waiting(platform) in (1, 2)
    world.answers[DOWN] = [202]
    await platform.drain()
    assert (world.accepted[DOWN], platform.dead_letters) == (POSTS, [])
    assert (await world.kv.get(CIRCUIT), world.given_up) == (None, [])


async def test_posts_that_are_held_at_the_same_moment_all_arrive_once(world, platform):
    kinds = [f"Post{n:02}" for n in range(12)]
    await asyncio.gather(*[world.post(kind, [DOWN], kind) for kind in kinds])
    world.answers[DOWN] = [202]
    await platform.drain()
    assert (sorted(world.accepted[DOWN]), platform.dead_letters) == (kinds, [])
    assert [entry async for entry in world.kv.list(["fedify-netlify", "appending"])] == []


async def test_after_a_week_the_hook_is_told_once_and_what_was_held_is_dropped(world, platform):
    async def no_answer():
        raise ConnectionRefusedError

    world.answers[DOWN] = [no_answer]
    await world.post("Create", [DOWN])
    await platform.drain(within="167h")
    await world.post("Delete", [DOWN])
    assert world.given_up == []
    await platform.drain()
    [server] = world.given_up
    assert (server.host, server.state, server.held) == ("down.example", "given-up", 2)
    assert "ConnectionRefusedError" in server.reason
    assert (platform.dead_letters, set(world.asked[DOWN])) == ([], {"Create"})
    world.answers[DOWN] = [202]
    await world.post("Like", [DOWN])
    await platform.drain()
    assert (world.accepted[DOWN], await world.kv.get(CIRCUIT)) == (["Like"], None)


@pytest.mark.parametrize("status", [401, 500])
async def test_one_bad_inbox_becomes_a_dead_letter_and_does_not_doom_its_host(
    world, platform, status
):
    other = inbox("down", "bob")
    world.answers[DOWN] = [status]
    await world.post("Create", [DOWN])
    await world.post("Like", [other], "another")
    await platform.drain(within="1h")
    [letter] = platform.dead_letters
    assert f"answered {status}" in letter["reason"]
    assert (world.accepted, world.given_up) == ({other: ["Like"]}, [])


async def test_a_circuit_that_fedify_opened_is_obeyed(world, platform):
    now = instant_text(instant_of(platform.runtime.now_ms()))
    circuit = {"state": "open", "failures": [now] * 5, "opened": now}
    await world.kv.set(CIRCUIT, circuit | {"__fedifyCircuitBreakerStateVersion": 1})
    world.answers[DOWN] = [202]
    await world.post("Create", [DOWN])
    await platform.drain(within="29m")
    assert world.asked == {}
    await platform.drain(within="2m")
    assert world.accepted == {DOWN: ["Create"]}


@pytest.mark.parametrize("junk", ["open", {"state": "open", "failures": []}])
async def test_a_circuit_that_cannot_be_read_holds_nothing(world, junk):
    await world.kv.set(CIRCUIT, junk)
    world.answers[DOWN] = [202]
    await world.post("Create", [DOWN])
    assert world.accepted == {DOWN: ["Create"]}


def write_config(folder, queue):
    text = f"version: 1\nstores: {{main: {{type: netlify-blobs}}}}\nqueues: {{main: {queue}}}\n"
    (folder / "fedify-netlify.yaml").write_text(text)
    return folder


async def test_failing_servers_are_listed_with_what_is_held(tmp_path):
    queue = "{ordering: {store: main}, delivery: {circuit_breaker: true}}"
    site = load(write_config(tmp_path, queue))
    async with LocalPlatform(site) as platform:
        world = Fediverse(platform, circuit_breaker=True)
        world.kv, world.answers[DOWN] = site.stores["main"], [502]
        for kind in POSTS[:3]:
            await world.post(kind, [DOWN, HEALTHY])
        [server] = await failing_servers(site)
        assert (server.host, server.state, server.held) == ("down.example", "retrying", 3)
        await platform.drain(within="15m")
        [later] = await failing_servers(site, "main")
        assert (later.state, later.since) == ("probing", server.since)
        assert later.reason == f"{DOWN} answered 502."
        world.answers[DOWN] = [202]
        await platform.drain()
        assert await failing_servers(site) == []


async def test_status_says_why_a_key_is_held_and_when_its_host_is_next_tried(tmp_path, monkeypatch):
    async def held():
        status = await read_status(site)
        [key] = status.queues[0].keys
        assert status.problems == []
        return key

    async def unreachable(self, host):
        raise ServiceError("The store is down.")

    queue = "{ordering: {store: main}, delivery: {circuit_breaker: true}}"
    site = load(write_config(tmp_path, queue))
    async with LocalPlatform(site) as platform:
        world = Fediverse(platform, circuit_breaker=True)
        world.kv, world.answers[DOWN] = site.stores["main"], [502]
        await world.post("Create", [DOWN])
        key = await held()
        said = f"{DOWN} answered 502. down.example is failing"
        assert key.error == f"{said}, and the next try is at {key.due_at:%Y-%m-%dT%H:%M:%SZ}."
        await platform.drain(within="15m")
        key = await held()
        assert key.error == (
            f"{said}: its circuit is open, and the next probe is at "
            f"{key.due_at:%Y-%m-%dT%H:%M:%SZ}."
        )
        monkeypatch.setattr(Circuits, "read", unreachable)
        assert (await held()).error == "Its host's circuit cannot be read: The store is down."


@pytest.mark.parametrize(
    ("queue", "advice"),
    [
        ("", "add `ordering"),
        ("type: cloudflare, queue_id: q, ", "only a netlify queue"),
        ("ordering: {store: main}, consumer: {type: fedify}, ", "Fedify's own"),
    ],
)
def test_a_queue_that_cannot_hold_messages_is_refused(tmp_path, queue, advice):
    with pytest.raises(ConfigError, match=advice):
        load(write_config(tmp_path, f"{{{queue}delivery: {{circuit_breaker: true}}}}"))
    with pytest.raises(TypeError, match="ordering_kv"):
        list_federation(circuit_breaker=True)
