import asyncio
import json
import uuid

import pytest

from fedify_netlify import blocking, load
from fedify_netlify.backends.netlify.admin import ordering
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.hosts.local.workloads.router import Router
from fedify_netlify.http.messages import Response
from fedify_netlify.operations import plan_repair, repair_ordering, skip_sequence
from tests.operations.faults import kill_head, lose
from tests.support.internals import dispatcher_of
from tests.support.processes import wait_until


def test_skip_wakes_the_successor_without_the_scheduler(cli, platform, app, producer):
    producer.reserve("k")
    producer.send("b", "c", key="k")
    platform.settle_blocking()
    result = cli("ordering", "skip", "k", 1)
    platform.settle_blocking()
    assert (result.status, result.out) == (0, "skipped sequence 1 of k\n")
    assert (app.ran, platform.clock.skipped) == (["b", "c"], 0)
    assert cli("ordering", "skip", "k", 1, "--json").json["skipped"] == []


def test_skip_refuses_whatever_can_still_be_delivered(cli, platform, app, producer):
    app.flaky.add("flaky")
    producer.send("a", key="delayed", delay="1h")
    producer.send("flaky", "b", key="retrying")
    platform.settle_blocking()
    app.held.add("slow")
    producer.send("slow", key="running")
    wait_until(lambda: platform.counts()["processing"], "the slow one")
    results = {
        where: cli("ordering", "skip", *words)
        for where, words in {
            "is delayed": ("delayed", 1),
            "its event": ("retrying", 1),
            "is parked": ("retrying", 2),
            "can still be delivered": ("running", 1),
        }.items()
    }
    app.held.clear()
    for where, result in results.items():
        assert result.status == 1
        assert where in result.err
        assert "--force" in result.err
    app.flaky.clear()
    platform.drain_blocking()
    assert sorted(app.ran) == ["a", "b", "flaky", "slow"]


def test_a_forced_skip_makes_the_message_a_dead_letter(cli, platform, app, producer):
    producer.send("a", key="k", delay="1h")
    producer.send("b", key="k")
    platform.settle_blocking()
    assert cli("ordering", "skip", "k", 1, "--force").status == 0
    platform.drain_blocking()
    assert app.ran == ["b"]
    assert [x["eventData"]["orderingSequence"] for x in platform.dead_letters] == [1]


def test_a_range_needs_confirming_and_is_refused_whole(cli, platform, app, producer):
    producer.reserve("k", 3)
    producer.send("d", key="k")
    platform.settle_blocking()
    assert cli("ordering", "skip", "k", "1-3").status == 2
    assert "With --force, even those" in cli("ordering", "skip", "k", "1-4", "--force").err
    assert cli("ordering", "skip", "k", "1-4", "--yes").status == 1
    assert producer.completed("k") == 0
    assert cli("ordering", "skip", "k", "1-3", "--yes", "--json").json["skipped"] == [1, 2, 3]
    platform.settle_blocking()
    assert app.ran == ["d"]


def test_skip_refuses_bad_input(cli, platform, producer):
    producer.reserve("k")
    for words in (("k", 0), ("k", "x"), ("k", "3-2"), ("", 1), ("k" * 900, 1), ("k", "1-9999999")):
        assert cli("ordering", "skip", *words).status == 2
    assert "its last is 1" in cli("ordering", "skip", "k", 2, "--force").err
    assert "no such key" in cli("ordering", "skip", "typo", 1).err
    assert producer.kv.get(producer.state_key("typo")) is None
    with pytest.raises(TypeError):
        asyncio.run(skip_sequence(load(), "main", "k", True))


def test_a_failed_wake_is_reported_and_can_be_repeated(cli, platform, app, producer, monkeypatch):
    producer.reserve("k")
    producer.send("b", key="k")
    platform.settle_blocking()
    with monkeypatch.context() as patch:
        patch.setattr(Router, "answer", lambda *_: Response(401))
        result = cli("ordering", "skip", "k", 1)
    assert result.status == 1
    assert "waking it failed" in result.err
    assert "is parked, and waits to be woken" in cli("status").out
    assert cli("ordering", "repair", "--yes").status == 0
    platform.settle_blocking()
    assert app.ran == ["b"]


def test_repair_frees_the_dead_and_leaves_a_gap_alone(cli, platform, app, producer):
    kill_head(platform, producer, "dead")
    producer.send("after-dead", key="dead")
    producer.reserve("gap")
    producer.send("after-gap", key="gap")
    platform.settle_blocking()
    unasked = cli("ordering", "repair")
    assert (unasked.status, producer.completed("dead")) == (2, 0)
    assert "dead in main: release 1 dead sequence (1)" in unasked.err
    result = cli("ordering", "repair", "--yes")
    platform.settle_blocking()
    assert result.status == 1
    assert result.out.startswith(
        "repaired 1 key, 1 refused\n  refused: gap in main: sequence 1 may"
    )
    assert (app.ran, producer.completed("gap")) == (["after-dead"], 0)
    assert len(platform.dead_letters) == 1


