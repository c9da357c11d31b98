from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

import pytest

from fedify_netlify.backends.netlify.appending import NetlifyAppender
from fedify_netlify.durable.overdue import Overdue
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.federation import Context
from fedify_netlify.jobs import debouncing
from fedify_netlify.jobs import family as job_family
from fedify_netlify.jobs.stage import JobStage
from fedify_netlify.ordering import consumer, gaps, handover, record, runner
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.sweeping import KeySweep
from fedify_netlify.tasks import deduplication
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.sweeping import LineSweep
from tests.simulation import loop
from tests.simulation import site as simulated_site
from tests.simulation.schedules import FAILURES, HARMLESS, KEYS, Schedule, Send
from tests.simulation.search import search, simulate
from tests.simulation.world import BrokenPromise

# Each key's third message arrives just as its second one ends.
RACES = Schedule(
    tuple(
        Send(producer, key, ("succeed",), at)
        for key in KEYS
        for producer, at in (("python 1", 0), ("python 1", 5), ("typescript", 5.1))
    )
)


def test_the_promises_hold():
    tally = search(250, shrink=False)
    assert tally["schedules"] >= 250
    came_up = [f"fault: {fault}" for fault in (*FAILURES, "offline", "crash", "overrun")]
    came_up += ["operator: typescript skip", "claim: lapsed", "verdict: dead-letter", "store: park"]
    came_up += ["event: reorder", "event: duplicate", "clock: skew", "producer: typescript"]
    came_up += ["operator: python skip", "store: gap", "producer: cancelled"]
    came_up += ["fault: killed producer", "fault: block the loop", "producer: deduplicated"]
    came_up += ["event: job", "store: throttled", "store: job-state", "alert: told"]
    came_up += ["event: fanout", "event: outbox", "run: answer 502", "run: answer None"]
    assert [step for step in came_up if not tally[step]] == []


def test_a_schedule_plays_the_same_way_each_time():
    def steps(schedule):
        return [step[:4] for step in simulate(schedule).log]

    schedule = replace(RACES, store="blobs", disturbances=HARMLESS + FAILURES, seed=7)
    assert steps(schedule) == steps(schedule)
    assert steps(schedule) != steps(replace(schedule, seed=8))


@pytest.mark.parametrize(("host", "retries"), [("remote", 1), ("python", 0)])
def test_a_process_may_be_killed_at_every_step(host, retries):
    sends = (Send("python 1", "a", ("succeed",), delay=30), Send("python 2", "a", ("refuse",), 1))
    schedule = Schedule(sends, consumer=host, max_retries=retries)
    steps = simulate(schedule).network.steps
    assert steps > 50
    for step in range(1, steps + 1):
        assert simulate(replace(schedule, kill_at_step=step)).tally["fault: kill"] == 1


def test_a_backlog_survives_a_kill_at_every_third_step():
    sends = (
        Send("python 1", "a", ("succeed",) * 3, delay=30),
        Send("python 2", "a", ("succeed",), 1),
        Send("python 2", "a", ("succeed",) * 3, 5),
    )
    schedule = Schedule(sends, workers=1, gap_timeout=300)
    world = simulate(schedule)
    assert "outran" in world.promises.keys["a"].record
    for step in range(1, world.network.steps + 1, 3):
        simulate(replace(schedule, kill_at_step=step))


def play_races():
    for seed in range(10):
        for disturbances in ((), HARMLESS):
            simulate(replace(RACES, seed=seed, disturbances=disturbances))


def test_the_races_pass_without_a_mutation():
    play_races()


def test_removing_the_claim_is_caught(monkeypatch):
    monkeypatch.setattr(record.View, "is_claimed", False)
    with pytest.raises(BrokenPromise, match="promise 1: .*(overlaps|loses its claim)"):
        play_races()


def test_removing_the_read_after_parking_is_caught(monkeypatch):
    async def keep_the_view(runner, view):
        return view

    monkeypatch.setattr(consumer, "look_after_parking", keep_the_view)
    with pytest.raises(BrokenPromise, match="promise 3: .* waits for the scheduler"):
        play_races()


async def nothing(*arguments, **options):
    pass


async def no_waiters(*arguments):
    return {}


