"""The scenarios on Netlify's own servers, with the exported functions and a worker process."""

import pytest

from fedify_netlify.netlify import crowds
from tests.scenarios.stage import remote_stage, write_project
from tests.scenarios.suite import Case, Scenarios


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with remote_stage(write_project(tmp_path_factory.mktemp("project"))) as stage:
        yield stage


class TestRemoteConsumer(Scenarios):
    pass


@pytest.mark.fault("L5")
@pytest.mark.parametrize(
    ("trouble", "runs"),
    [("tasks fail", ["a@0", "a@1"]), ("no worker", ["a@1"]), ("no worker for many keys", ["a@0"])],
)
def test_a_burst_that_fails_together_leaves_the_scheduler_running(
    stage, monkeypatch, trouble, runs
):
    """Scaled down. The worker has room for all 16, as each of many instances would have."""
    servers, cases = stage.servers, [Case(stage) for _ in range(16)]
    monkeypatch.setattr(crowds, "EVENTS_A_MINUTE", 3)
    stage.worker.kill()
    stage.advance(60)
    script = ["fail"] if trouble == "tasks fail" else []
    if script:
        stage.worker.start(servers.environ)
    sent_at = servers.now_ms()
    for case in cases:
        key = case.id if "keys" in trouble else None
        case.queue.enqueue(case.step("a", *script), ordering_key=key)
    stage.settle()
    if not script:
        stage.worker.start(servers.environ)
    waits = [event["delayUntilTime"] - sent_at for event in stage.waiting()]
    assert len(waits) == 16
    assert min(waits) >= (5_000 if "keys" in trouble else 30_000)
    servers.set_environ(AWL_PENDING_UPPER_LIMIT="12")
    try:
        for _ in range(6):
            stage.advance(60)
        assert [case.ran() for case in cases] == [runs] * 16
    finally:
        servers.set_environ(AWL_PENDING_UPPER_LIMIT="")
        stage.drain()
