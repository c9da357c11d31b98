"""Netlify's own router, scheduler and Blobs server, the exported function, and a worker process."""

import json
import time
import uuid

import httpx
import pytest

from fedify_netlify import NetlifyMessageQueueSendError
from tests.ordering.deployment import deploy, reserve, send
from tests.support.messages import task_message
from tests.support.processes import wait_until

# Netlify's SDK lets the code after a sleep run this much later, if the process lives on.
SLEEP_RETURNS_AFTER = 10


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("site")) as deployment:
        yield deployment


@pytest.fixture
async def site(deployed):
    yield deployed
    deployed.servers.clear_faults()
    deployed.servers.set_latency(0)
    deployed.servers.set_environ(AWL_SERVERLESS_TIMEOUT="")
    await deployed.site.aclose()


@pytest.fixture
def key():
    return uuid.uuid4().hex


def names(count):
    return [str(sequence) for sequence in range(1, count + 1)]


async def run_reversed(site, key, count):
    """Returns the requests that it took."""
    await reserve(site.main, key, count)
    site.servers.take_requests()
    for sequence in range(count, 0, -1):
        await send(site.main, key, sequence)
        # The first books the sweep, and the last finds all the others parked.
        if sequence in (count, 2):
            site.servers.settle()
    wait_until(lambda: len(site.ran(key)) >= count, "the messages to run", 200)
    site.servers.settle()
    assert site.ran(key) == names(count)
    return site.servers.take_counts()


async def test_reversed_messages_run_with_no_scheduler_in_linear_requests(site, key):
    few = await run_reversed(site, key, 20)
    many = await run_reversed(site, f"{key} 2", 200)
    assert few["scheduler"] == many["scheduler"] == 0
    assert few["function"] <= 60
    assert few["blobs"] <= 8 * 20
    assert many["blobs"] <= 8 * 200
    assert many.total() <= 11 * few.total()
    site.servers.drain()


@pytest.mark.fault("Q2")
@pytest.mark.parametrize("timeout", ["", "11"], ids=["in time", "past the function's timeout"])
async def test_nothing_is_lost_or_doubled_when_a_sleep_returns(site, key, timeout):
    await reserve(site.main, key, 20)
    (site.folder / "snoozing").touch()
    for sequence in range(20, 0, -1):
        await send(site.main, key, sequence, "snooze" if sequence == 1 else None)
    site.servers.settle()
    # The first wakes, and sleeps again over half a second into its invocation.
    site.servers.set_environ(AWL_SERVERLESS_TIMEOUT=timeout)
    site.servers.set_latency(200)
    site.servers.skip(35)
    site.servers.tick()
    site.servers.set_latency(0)
    time.sleep(SLEEP_RETURNS_AFTER + 2)
    site.servers.settle()
    assert set(site.ran(key)) == {"snooze"}
    assert {event["attemptNumber"] for event in site.waiting(key)} == {0}
    ids = [event["eventId"] for event in site.waiting(key)]
    assert len(ids) == len(set(ids))
    (site.folder / "snoozing").unlink()
    site.servers.drain()
    assert (site.ran(key)[-20:], site.dead_letters(key)) == (["snooze", *names(20)[1:]], [])
    assert set(site.ran(key)[:-20]) == {"snooze"}


@pytest.mark.fault("Q5")
async def test_a_refused_send_releases_its_sequence(site, key):
    site.servers.fault("router", status=401)
    with pytest.raises(NetlifyMessageQueueSendError, match="AWL_API_KEY") as caught:
        await site.main.enqueue(task_message("refused"), ordering_key=key)
    assert not caught.value.reserved_sequences
    await site.main.enqueue(task_message("next"), ordering_key=key)
    site.servers.settle()
    assert (site.ran(key), site.waiting(key)) == (["next"], [])


@pytest.mark.fault("Q6")
async def test_a_send_whose_ack_is_lost_is_repeated_and_runs_once(site, key):
    site.servers.fault("router", applied=True, times=2)
    site.servers.take_requests()
    await site.main.enqueue(task_message("once"), ordering_key=key)
    site.servers.settle()
    counts = site.servers.take_counts()
    assert counts["router"] == counts["function"] == 3
    site.servers.drain()
    assert (site.ran(key), site.dead_letters(key)) == (["once"], [])


@pytest.mark.fault("Q6")
async def test_a_send_that_is_never_acknowledged_keeps_its_sequence(site, key):
    site.servers.fault("router", times=5)
    with pytest.raises(NetlifyMessageQueueSendError) as caught:
        await site.main.enqueue(task_message("in doubt"), ordering_key=key)
    assert (caught.value.ordering_key, caught.value.ordering_sequence) == (key, 1)
    await site.main.enqueue(task_message("next"), ordering_key=key)
    site.servers.step()
    assert site.ran(key) == []
    await site.main.skip_ordering_sequence(key, 1)
    site.servers.settle()
    assert site.ran(key) == ["next"]
    site.servers.drain()


