"""Faults J1 to J5, on the local platform and in a built function on Netlify's own router."""

import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

from fedify_netlify import blocking, load
from fedify_netlify.concurrency import bridge
from fedify_netlify.operations import enqueue_job
from fedify_netlify.testing import LocalPlatform
from tests.support.function import build, deploy, prepare
from tests.support.netlify import NetlifyServers

CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    jobs: {store: main}
    retries: {max: 2, backoff: [1s]}
    consumer: {type: python, handler: "faulty_app:federation"}
"""


class Host:
    def __init__(self, site, let_a_second_pass):
        self._site, self._let_a_second_pass = site, let_a_second_pass

    def start(self, task, *events):
        """The events are there before the job first runs, however slow the machine is."""
        site = self._site.asynchronous
        job_id = bridge.wait(
            lambda: enqueue_job(site, "main", task, delay="1s" if events else None)
        )
        job = self._site.federation("main").job(job_id)
        for event in events:
            job.send(event)
        return job

    def effects(self, job):
        return self._site.stores["main"].get(("effects", job.id), [])

    def run_until(self, holds):
        for _ in range(90):
            if holds():
                return
            self._let_a_second_pass()
        raise AssertionError("it never came to that")

    def effects_once_done(self, job):
        self.run_until(lambda: job.status().finished_at)
        job.result("0s")
        return self.effects(job)


@pytest.fixture(scope="module", params=["local", "built"])
def host(request, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "fedify-netlify.yaml").write_text(CONFIG)
    shutil.copy(Path(__file__).with_name("faulty_app.py"), project)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setattr(sys, "path", sys.path[:])
        if request.param == "local":
            with LocalPlatform(load()) as platform, blocking.load() as site:
                yield Host(site, lambda: platform.drain_blocking(within="1s"))
        else:
            build(prepare(project))
            functions = deploy(project, tmp_path_factory.mktemp("elsewhere"))
            with (
                NetlifyServers(functions.values()) as servers,
                blocking.load(runtime=servers.runtime) as site,
            ):
                yield Host(site, lambda: (time.sleep(1), servers.tick()))
    sys.modules.pop("faulty_app", None)


@pytest.mark.fault("J1")
def test_a_failure_that_was_compensated_stands(host):
    assert host.effects_once_done(host.start("compensate")) == ["refunded"]


@pytest.mark.fault("J2")
def test_each_branch_waits_its_own_time(host):
    job = host.start("two waits")
    host.run_until(lambda: host.effects(job) and job.status().state == "waiting")
    status = job.status()
    assert host.effects(job) == ["3s"]
    assert status.due_at - status.started_at >= timedelta(days=14)
    job.cancel()


@pytest.mark.fault("J3")
def test_no_step_runs_until_a_wait_has_really_ended(host):
    job = host.start("first of two")
    host.run_until(lambda: job.status().state == "waiting")
    assert (host.effects(job), job.status().waiting_for) == ([], ("approved", "rejected"))
    job.send("rejected")
    assert host.effects_once_done(job) == ["refunded", "closed"]


@pytest.mark.fault("J4")
def test_a_race_has_the_same_winner_in_every_run(host):
    job = host.start("race", "paid")
    assert host.effects_once_done(job) == ["shipped"]
    assert len(job.status().runs) > 1


@pytest.mark.fault("J5")
def test_calls_with_plain_objects_keep_their_own_results(host):
    assert host.effects_once_done(host.start("charge both")) == ["bob", "ann"]
