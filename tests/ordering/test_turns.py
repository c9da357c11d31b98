"""Sequences, claims, hand-overs and the sweep, one case at a time."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import httpx
import pytest

from fedify_netlify import DoNotRetry, RetryAfter
from fedify_netlify.generated.models.ordering_record import Watchdog
from fedify_netlify.generated.models.owed import SweepRequest
from fedify_netlify.invocation.dead_letters import read_reason
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering import state as shared
from tests.ordering.rig import KEY, ordered
from tests.support.internals import sharing_of


def names(first, last):
    return [str(sequence) for sequence in range(first, last + 1)]


async def start_and_hold(rig, event, name=None):
    """Returns the invocation once the message runs, and the future that ends its run."""
    started, gate = asyncio.Event(), asyncio.Future()

    async def hold():
        started.set()
        await gate

    rig.script[name or event.event_data["message"]["taskName"]] = [hold]
    invocation = asyncio.ensure_future(rig.handler(event))
    await started.wait()
    return invocation, gate


async def test_waiters_leave_one_sleeping_event_and_an_idle_key_two_entries(rig):
    await rig.settle(*map(ordered, range(9, 1, -1)))
    assert (rig.ran, [event.attempt for _, event in rig.waiting]) == ([], [0])
    await rig.settle(ordered(1))
    assert rig.ran == names(1, 9)
    await rig.drain()
    assert {key async for key in rig.kv.list_keys()} == {
        rig.ledger.state_key,
        rig.ledger.record_key,
    }
    state = {"nextSequence": 10, "completedSequence": 9, "cancelledSequences": []}
    assert await rig.kv.get(["fedify", "netlify", "ordering", "fedify:queue", KEY]) == state


async def test_waiters_that_arrive_together_share_their_reads(rig, monkeypatch):
    get, reads = rig.kv.get, []

    async def slow_get(key, *default):
        reads.append(key)
        entry = await get(key, *default)
        await asyncio.sleep(0.001)
        return entry

    await rig.ledger.update_state(lambda state: shared.reserve_through(state, 50))
    monkeypatch.setattr(rig.kv, "get", slow_get)
    await asyncio.gather(*(rig.deliver(ordered(sequence)) for sequence in range(2, 51)))
    assert 0 < reads.count(rig.ledger.record_key) + reads.count(rig.ledger.state_key) < 49
    assert len(rig.waiting) == 1
    await rig.settle(ordered(1))
    assert rig.ran == names(1, 50)


async def test_a_write_that_hangs_holds_up_no_other_for_long(rig):
    async with sharing_of(rig.ledger).turn_to_write(rig.ledger.record_key):
        assert (await asyncio.wait_for(rig.deliver(ordered(1)), 30)).kind == "done"
    assert rig.ran == ["1"]


async def test_a_running_message_excludes_its_twin_and_its_successor_but_no_other_key(rig):
    invocation, gate = await start_and_hold(rig, ordered(1))
    assert (await rig.deliver(ordered(1))).kind == "sleep"
    assert "parked" in (await rig.deliver(ordered(2))).reason
    await rig.settle(ordered(1, "other", key="other"))
    assert rig.ran == ["1", "other"]
    gate.set_result(None)
    assert (await invocation).kind == "done"
    await rig.drain()
    assert (rig.ran, rig.dead_letters) == (["1", "other", "2"], [])


async def test_an_expired_claim_is_taken_over_and_its_old_holder_cannot_release_it(rig):
    stale, stale_gate = await start_and_hold(rig, ordered(1))
    rig.clock.time += 60
    fresh, fresh_gate = await start_and_hold(rig, ordered(1))
    claim = (await rig.ledger.read()).claim
    assert claim.attempt == 1, "the record counts, and not the event"
    stale_gate.set_exception(DoNotRetry("too late"))
    assert (await stale).kind == "sleep"
    assert (await rig.ledger.read()).claim == claim
    fresh_gate.set_result(None)
    assert (await fresh).kind == "done"


@pytest.mark.fault("Q7")
async def test_a_key_moves_on_when_the_claim_of_a_last_attempt_expires(rig):
    killed, gate = await start_and_hold(rig, ordered(1, attempt=2))
    await rig.settle(ordered(2))
    await rig.drain()
    assert rig.ran == ["1", "2"]
    gate.cancel()
    await killed


async def test_a_successor_that_fails_keeps_its_own_attempts_and_dead_letter(rig):
    rig.script["2"] = [
        RuntimeError("first"),
        RetryAfter(timedelta(minutes=10)),
        RuntimeError("last"),
    ]
    await rig.settle(ordered(3), ordered(2))
    assert (await rig.deliver(ordered(1))).kind == "done"
    await rig.drain()
    assert rig.ran == ["1", "2", "2", "2", "3"]
    assert rig.dead_letters == [("2", "RuntimeError: last")]


async def test_a_hand_over_is_no_deeper_in_its_chain_than_the_parked_event(rig):
    rig.script["2"] = [RuntimeError()]
    await rig.deliver(ordered(2, event_chain=("a", "fedify:queue")))
    await rig.deliver(ordered(1, event_chain=("b",) * 18))
    assert [event.event_chain for event in rig.sent] == [("a", "fedify:queue")]


@pytest.mark.parametrize("error", [DoNotRetry("no"), RuntimeError("no")])
async def test_a_sweep_during_a_hand_over_makes_no_second_dead_letter(rig, error):
    rig.script["2"] = [error] * 3
    await rig.settle(ordered(3), ordered(2))
    rig.clock.time = rig.waiting[0][0] - 1
    await rig.deliver(ordered(1))
    await rig.wake()
    assert len(rig.sent) == 1
    await rig.drain()
    assert [name for name, _ in rig.dead_letters] == ["2"]


@pytest.mark.parametrize("fate", ["refused", "lost"])
async def test_the_sweep_makes_up_for_a_hand_over(rig, fate):
    rig.configure(max_retries=0)
    await rig.settle(ordered(2))
    rig.clock.time = rig.waiting[0][0] - 20
    accept = rig.router.side_effect
    if fate == "refused":
        rig.router.side_effect = lambda request: httpx.Response(508)
    assert (await rig.deliver(ordered(1))).kind == "done"
    assert rig.router.call_count == 2
    rig.sent.clear()
    rig.router.side_effect = accept
    await rig.wake()
    assert len(rig.sent) == (fate == "refused")
    await rig.drain()
    assert (rig.ran, rig.dead_letters) == (["1", "2"], [])


async def test_a_gap_keeps_waiting_with_ever_rarer_sweeps_until_it_is_skipped(rig):
    await rig.deliver(ordered(2))
    times = [rig.clock.time for _ in range(20) if await rig.wake()]
    waits = [later - time for time, later in pairwise(times)]
    assert (waits[0], waits[-1], waits) == (300, 900, sorted(waits))
    await rig.queue.skip_ordering_sequence(KEY, 1)
    await rig.settle()
    assert rig.ran == ["2"]


@pytest.mark.fault("Q8")
async def test_a_skipped_message_is_a_dead_letter_whether_parked_or_late(rig):
    await rig.settle(ordered(3), ordered(2))
    await rig.queue.skip_ordering_sequence(KEY, 2)
    await rig.queue.skip_ordering_sequence(KEY, 1)
    await rig.settle(ordered(1))
    await rig.drain()
    assert (rig.ran, [name for name, _ in rig.dead_letters]) == (["3"], ["1", "2"])
    assert all("out of order" in reason for _, reason in rig.dead_letters)


async def test_a_message_that_is_skipped_while_it_runs_and_then_fails_wakes_its_successor(rig):
    invocation, gate = await start_and_hold(rig, ordered(1))
    await rig.settle(ordered(2))
    await rig.queue.skip_ordering_sequence(KEY, 1)
    gate.set_exception(RuntimeError())
    await invocation
    await rig.settle()
    assert rig.ran == ["1", "2"]


async def test_a_hand_over_that_finds_the_skipped_message_running_is_made_again(rig):
    await rig.settle(ordered(3), ordered(2))
    before_the_skip = await rig.ledger.read_state()
    await rig.queue.skip_ordering_sequence(KEY, 1)
    [handed_over], rig.sent = rig.sent, []
    after_the_skip = await rig.ledger.read_state()

    async def meet_the_hand_over_and_fail():
        await rig.ledger.update_state(lambda _: after_the_skip)
        await rig.deliver(handed_over)
        raise RuntimeError("failed")

    # Its invocation had read the state before the skip.
    await rig.ledger.update_state(lambda _: before_the_skip)
    rig.script["1"] = [meet_the_hand_over_and_fail]
    await rig.settle(ordered(1))
    assert rig.ran == ["1", "2", "3"]


async def test_a_skip_stops_a_successor_that_was_already_fetched(rig):
    rig.script["2"] = [lambda: rig.ledger.update_state(lambda state: shared.cancel(state, [3]))]
    await rig.settle(*map(ordered, (4, 3, 2, 1)))
    assert rig.ran == ["1", "2", "4"]
    await rig.drain()
    assert [name for name, _ in rig.dead_letters] == ["3"]


async def test_no_event_sleeps_often_enough_to_outgrow_its_size_limit(rig):
    sleeps = {}
    await rig.settle(ordered(2))
    for _ in range(250):
        assert 1 <= len(rig.waiting) <= 2
        event_id = min(rig.waiting, key=lambda waiting: waiting[0])[1].event_id
        sleeps[event_id] = sleeps.get(event_id, 0) + 1
        await rig.wake()
        await rig.settle()
    assert max(sleeps.values()) <= 100
    await rig.settle(ordered(1))
    await rig.drain()
    assert (rig.ran, rig.dead_letters) == (["1", "2"], [])


async def test_the_next_waiter_makes_up_for_a_sweep_that_netlify_has_lost(rig):
    await rig.settle(ordered(2))
    rig.waiting.clear()
    rig.clock.time += 3600
    await rig.settle(ordered(3))
    await rig.ledger.update_state(lambda state: shared.cancel(state, [1]))
    await rig.drain()
    assert rig.ran == ["2", "3"]


async def test_the_record_stays_bounded_and_a_forgotten_duplicate_is_a_dead_letter(rig):
    rig.script.update({name: [DoNotRetry("x" * 10_000)] for name in names(1, 200)[1::2]})
    await rig.settle(*map(ordered, range(1, 201)))
    record = (await rig.ledger.read()).record
    assert (len(record.ran), len(record.deaths)) == (records.MAX_RANGES, records.MAX_DEATHS)
    assert len(record.model_dump_json()) < 16_000
    assert (await rig.deliver(ordered(199))).kind == "done"
    assert (await rig.deliver(ordered(1))).kind == "dead-letter"
    assert len(rig.ran) == 200


async def test_a_sequence_far_beyond_any_reserved_one_does_not_move_the_state(rig):
    verdict = await rig.deliver(ordered(2**53 - 1))
    assert (verdict.kind, (await rig.ledger.read_state()).next_sequence) == ("dead-letter", 1)


async def test_a_successor_gets_a_new_invocation_once_time_is_short(rig):
    rig.script["1"] = [lambda: asyncio.sleep(1.3)]
    await rig.settle(ordered(2))
    await rig.deliver(replace(ordered(1), timeout=timedelta(seconds=10)))
    assert (rig.ran, len(rig.sent)) == (["1"], 1)
    await rig.settle()
    assert rig.ran == ["1", "2"]


async def test_an_event_that_its_successor_killed_is_no_dead_letter_when_it_returns_late(rig):
    first = ordered(1)
    await rig.settle(ordered(2))
    killed, gate = await start_and_hold(rig, first, "2")
    await rig.drain()
    await rig.settle(*map(ordered, range(3, records.MAX_FINGERPRINTS + 3)))
    assert (await rig.deliver(replace(first, attempt=1))).kind == "done"
    assert (await rig.deliver(ordered(1))).kind == "dead-letter"
    gate.cancel()
    await killed


async def test_a_dead_letter_that_a_new_event_carries_counts_all_the_attempts(rig):
    last = ordered(1, attempt=2)
    killed, gate = await start_and_hold(rig, last)
    rig.clock.time += 60
    carrier = ordered(1)
    assert (await rig.deliver(carrier)).kind == "dead-letter"
    assert (await read_reason(rig.kv, carrier.event_id)).attempt == 2
    gate.cancel()
    await killed


async def test_all_the_waiters_of_a_queue_share_one_sweep(rig):
    await asyncio.gather(*(rig.deliver(ordered(2, key=str(key))) for key in range(150)))
    assert len(rig.waiting) == 1
    for key in range(150):
        await rig.queue.driver.ledger(str(key)).update_state(lambda s: shared.cancel(s, [1]))
    rig.clock.time, request = rig.waiting.pop()
    # With no time to spare, it passes the rest of the keys on to a new event.
    await rig.handler.__self__.sweep().run(SweepRequest.from_wire(request.event_data), 0)
    assert len(rig.sent) == 64 + 1
    await rig.drain()
    assert len(rig.ran) == 150
    assert [key async for key in rig.kv.list_keys(("fedify-netlify", "owed"))] == []


async def test_a_previews_sweep_leaves_productions_waiters_alone(rig):
    await rig.settle(
        ordered(2, "live"), ordered(2, "preview", key="p", deploy_context="branch-deploy")
    )
    for key in (KEY, "p"):
        await rig.queue.driver.ledger(key).update_state(lambda state: shared.cancel(state, [1]))
    rig.clock.time, sweep = rig.waiting[1]
    await rig.deliver(replace(sweep, deploy_context="branch-deploy"))
    assert [event.event_data["message"]["taskName"] for event in rig.sent] == ["preview"]


async def test_the_watchdog_of_an_earlier_release_hands_its_key_to_the_sweep(rig):
    watchdog = ordered(2)
    await rig.settle(watchdog, *map(ordered, (1, *range(3, 200), 201)))
    post = Watchdog(event_id=watchdog.event_id)
    await rig.ledger.update_record(lambda record: record.model_copy(update={"watchdog": post}))
    rig.waiting.clear()
    rig.clock.time += 3600
    await rig.settle(watchdog)
    await rig.ledger.update_state(lambda state: shared.cancel(state, [200]))
    await rig.drain()
    assert (rig.ran[-1], rig.dead_letters) == ("201", [])