def test_booking_no_sweep_is_caught(monkeypatch):
    monkeypatch.setattr(Waiting, "book_sweep", nothing)
    with pytest.raises(BrokenPromise, match="promise 4: no event will look|an idle key"):
        play_races()


def site(*sends, **options):
    return Schedule(sends, is_swept=True, gap_timeout=3600, consumer="python", **options)


def jobs(*plots, key=None, is_limited=False):
    return Send("python 1", key, plots, is_limited=is_limited)


LOSSY = {"disturbances": ("lost hand-over",), "fault_rate": 0.2}
TWO_STEPS = ("take two steps",) * 3


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "schedule", "complaint"),
    [
        (
            Overdue,
            "look_at_what_is_due",
            nothing,
            site(jobs("wait for an event"), **LOSSY),
            "no operator",
        ),
        (
            KeySweep,
            "find",
            no_waiters,
            site(jobs("sleep", "sleep", key="a"), **LOSSY),
            "no operator",
        ),
        (
            LineSweep,
            "find",
            no_waiters,
            site(jobs(*TWO_STEPS, is_limited=True), concurrency=1, **LOSSY),
            "no operator",
        ),
        (JobStage, "bury", nothing, site(jobs("always crash")), "no operator"),
        (
            simulated_site,
            "remove_expired",
            nothing,
            site(jobs("sleep"), store="blobs"),
            "nothing left behind",
        ),
    ],
    ids=["lost events", "keys", "lines", "unseen deaths", "cleaning"],
)
def test_a_sweep_that_lacks_a_part_is_caught(
    monkeypatch, owner, name, stand_in, schedule, complaint
):
    def play():
        for seed in range(6):
            simulate(replace(schedule, seed=seed))

    play()
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises(BrokenPromise, match=complaint):
        play()


def family(what, *children, **options):
    return Send("python 1", None, (what,), children=children, **options)


def edits(*times):
    return [Send("python 1", None, ("edit",), at) for at in times]


def reversing(gather):
    async def reversed_results(*arguments, **options):
        return (await gather(*arguments, **options))[::-1]

    return reversed_results


async def joining_nothing(entry, *arguments):
    return (burst := await entry.read()) and burst.job


NINE = family("map", *TWO_STEPS * 3, children_are_limited=True)


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "schedule", "complaint"),
    [
        (Context, "map", reversing(Context.map), site(NINE), "children: .* gives"),
        (
            job_family,
            "tell_family",
            nothing,
            site(family("be cancelled with its children", "sleep for hours"), seed=1),
            "outlives a cancel",
        ),
        (
            Limits,
            "key_of",
            lambda limits, task, message: message["id"],
            site(NINE, rate="1/30s", limits_by_key=True),
            "exceeds the rate",
        ),
        (
            debouncing.BurstEntry,
            "join_queued",
            joining_nothing,
            site(*edits(0, 5)),
            "debounce: neither",
        ),
    ],
    ids=["results", "cancels", "keys of limits", "last edits"],
)
def test_a_broken_feature_is_caught(monkeypatch, owner, name, stand_in, schedule, complaint):
    simulate(schedule)
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises(BrokenPromise, match=complaint):
        simulate(schedule)


def test_a_map_that_shares_invocations_survives_a_kill_at_every_eleventh_step():
    schedule = site(family("map", *TWO_STEPS * 2, "sleep", "always fail"))
    steps = simulate(schedule).network.steps
    assert steps > 100
    for step in range(1, steps + 1, 11):
        simulate(replace(schedule, kill_at_step=step))


def test_a_site_survives_a_kill_at_every_third_step():
    sends = (jobs("wait for an event", "be cancelled", "sleep", key="a", is_limited=True),)
    schedule = site(*sends, concurrency=1)
    steps = simulate(schedule).network.steps
    assert steps > 100
    for step in range(1, steps + 1, 3):
        simulate(replace(schedule, kill_at_step=step))


