"""A fan-out posts to healthy servers itself, and keeps every promise for the others."""

import asyncio
from datetime import timedelta
from itertools import count, groupby

import httpx
import pytest

from fedify_netlify import KvStore, NetlifyBlobsKvStore, get_store
from fedify_netlify.activitypub.delivery import direct, fanout
from fedify_netlify.errors import ServiceError
from fedify_netlify.federation import DeliveryResponse
from tests.support.federation import activity, outbox_message
from tests.support.fediverse import Fediverse, inbox

HEALTHY = [inbox(f"s{n}") for n in range(5)]
ODD = inbox("odd")
KINDS = ["Create", "Update", "Delete"]


@pytest.fixture
def world(platform):
    return Fediverse(platform)


def without_repeats(kinds):
    return [kind for kind, _ in groupby(kinds)]


@pytest.mark.parametrize("key", ["post", None])
async def test_healthy_servers_need_no_events_and_no_records(world, key):
    await world.post("Create", HEALTHY, key)
    assert world.accepted == {url: ["Create"] for url in HEALTHY}
    assert world.events == ["fanout"]
    assert len([entry async for entry in world.kv.list()]) == (2 if key else 0)


async def test_a_failing_server_holds_up_only_itself_and_then_is_cheap_again(world, platform):
    world.answers[ODD] = [502]
    for kind in KINDS:
        await world.post(kind, [*HEALTHY, ODD])
    assert world.accepted == dict.fromkeys(HEALTHY, KINDS)
    assert set(world.asked[ODD]) == {"Create"}
    world.answers[ODD] = [202]
    await platform.drain()
    assert world.accepted[ODD] == KINDS
    world.events.clear()
    await world.post("Undo", [*HEALTHY, ODD])
    assert (world.events, world.accepted[ODD][-1]) == (["fanout"], "Undo")


@pytest.mark.parametrize("key", ["post", None])
async def test_each_inbox_has_its_own_attempts_and_dead_letter(world, platform, key):
    bad, good = [inbox("odd", "a"), inbox("odd", "b")], inbox("odd", "c")
    world.answers = {url: [403] for url in bad}
    await world.post("Create", [*HEALTHY, *bad, good], key)
    await platform.drain()
    dead = sorted(letter["eventData"]["message"]["inbox"] for letter in platform.dead_letters)
    assert (dead, world.accepted[good]) == (bad, ["Create"])
    # Five attempts, the fan-out's among them, each in both schemes. A message that has
    # waited behind another has all five left.
    assert [len(world.asked[url]) for url in bad] == [10, 12 if key else 10]


async def test_a_slow_server_is_waited_for_once_and_keeps_its_order(world, platform, monkeypatch):
    monkeypatch.setattr(direct, "PATIENCE", timedelta(seconds=0.3))
    world.answers[ODD] = [asyncio.Event().wait, 202]
    await world.post("Create", [ODD])
    await world.post("Delete", [ODD])
    await world.post("Like", [ODD], "another")
    # The abandoned request may still take effect, so nothing of its key follows it yet.
    assert world.asked[ODD] == ["Create", "Like"]
    assert world.events.count(ODD) == 2
    await platform.drain()
    assert world.accepted[ODD] == ["Like", "Create", "Delete"]
    world.events.clear()
    await world.post("Undo", [ODD])
    assert world.events == ["fanout"]


async def test_the_schemes_of_many_servers_share_one_record(world):
    world.answers = {url: [401, 202] for url in HEALTHY}
    await world.post("Create", HEALTHY, None)
    await world.post("Delete", HEALTHY, None)
    assert world.asked == {url: ["Create", "Create", "Delete"] for url in HEALTHY}
    assert [entry.key async for entry in world.kv.list()] == [("fedify-netlify", "servers")]


async def test_retry_after_is_obeyed(world, platform):
    world.answers[ODD] = [DeliveryResponse(429, {"retry-after": "7200"}), 202]
    for kind in KINDS:
        await world.post(kind, [ODD])
    await platform.drain(within="119m")
    assert world.asked[ODD] == ["Create"]
    await platform.drain()
    assert (world.accepted[ODD], platform.dead_letters) == (KINDS, [])


async def test_servers_that_are_left_when_time_is_short_get_messages(world, monkeypatch):
    monkeypatch.setattr(fanout, "POSTING_SECONDS", -1)
    await world.post("Create", HEALTHY)
    assert sorted(world.events) == ["fanout", *HEALTHY]
    assert world.accepted == {url: ["Create"] for url in HEALTHY}


async def test_a_gone_inbox_goes_to_the_hook_which_is_retried_if_it_fails(world, platform):
    world.answers[ODD] = [410]
    await world.post("Create", [ODD])
    assert (world.gone, world.events) == ([ODD], ["fanout"])
    calls = count()

    async def fails_twice(ctx, failure):
        world.gone.append(1 / (next(calls) > 1))

    world.on_gone = fails_twice
    await world.post("Delete", [ODD])
    await platform.drain()
    assert (world.gone, platform.dead_letters) == ([ODD, 1], [])