def test_a_dead_letter_with_a_live_twin_proves_nothing(cli, platform, app, producer):
    kill_head(platform, producer, "k")
    producer.send_data(platform.dead_letters[0]["eventData"], delay="1h")
    result = cli("ordering", "repair", "k", "--yes")
    assert (result.status, result.err) == (0, "Nothing needs repair.\n")
    platform.drain_blocking()
    assert app.ran == ["head"]


def test_an_old_plan_is_proved_again(platform, producer):
    kill_head(platform, producer, "k")
    plan = asyncio.run(plan_repair(load()))
    producer.send_data(platform.dead_letters[0]["eventData"], delay="1h")
    outcome = asyncio.run(repair_ordering(load(), plan))
    assert list(outcome.refused.values()) == ["sequence 1 is no longer provably dead"]
    assert producer.completed("k") == 0


def test_each_key_is_proved_just_before_its_release(platform, producer, monkeypatch):
    kill_head(platform, producer, "first")
    event_id = kill_head(platform, producer, "second")
    plan, release = asyncio.run(plan_repair(load())), ordering.release_and_wake

    async def retried_meanwhile(*arguments):
        events = dispatcher_of(platform).events
        for row in events.where("WHERE event_id = ?", event_id):
            events.schedule(row, platform.clock.now_ms() + 1000, platform.clock.now_ms())
        return await release(*arguments)

    monkeypatch.setattr(ordering, "release_and_wake", retried_meanwhile)
    outcome = asyncio.run(repair_ordering(load(), plan))
    assert [waiting.key for waiting in outcome.refused] == ["second"]
    assert (producer.completed("first"), producer.completed("second")) == (1, 0)


@pytest.mark.parametrize("by_id", [True, False])
def test_a_letter_that_netlify_is_about_to_retry_is_not_dead(cli, platform, producer, by_id):
    event_id = kill_head(platform, producer, "k")
    kill_head(platform, producer, "other")
    due, request_id = platform.clock.now_ms() + 3000, str(uuid.uuid4())
    request = {
        "eventId": request_id,
        "eventName": "awl:retry-failed-events",
        "eventData": {"eventIds": [event_id]} if by_id else {},
        "attemptNumber": 0,
        **dict.fromkeys(["enqueuedTime", "originalEnqueuedTime", "delayUntilTime"], due),
    }
    with blocking.get_store("async-workloads-state-pending") as store:
        name = "YXdsOnJldHJ5LWZhaWxlZC1ldmVudHM="
        store.set(f"pr_050-du_{due}-qt_{due}/ei_{request_id}/en_{name}.json", json.dumps(request))
    assert "is about to be retried" in cli("ordering", "skip", "k", 1).err
    assert cli("ordering", "repair", "--yes").status == 0
    assert (producer.completed("k"), producer.completed("other")) == (0, int(by_id))


@pytest.mark.parametrize(("misses", "said"), [(4, "can still be delivered"), (99, "Try again")])
def test_an_event_that_keeps_moving_is_not_taken_for_lost(cli, producer, monkeypatch, misses, said):
    producer.send("a", key="k", delay="1h")
    read, left = StateStores.read, iter(range(misses))

    async def moved_on(stores, ref):
        return await read(stores, ref) if next(left, None) is None else None

    monkeypatch.setattr(StateStores, "read", moved_on)
    result = cli("ordering", "skip", "k", 1)
    assert (result.status, producer.completed("k")) == (1, 0)
    assert said in result.err


def test_repair_starts_a_parked_head_that_nothing_watches(cli, platform, app, producer):
    producer.reserve("k")
    producer.send("b", "c", key="k")
    platform.settle_blocking()
    lose(platform, "pending")
    producer.kv.update(producer.state_key("k"), lambda state: {**state, "completedSequence": 1})
    assert cli("ordering", "repair", "--yes", "--json").json["done"][0]["cause"] == "parked"
    platform.drain_blocking()
    assert (app.ran, platform.dead_letters) == (["b", "c"], [])


def test_a_preview_cannot_judge_productions_keys(cli, platform, producer):
    producer.reserve("k")
    platform.environ["CONTEXT"] = "deploy-preview"
    for words in (("skip", "k", 1), ("repair", "--queue", "main", "--yes")):
        result = cli("ordering", *words)
        assert result.status == 1
        assert "runs only in production, dev" in result.err
    platform.environ["CONTEXT"] = "dev"
    assert producer.completed("k") == 0


def test_deleting_a_blocking_dead_letter_frees_its_key(cli, platform, app, producer):
    event_id = kill_head(platform, producer, "k")
    producer.send("b", key="k")
    platform.settle_blocking()
    result = cli("dead-letters", "delete", event_id, "--yes")
    platform.settle_blocking()
    assert "Sequences to release first, so that their keys go on: 1." in result.err
    assert (result.status, app.ran, platform.dead_letters) == (0, ["b"], [])


def test_retrying_a_blocking_dead_letter_keeps_the_order(cli, platform, app, producer):
    event_id = kill_head(platform, producer, "k")
    producer.send("b", key="k")
    platform.settle_blocking()
    assert cli("dead-letters", "retry", event_id, "--yes").status == 0
    platform.settle_blocking()
    assert app.ran == ["head", "b"]
