"""The shortest YAML on Netlify's own servers, with a worker whose clock follows theirs."""

import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from fedify_netlify.concurrency import bridge
from fedify_netlify.operations import enqueue_job
from tests.scenarios.stage import remote_stage

YAML = """\
version: 1
queues:
  main:
    batch_size: 100
    retries: {max: 2, backoff: [30s]}
    consumer: {type: remote, handler: "owing_app:federation", url: "${WORKER_URL}/main"}
    tasks:
      cheap: {job: false}
      limited: {rate: 1/10m}
      digest: {schedule: "0 9 * * *"}
"""


class Site:
    def __init__(self, stage):
        self.stage, self.servers = stage, stage.servers
        self.federation = stage.site.federation("main")

    def enqueue(self, task, *payload, **options):
        site = self.stage.site.asynchronous
        job_id = bridge.wait(lambda: enqueue_job(site, "main", task, *payload, **options))
        return self.federation.job(job_id)

    def take_runs(self):
        path = self.stage.project / "ran"
        runs = path.read_text().split()
        path.write_text("")
        return runs

    def fire(self, function):
        httpx.post(f"{self.servers.url}/.netlify/functions/{function}", json={}, timeout=60)
        self.servers.settle()

    def advance(self, minutes):
        skipped = self.servers.now_ms() / 1000 + minutes * 60 - time.time()
        (self.stage.project / "next").write_text(str(skipped))
        (self.stage.project / "next").replace(self.stage.project / "skipped")
        self.stage.advance(minutes * 60)

    def try_to_tick(self):
        with suppress(httpx.HTTPError):
            self.servers.start_tick()

    def live(self, minutes):
        for _ in range(minutes // 5):
            self.advance(5)
            self.fire("queue-sweep")

    def lose(self, send):
        """Netlify acknowledges the event, and every try of its own write of it fails."""
        self.servers.fault("state", method="PUT", containing="state-", status=503, times=1000)
        try:
            sent = send()
            self.servers.settle()
        finally:
            self.servers.clear_faults()
        assert self.stage.waiting() == []
        return sent


@contextmanager
def deploy(project, config=YAML):
    (project / "fedify-netlify.yaml").write_text(config)
    (project / "skipped").write_text("0")
    (project / "ran").touch()
    shutil.copy(Path(__file__).with_name("owing_app.py"), project)
    with remote_stage(project) as stage:
        site = Site(stage)
        # To just after a slot, so that no test but its own meets the schedule.
        site.advance((10 * 60 - site.servers.now_ms() // 60_000) % 1440)
        site.fire("queue-sweep")
        yield site