async def test_a_backlog_from_another_producer_is_not_overtaken(world, platform):
    key = "post\nhttps://odd.example"
    older = outbox_message(ODD, activity=activity("Create"), orderingKey=key)
    await world.federation().queue.enqueue(older, ordering_key=key, delay="1h")
    await world.post("Delete", [*HEALTHY, ODD])
    assert world.accepted == {url: ["Delete"] for url in HEALTHY}
    await platform.drain()
    assert world.accepted[ODD] == ["Create", "Delete"]


@pytest.mark.fault("L7")
@pytest.mark.parametrize("circuit_breaker", [False, True])
@pytest.mark.parametrize(("length", "labels"), [(380, 1), (406, 1), (406, 4)])
async def test_any_key_that_is_accepted_is_delivered_in_order(
    platform, circuit_breaker, length, labels
):
    world = Fediverse(platform, circuit_breaker=circuit_breaker)
    key, url = "https://site.example/".ljust(length, "%"), inbox(".".join(["x" * 60] * labels))
    async with NetlifyBlobsKvStore(get_store("main")) as world.kv:
        # So that the server needs a key of its own, which Blobs cannot hold as Fedify spells it.
        world.answers[url] = [403] * 4 + [502] * 4 + [202]
        for kind in KINDS:
            await world.post(kind, [url], key)
        await platform.drain()
        assert (world.accepted[url], platform.dead_letters) == (KINDS, [])
        with pytest.raises(ValueError, match="Shorten"):
            await world.post("Like", [url], key * 2)


@pytest.mark.fault("L1")
async def test_a_message_that_the_router_refuses_leaves_no_gap_and_repeats_no_other_server(
    world, platform, monkeypatch
):
    send = platform.runtime.transport.handle_async_request

    async def refuse_once(request):
        if b'"outbox"' not in request.content:
            return await send(request)
        monkeypatch.undo()
        return httpx.Response(400)

    monkeypatch.setattr(platform.runtime.transport, "handle_async_request", refuse_once)
    world.answers[ODD] = [502] * 4 + [202]
    for kind in KINDS:
        await world.post(kind, [*HEALTHY, ODD])
    assert world.accepted == {url: ["Create"] for url in HEALTHY}
    await platform.drain()
    assert (world.accepted, platform.dead_letters) == (dict.fromkeys([*HEALTHY, ODD], KINDS), [])


async def after_each_kill(platform, scenario, **options):
    """Runs `scenario` once for each request that consumers make in it, killing that one."""
    for kill_at in range(1, 500):
        world = Fediverse(platform, **options)
        world.kill_at = kill_at
        await scenario(world)
        if world.requests < kill_at or world.kill_at is None:
            return kill_at
    raise AssertionError("the scenario makes more and more requests")


@pytest.mark.fault("L1")
@pytest.mark.parametrize("circuit_breaker", [False, True])
async def test_a_kill_at_any_request_loses_nothing_and_blocks_nothing(platform, circuit_breaker):
    inboxes = [HEALTHY[0], ODD, inbox("down")]

    async def scenario(world):
        # With the breaker, the first of these moves from its own key to its host's.
        world.answers = {ODD: [401, 401, 502, 502, 202], inbox("down"): [502] * 4 + [202]}
        await world.post("Create", inboxes)
        if world.requests < world.kill_at:
            world.kill_at = None
        await world.post("Delete", inboxes)
        await platform.drain()
        got = [without_repeats(world.accepted[url]) for url in inboxes]
        assert got == [["Create", "Delete"]] * 3, f"killed at request {world.kill_at}"
        assert platform.dead_letters == [], f"killed at request {world.kill_at}"

    assert await after_each_kill(platform, scenario, circuit_breaker=circuit_breaker) > 40


@pytest.mark.fault("L1")
async def test_a_fanout_killed_on_its_last_attempt_blocks_no_later_post(platform):
    async def scenario(world):
        earlier, kill_at = len(platform.dead_letters), world.kill_at

        # Counted from here: what an earlier kill leaves is a gap, and gap_timeout's to mend.
        async def refuse():
            world.requests, world.kill_at = 0, kill_at
            return 401

        world.kill_at, world.answers[ODD] = None, [refuse, 401, 202]
        await world.post("Create", [ODD])
        if world.requests < world.kill_at or world.events != ["fanout"]:
            world.kill_at = None
        world.answers[ODD] = [202]
        await world.post("Delete", [ODD])
        await platform.drain()
        assert world.accepted[ODD] in (["Delete"], ["Create", "Delete"])
        assert len(world.accepted[ODD]) == 2 or len(platform.dead_letters) > earlier

    assert await after_each_kill(platform, scenario, max_retries=0) > 6


async def test_a_note_that_could_not_be_removed_costs_no_delivery(world, platform, monkeypatch):
    delete, failures = KvStore.delete, [ServiceError("The store is down.")]

    async def fail_once(kv, key):
        if "appending" in key and failures:
            raise failures.pop()
        await delete(kv, key)

    monkeypatch.setattr(KvStore, "delete", fail_once)
    world.answers[ODD] = [DeliveryResponse(429, {"retry-after": "600"}), 202]
    await world.post("Create", [ODD])
    await world.post("Delete", [ODD])
    await platform.drain()
    assert (failures, world.accepted[ODD]) == ([], ["Create", "Delete"])
