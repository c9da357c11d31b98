"""`rate` and `concurrency` across processes that are killed, on Netlify's slow scheduler."""

import asyncio
from dataclasses import replace

import pytest

from fedify_netlify.invocation.processor import within_deadline
from fedify_netlify.throttling.limits import parse_rate
from fedify_netlify.throttling.permits import Permits
from tests.simulation.loop import run_virtually
from tests.simulation.throttled_world import Crowd, ThrottledWorld, simulate_crowd

TROUBLE = ("lost response", "429", "503", "508", "stall", "kill")


def check(crowd):
    world = simulate_crowd(crowd)
    assert world.most_running <= (crowd.concurrency or crowd.size), crowd
    if crowd.rate and "skew" not in crowd.disturbances:
        assert world.most_starts_in_a_period <= parse_rate(crowd.rate).starts, crowd
    assert {*world.successes, *world.dead} >= set(range(crowd.size)), crowd
    if crowd.keys:
        assert all(numbers == sorted(numbers) for numbers in world.order.values()), crowd
    assert not world.waiters, crowd
    return world


@pytest.mark.parametrize(
    "crowd",
    [
        Crowd(2, concurrency=1, as_jobs=True),
        Crowd(2, "1/30s"),
        Crowd(2, "1/s", as_jobs=True),
        Crowd(3, "2/5s", 1, keys=2),
    ],
    ids=["jobs", "rate", "jobs at a rate", "ordered"],
)
def test_a_kill_at_any_request_exceeds_no_limit_and_loses_nothing(crowd):
    steps = check(crowd).network.steps
    for step in range(1, steps + 1):
        noticed = (5, 1200)[step // 2 % 2]
        world = check(replace(crowd, kill_at_step=step, kill_is_noticed_after=noticed))
        assert world.network.faults == 1
        assert sorted(world.successes) == list(range(crowd.size)), step
        assert sum(world.successes.values()) <= crowd.size + 1, step


@pytest.mark.parametrize("limit", [("2/s", None), ("3/10s", 2), (None, 3)], ids=str)
@pytest.mark.parametrize("keys", [0, 4])
def test_limits_hold_through_trouble(limit, keys):
    for seed in range(4):
        store = "database" if seed else "blobs"
        trouble = (*TROUBLE, "skew") if seed % 2 else TROUBLE
        check(
            Crowd(
                12, *limit, keys=keys, seed=seed, store=store, disturbances=trouble, max_retries=8
            )
        )


@pytest.mark.parametrize(
    ("limit", "size", "keys", "ideal"),
    [
        (("10/s",), 200, 0, 19),
        (("10/s",), 100, 100, 9),
        (("6/m",), 30, 0, 240),
        (("5/h",), 20, 0, 3 * 3600),
        ((None, 5), 100, 0, 19 * 2),
    ],
    ids=str,
)
def test_a_crowd_runs_once_each_near_its_limit_while_few_events_sleep(limit, size, keys, ideal):
    world = check(Crowd(size, *limit, keys=keys, seconds=2))
    assert world.successes == dict.fromkeys(range(size), 1)
    assert world.most_asleep <= 3
    assert world.starts[-1][0] <= ideal * 1.25 + 3


@pytest.mark.parametrize("rate", ["10/s", "2/h"])
@pytest.mark.parametrize("trouble", [(), ("stall",)], ids=["calm", "stalls"])
def test_a_jobs_own_requests_do_not_bunch_its_starts_up(rate, trouble):
    size = 4 * parse_rate(rate).starts
    world = check(Crowd(size, rate, as_jobs=True, disturbances=trouble, max_retries=8))
    assert sorted(world.successes) == list(range(size))


@pytest.mark.parametrize("timeout", [None, "0.6s"])
def test_a_job_that_a_busy_loop_has_made_late_waits_for_another_start(monkeypatch, timeout):
    delays = [0.5] * 3

    async def held_up(*arguments):
        await asyncio.sleep(delays.pop() if delays else 0)
        return await within_deadline(*arguments)

    monkeypatch.setattr("fedify_netlify.invocation.processor.within_deadline", held_up)
    world = check(Crowd(9, "3/s", as_jobs=True, timeout=timeout, max_retries=0))
    assert (world.successes, delays) == (dict.fromkeys(range(9), 1), [])


def test_a_crowd_in_one_process_shares_its_requests_for_the_record():
    crowd = Crowd(200, "10/s", store="blobs", one_process=True)
    world = check(crowd)
    assert world.successes == dict.fromkeys(range(200), 1)
    assert world.starts[-1][0] <= 22
    assert world.network.steps / 2 <= 8 * crowd.size


@pytest.mark.parametrize("keys", [0, 3])
def test_waiting_in_line_neither_uses_nor_restores_attempts(keys):
    world = check(Crowd(15, "1/20s", keys=keys, failing=(0, 4), max_retries=2))
    assert world.dead == {0: 1, 4: 1}
    assert [sum(number == failing for _, number in world.starts) for failing in (0, 4)] == [3, 3]


def test_netlifys_own_retry_of_a_dead_letter_runs_a_job_that_failed_in_line():
    crowd = Crowd(30, "1/20s", as_jobs=True, failing=(0,), max_retries=2)
    world = ThrottledWorld(crowd)

    async def play():
        await world.play()
        [(event_id, data)] = world.letters
        assert data["throttled"]["attempts"] > 0
        world.schedule = replace(crowd, failing=())
        world.accept(event_id, data)
        await world.rest()

    run_virtually(play())
    assert (world.successes[0], len(world.letters)) == (1, 1)


@pytest.mark.parametrize(
    ("owner", "name", "stand_in"),
    [
        (Permits, "hold", lambda *_: None),
        (Permits, "count_start", lambda *_: None),
    ],
)
def test_the_simulation_notices_a_missing_part(monkeypatch, owner, name, stand_in):
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises(AssertionError):
        check(Crowd(8, "3/10s", 2, seconds=4))


@pytest.mark.parametrize(("limit", "requests"), [(("9/s", None), 3), (("9/s", 1), 5)])
def test_what_a_limit_costs_when_nobody_waits(limit, requests):
    # The network takes two steps for a request, and the task makes one of its own.
    assert check(Crowd(1, *limit)).network.steps == 2 * (requests + 1)