def test_running_a_successor_on_a_last_attempt_is_caught(monkeypatch):
    sends = (
        Send("python 1", "a", ("succeed",), delay=30),
        Send("python 2", "a", ("always crash",), 1),
    )
    schedule = Schedule(sends, consumer="python", max_retries=0)
    simulate(schedule)
    monkeypatch.setattr(runner.Runner, "can_afford_a_kill", True)
    with pytest.raises(BrokenPromise, match="promise 5: .* dies unseen"):
        simulate(schedule)


def test_two_events_that_carry_one_failing_message_are_caught(monkeypatch):
    def play():
        """The second is parked just as the first one's invocation looks for it."""
        sends = (Send("typescript", "a", ("succeed",)), Send("typescript", "a", ("always fail",)))
        for seed in range(200):
            simulate(Schedule(sends, seed, consumer="python"))

    play()
    monkeypatch.setattr(handover, "is_on_its_way", lambda *arguments: False)
    with pytest.raises(BrokenPromise, match="promise 2: .* has a spare dead letter"):
        play()


@pytest.mark.parametrize("seed", range(5))
def test_a_burst_on_one_key_takes_seven_store_requests_a_message(seed):
    burst = Send("python 1", "a", ("succeed",) * 20)
    world = simulate(Schedule((burst,), seed, store="blobs", workers=1))
    assert len(world.promises.keys["a"].runs) == 20
    sends = 20
    assert world.network.steps // 2 - sends <= 7 * 20


def test_never_unparking_is_caught(monkeypatch):
    async def keep(ledger, sequence):
        pass

    monkeypatch.setattr(Ledger, "unpark", keep)
    with pytest.raises(BrokenPromise, match="an idle key|promise 5"):
        play_races()


def play_killed_producers(**options):
    """The first is killed ever later: before it reserves, before it sends, and after that."""
    for milliseconds in range(0, 100, 5):
        killed = Send("python 1", "a", ("succeed",), cut_short=("kill", milliseconds / 1000))
        sends = (replace(killed, **options), Send("python 2", "a", ("succeed",), 1))
        simulate(Schedule(sends, gap_timeout=300))


@pytest.mark.fault("L3")
def test_never_releasing_a_gap_is_caught(monkeypatch):
    async def wait(*arguments):
        pass

    play_killed_producers()
    monkeypatch.setattr(gaps, "release_overdue", wait)
    with pytest.raises(BrokenPromise, match="promise 6: .* never came to rest"):
        play_killed_producers()


def test_taking_a_delayed_message_for_a_gap_is_caught(monkeypatch):
    async def none(ledger, sequences):
        return []

    sends = (
        Send("python 1", "a", ("succeed",), delay=1500),
        Send("python 2", "a", ("succeed",), 1),
    )
    simulate(Schedule(sends, gap_timeout=300))
    monkeypatch.setattr(Ledger, "due_notes", none)
    with pytest.raises(BrokenPromise, match="promise 6: a1 is released too soon"):
        simulate(Schedule(sends, gap_timeout=300))


@pytest.mark.fault("L2")
def test_a_marker_that_outlives_its_killed_producer_is_caught(monkeypatch):
    play_killed_producers(deduplication_key="x")
    monkeypatch.setattr(deduplication, "UNCONFIRMED_TTL", timedelta(hours=1))
    with pytest.raises(BrokenPromise, match="deduplication: x is taken"):
        play_killed_producers(deduplication_key="x")


@pytest.mark.fault("L4")
def test_keeping_a_claim_only_from_its_own_loop_is_caught(monkeypatch):
    def play():
        for seed in range(5):
            simulate(Schedule((Send("python 1", "a", ("block the loop", "succeed")),), seed))

    play()
    monkeypatch.setattr(loop, "beside_the_loop", lambda *arguments: nullcontext())
    with pytest.raises(BrokenPromise, match="promise 1: a healthy process loses its claim"):
        play()


def test_a_fanout_that_overtakes_a_backlog_is_caught(monkeypatch):
    async def none(appender, keys):
        return {}

    sends = tuple(Send("python 1", "post", (), at) for at in (0, 5))
    schedule = Schedule(sends, servers=((), (502, 502)), gap_timeout=300)
    simulate(schedule)
    monkeypatch.setattr(NetlifyAppender, "backlogs", none)
    with pytest.raises(BrokenPromise, match="promise 1: .* takes activity 1 after 2"):
        simulate(schedule)
