"""Lost events and outages, on Netlify's own router and scheduler, with the exported functions."""

import threading

import pytest

from tests.durable.deployment import deploy
from tests.support.processes import wait_until


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("project")) as site:
        yield site


@pytest.fixture
def site(deployed):
    deployed.take_runs()
    return deployed


@pytest.mark.fault("L10")
def test_a_task_that_the_router_loses_runs_within_15_minutes(site):
    job = site.lose(lambda: site.enqueue("say", "hi", delay="1m"))
    assert site.take_runs() == []
    site.live(15)
    assert (site.take_runs(), job.status().state) == (["hi@0"], "done")


@pytest.mark.fault("L10")
@pytest.mark.parametrize(
    ("task", "before", "after"), [("nap", "charged", "shipped"), ("flaky", "flaky@0", "flaky@1")]
)
def test_a_job_that_is_lost_in_a_sleep_or_a_retry_goes_on(site, task, before, after):
    job = site.enqueue(task)
    site.servers.settle()
    site.servers.forget_waiting_events()
    assert site.take_runs() == [before]
    site.live(20)
    assert (site.take_runs(), job.status().state) == ([after], "done")


@pytest.mark.fault("L11")
def test_a_lost_ordered_message_runs_in_its_place(site):
    site.enqueue("say", "first", ordering_key="k", delay="1m")
    site.servers.settle()
    site.servers.forget_waiting_events()
    site.enqueue("say", "second", ordering_key="k")
    site.live(15)
    assert site.take_runs() == ["first@0", "second@0"]
    site.live(20)


@pytest.mark.fault("L12")
def test_an_outage_of_the_worker_uses_no_attempt(site):
    job = site.enqueue("wait")
    for word in "abc":
        site.enqueue("limited", word)
        site.servers.settle()
    site.stage.worker.kill()
    job.send("go", "went")
    for _ in range(10):
        site.advance(1)
    site.stage.worker.start(site.servers.environ)
    site.live(45)
    assert sorted(site.take_runs()) == ["a@0", "b@0", "c@0", "went@0"]
    assert site.servers.events("dead-lettered") == []


@pytest.mark.fault("L20")
def test_a_slot_whose_function_did_not_fire_runs_once_and_late(site):
    site.advance((11 * 60 - site.servers.now_ms() // 60_000) % 1440 + 1440)
    site.live(15)
    assert site.take_runs() == ["digest"]


@pytest.mark.fault("L10")
def test_a_slot_that_the_javascript_module_enqueued_and_the_router_lost_runs(site):
    site.advance((9 * 60 - site.servers.now_ms() // 60_000) % 1440)
    site.lose(lambda: site.fire("schedule-main-digest"))
    assert site.take_runs() == []
    site.live(15)
    assert site.take_runs() == ["digest"]


def test_an_idle_sweep_starts_no_python_and_a_task_that_is_no_job_uses_no_store(site):
    site.live(10)
    site.servers.take_requests()
    site.fire("queue-sweep")
    assert site.servers.take_counts() == {"function": 1, "blobs": 3}
    site.federation.enqueue_task("cheap", "hi")
    site.servers.settle()
    counts = site.servers.take_counts()
    assert (counts["router"], counts["blobs"], site.take_runs()) == (1, 0, ["hi@0"])


@pytest.mark.fault("L5")
@pytest.mark.fault("L13")
def test_the_scheduler_goes_on_with_over_2000_events_due(site):
    """It is the last test, so it need not wait for them all."""
    site.federation.enqueue_task_many("cheap", ["mail"] * 2_050, delay="5s")
    site.servers.settle()
    assert len(site.servers.events("pending")) > 2_000
    site.servers.skip(60)
    threading.Thread(target=site.try_to_tick, daemon=True).start()
    wait_until(site.take_runs, "the scheduler to deliver", 120)
