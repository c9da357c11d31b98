"""An ordering store that is stale, contended, full, damaged or reset."""

import random

import httpx
import pytest

from fedify_netlify import MemoryKvStore, NetlifyBlobsKvStore, get_store
from fedify_netlify.errors import ContentionError, ServiceError
from fedify_netlify.ordering.ledger import PARKED_PREFIX
from fedify_netlify.ordering.record import MAX_FINGERPRINTS
from fedify_netlify.ordering.state import cancel
from tests.ordering.rig import KEY, ordered
from tests.support.messages import task_message


def blobs(rig, edge="https://cached.test", uncached="https://uncached.test"):
    site = {"site_id": "site-id", "token": "blobs-token", "runtime": rig.runtime}
    return NetlifyBlobsKvStore(
        get_store("s", consistency="eventual", edge_url=edge, uncached_edge_url=uncached, **site)
    )


async def test_an_eventually_consistent_store_is_only_read_strongly(rig, respx_mock, netlify):
    cached = netlify.blobs_url.replace("127.0.0.1", "localhost")
    stale = respx_mock.get(host="localhost").mock(return_value=httpx.Response(404))
    respx_mock.route(host__regex="^(127.0.0.1|localhost)$").pass_through()
    rig.configure(kv=blobs(rig, cached, netlify.blobs_url))
    async with rig.kv:
        await rig.queue.enqueue_many([task_message(name) for name in "abc"], ordering_key=KEY)
        rig.sent.sort(key=lambda event: -event.event_data["orderingSequence"])
        rig.sent.pop()
        await rig.settle()
        await rig.wake()
        await rig.queue.skip_ordering_sequence(KEY, 1)
        await rig.drain()
        assert (rig.ran, stale.call_count) == (["b", "c"], 0)
        assert await rig.kv.get(rig.ledger.state_key) is None


class Contended(MemoryKvStore):
    async def _cas(self, key, expected, new, expiry):
        return False


async def test_a_cas_loop_backs_off_with_jitter_and_ends_with_a_clear_error(rig):
    rig.configure(kv=Contended(runtime=rig.runtime))
    with pytest.raises(ContentionError, match="Nothing was written"):
        await rig.queue.enqueue(task_message(), ordering_key=KEY)
    sleeps = rig.clock.sleeps
    assert len(set(sleeps)) == len(sleeps) == 40
    assert sleeps[0] <= 0.02 < 0.25 <= sleeps[-1] <= 1
    assert rig.sent == []
    verdict = await rig.handler(ordered(1))
    assert (verdict.kind, rig.ran) == ("sleep", [])
    assert "Other writers" in verdict.reason


class Full(MemoryKvStore):
    def _write(self, key, text, expiry):
        if text and key[:2] == PARKED_PREFIX:
            raise ServiceError("the value is too large")
        super()._write(key, text, expiry)


async def test_a_message_that_cannot_be_parked_waits_in_its_own_event(rig):
    rig.configure(kv=Full(runtime=rig.runtime))
    await rig.settle(ordered(3), ordered(2), ordered(1))
    assert [event.attempt for _, event in rig.waiting] == [0, 0]
    await rig.drain()
    assert (rig.ran, rig.dead_letters) == (["1", "2", "3"], [])


async def test_awkward_text_is_parked_unchanged_in_a_form_that_any_store_takes(rig):
    name = "nul \0, lone \ud800, 한글"
    await rig.settle(ordered(2, name))
    [copy] = [entry.value async for entry in rig.kv.list(PARKED_PREFIX)]
    assert "\0" not in copy["eventData"]
    assert copy["eventData"].encode()
    await rig.settle(ordered(1))
    assert rig.ran == ["1", name]


@pytest.mark.parametrize("key", ["k" * 600, "\ud800"])
async def test_a_key_that_the_store_cannot_hold_is_a_dead_letter(rig, key):
    rig.configure(kv=blobs(rig), dead_letter_kv=MemoryKvStore())
    assert (await rig.handler(ordered(1, key=key))).kind == "dead-letter"


@pytest.mark.parametrize("entry", ["state_key", "record_key"])
async def test_a_damaged_entry_is_left_alone_and_costs_no_attempt(rig, entry):
    key = getattr(rig.ledger, entry)
    await rig.kv.set(key, {"version": 2})
    assert "unexpected shape" in (await rig.deliver(ordered(1))).reason
    assert await rig.kv.get(key) == {"version": 2}
    await rig.kv.delete(key)
    await rig.drain()
    assert rig.ran == ["1"]


