import pytest

from fedify_netlify.jobs import records
from fedify_netlify.jobs.history import entries
from tests.simulation.jobs import JobSchedule, kills, mixed, simulate_jobs


@pytest.mark.parametrize("key", ["k", None])
def test_events_and_a_cancel_act_at_once(key):
    world = simulate_jobs(JobSchedule(key=key))
    assert world.complaints == []
    # The cancel comes by 2,131 s, and each timeout is three days.
    assert max(world.ended_at.values()) < 2135


def test_jobs_survive_a_kill_at_every_request():
    worlds = [simulate_jobs(schedule) for schedule in kills("database", "k", stride=2)]
    assert len(worlds) > 100
    assert [(world.faults, world.complaints) for world in worlds] == [(["kill"], [])] * len(worlds)


@pytest.mark.parametrize("seed", [*range(12), 58])
def test_jobs_survive_mixed_faults(seed):
    world = simulate_jobs(mixed(seed))
    assert world.faults
    assert world.complaints == []


def test_a_forgotten_history_is_noticed(monkeypatch):
    monkeypatch.setattr(entries, "in_order", lambda stored: [])
    assert "ran again" in simulate_jobs(JobSchedule()).complaints[0]


def test_an_ignored_lease_is_noticed(monkeypatch):
    monkeypatch.setattr(records, "live_lease", lambda record, now: None)
    schedule = JobSchedule(key=None, disturbances=("duplicate",), fault_rate=0.1)
    assert "beside another run" in simulate_jobs(schedule).complaints[0]