@pytest.mark.fault("L3")
async def test_a_worker_releases_a_gap_but_waits_for_what_netlify_holds(site, key):
    queue = site.site.queues["timed"]
    await reserve(queue, key, 2)
    # As a TypeScript producer sends it, with no note of its delay.
    envelope = {"message": task_message("delayed"), "orderingKey": key, "orderingSequence": 2}
    await queue.client.send(queue.event_name, envelope, delay="3m")
    await queue.enqueue(task_message("next"), ordering_key=key)
    site.servers.settle()
    time.sleep(1)
    site.servers.drain()
    assert (site.ran(key), site.dead_letters(key)) == (["delayed", "next"], [])
    await send(queue, key, 1, "lost")
    site.servers.drain()
    [dead] = site.dead_letters(key)
    assert "sequence 1 was released" in await site.reason_of(dead)


@pytest.mark.fault("Q7")
async def test_a_handler_that_hangs_on_its_last_attempt_frees_its_key(site, key):
    site.servers.set_environ(AWL_SERVERLESS_TIMEOUT="11")
    await site.once.enqueue_many([task_message("hang"), task_message("next")], ordering_key=key)
    wait_until(lambda: site.ran(key), "the handler to hang")
    await site.once.enqueue(task_message("other"), ordering_key=f"{key} 2")
    site.servers.drain()
    hang, successor = site.journal(key)
    [other] = site.journal(f"{key} 2")
    assert (hang["name"], successor["name"]) == ("hang", "next")
    assert other["at"] < successor["at"]
    [dead] = site.dead_letters(key)
    assert "cancelled" in await site.reason_of(dead)


@pytest.mark.fault("Q7")
async def test_a_worker_that_is_killed_on_a_last_attempt_frees_its_key(site, key):
    await site.once.enqueue_many([task_message("crash"), task_message("next")], ordering_key=key)
    site.servers.settle()
    site.worker.kill()
    site.worker.start(site.servers.environ)
    await site.once.enqueue(task_message("other"), ordering_key=f"{key} 2")
    site.servers.step()
    assert (site.ran(key), site.ran(f"{key} 2")) == (["crash"], ["other"])
    # The claim ends by the worker's clock, which cannot be moved on.
    await site.once.driver.ledger(key).update_record(expire_now)
    site.servers.drain()
    [dead] = site.dead_letters(key)
    assert site.ran(key) == ["crash", "next"]
    assert "killed" in await site.reason_of(dead)


def expire_now(record):
    record = record.model_copy(deep=True)
    assert record.head.claim.expires_at < (time.time() + 40) * 1000
    record.head.claim.expires_at = 0
    return record


@pytest.mark.fault("Q8")
async def test_a_late_delivery_is_a_dead_letter(site, key):
    await reserve(site.main, key, 2)
    await send(site.main, key, 2)
    await site.main.skip_ordering_sequence(key, 1)
    site.servers.settle()
    await send(site.main, key, 1)
    site.servers.drain()
    [dead] = site.dead_letters(key)
    assert site.ran(key) == ["2"]
    assert "sequence 1 was released" in await site.reason_of(dead)


@pytest.mark.fault("Q8")
async def test_a_dead_letter_retried_through_netlify_is_a_dead_letter_again(site, key):
    for name in ("refuse", "next"):
        await site.main.enqueue(task_message(name), ordering_key=key)
        site.servers.settle()
    [dead] = site.dead_letters(key)
    httpx.post(
        f"{site.servers.url}/.netlify/functions/async-workloads-api/failed-events",
        headers={"authorization": f"Bearer {site.servers.environ['AWL_API_KEY']}"},
        json={"eventIds": [dead["eventId"]]},
        trust_env=False,
        timeout=60,
    ).raise_for_status()
    site.servers.drain()
    [again] = site.dead_letters(key)
    assert site.ran(key) == ["refuse", "next"]
    reason = await site.reason_of(again)
    assert "refused as scripted" in reason
    assert "sequence 1 was released" in reason


async def test_an_unreachable_worker_costs_ever_longer_sleeps_and_no_attempt(site, key):
    site.servers.set_environ(WORKER_URL=site.servers.url)
    try:
        await site.once.enqueue(task_message("patient"), ordering_key=key)
        sleeps = []
        for _ in range(10):
            site.servers.settle()
            [event] = site.waiting(key)
            sleeps.append(json.loads(event["stepResults"][-1]["stepResult"])["duration"])
            while [e["stepResults"] for e in site.waiting(key)] == [event["stepResults"]]:
                site.servers.step()
    finally:
        site.servers.set_environ(WORKER_URL=site.worker.url)
    assert sleeps == pytest.approx([*(5000 * 2**n for n in range(8)), 900_000, 900_000], abs=2000)
    site.servers.drain()
    assert [(entry["name"], entry["attempt"]) for entry in site.journal(key)] == [("patient", 0)]