async def test_a_damaged_parked_copy_is_named_and_holds_up_no_earlier_message(rig):
    await rig.settle(ordered(3), ordered(2))
    [key] = [key async for key in rig.kv.list_keys(PARKED_PREFIX) if key[-1] == "3"]
    await rig.kv.update(key, lambda copy: {**copy, "eventData": "{"})
    verdict = await rig.deliver(ordered(1))
    assert rig.ran == ["1", "2"]
    assert repr(list(key)) in verdict.reason


async def enqueue(rig, *names):
    await rig.queue.enqueue_many([task_message(name) for name in names], ordering_key=KEY)
    rig.sent.sort(key=lambda event: event.event_data["orderingSequence"])


async def test_an_idle_key_starts_afresh_after_its_state_is_deleted(rig):
    await enqueue(rig, *"abcd")
    rig.sent.reverse()
    await rig.settle()
    assert len(rig.waiting) == 1, "the sweep is still booked"
    await rig.kv.delete(rig.ledger.state_key)
    for names in ("xy", "z"):
        await enqueue(rig, *names)
        rig.sent.reverse()
        await rig.drain()
    assert (rig.ran, rig.dead_letters) == ([*"abcdxyz"], [])


async def test_a_reused_sequence_never_replaces_a_parked_message(rig):
    await enqueue(rig, "lost", "old 2", "old 3")
    rig.sent.pop(0)
    await rig.settle()
    await rig.kv.delete(rig.ledger.state_key)
    await enqueue(rig, "new 1", "new 2", "new 3")
    rig.sent.reverse()
    await rig.drain()
    assert rig.ran == ["new 1", "old 2", "old 3"]
    assert [name for name, _ in rig.dead_letters] == ["new 3", "new 2"]
    assert all("was reset" in reason for _, reason in rig.dead_letters)


@pytest.mark.parametrize("seed", range(60))
async def test_a_reset_at_any_moment_drops_no_message(rig, seed):
    chance, everything, backup = random.Random(seed), [], None
    for step in range(chance.randint(4, 12)):
        names = [f"{step}.{n}" for n in range(chance.randint(1, 3))]
        rig.script.update({name: [RuntimeError()] for name in names if chance.random() < 0.15})
        everything += names
        await enqueue(rig, *names)
        chance.shuffle(rig.sent)
        await rig.settle()
        if rig.waiting and chance.random() < 0.3:
            await rig.wake()
        action = chance.choice(("delete", "back up", "restore", None, None))
        if action == "delete":
            await rig.kv.delete(rig.ledger.state_key)
        elif action == "back up":
            backup = await rig.kv.get(rig.ledger.state_key)
        elif action == "restore" and backup:
            await rig.kv.set(rig.ledger.state_key, backup)
    while rig.waiting:
        # A restored state waits for sequences that ran after its backup: those are gaps.
        view = await rig.ledger.read()
        gap, parked = view.next_sequence_to_run, await rig.ledger.parked_sequences()
        if parked and gap < parked[0] and not view.head_of(gap):
            await rig.ledger.update_state(lambda state, gap=gap: cancel(state, [gap]))
        await rig.wake()
        await rig.settle()
    failed_only = {name for name in rig.script if rig.ran.count(name) < 2}
    settled = (set(rig.ran) - failed_only) | {name for name, _ in rig.dead_letters}
    assert set(everything) - settled == set()


@pytest.mark.parametrize("count", [9, MAX_FINGERPRINTS + 1])
async def test_a_reused_sequence_is_a_dead_letter_however_late_it_comes(rig, count):
    await enqueue(rig, "old")
    late = rig.sent.pop()
    await rig.kv.delete(rig.ledger.state_key)
    await enqueue(rig, *map(str, range(count)))
    await rig.settle()
    verdict = await rig.deliver(late)
    assert (verdict.kind, len(rig.ran)) == ("dead-letter", count)
    assert "was reset" in verdict.reason


async def test_a_parked_copy_is_not_cleared_away_unless_it_is_known_to_have_run(rig):
    await rig.settle(ordered(2, "old"))
    copy = await rig.ledger.parked(2)
    await rig.ledger.unpark(2)
    await rig.settle(*map(ordered, range(1, MAX_FINGERPRINTS + 3)))
    await rig.ledger.park(2, copy)
    await rig.drain()
    assert [name for name, _ in rig.dead_letters] == ["old"]
