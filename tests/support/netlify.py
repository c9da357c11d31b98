"""Netlify's own router, scheduler and Blobs server, started on loopback."""

import base64
import json
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx

from fedify_netlify import Runtime
from tests.support.node import node, node_environ, peer
from tests.support.processes import stop, wait_until

WAITING_STATES = ("pending", "delayed", "hibernating")
WORKER_SECRET = "whsec_" + base64.b64encode(b"a secret for tests, 32 bytes long").decode()


def link_node_modules(project):
    """Lets a project's exported functions import Netlify's SDK."""
    (project / "node_modules").symlink_to(peer("netlify") / "node_modules")


class NetlifyServers:
    """A context manager. The scheduler runs only when `tick` or `drain` is called.

    Requests are of these kinds: "blobs" (the user's stores), "router" (sends by a client),
    "function" (workload invocations), and Netlify's own "state" and "scheduler".
    """

    def __init__(self, functions=(), *, environ=None, latency_ms=0):
        self._directory = Path(tempfile.mkdtemp(prefix="netlify-"))
        self._log = self._directory / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [node(), peer("netlify") / "site.mjs", self._directory / "blobs", *functions],
                env=node_environ(
                    **{"FEDIFY_NETLIFY_WORKER_SECRET": WORKER_SECRET, **(environ or {})}
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        line = self._process.stdout.readline()
        assert line, f"Netlify's servers did not start:\n{self.log()}"
        started = json.loads(line)
        self.blobs_url = started["blobsUrl"]
        self.environ = {**started["environ"], "FEDIFY_NETLIFY_WORKER_SECRET": WORKER_SECRET}
        self.url = self.environ["URL"]
        self.api_credentials = {
            "site_id": "site-id",
            "token": "blobs-token",
            "api_url": self.blobs_url,
        }
        self.runtime = Runtime(environ=self.environ)
        self._http = httpx.Client(timeout=60, trust_env=False)
        self._control(latencyMs=latency_ms)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._http.close()
        stop(self._process)
        shutil.rmtree(self._directory, ignore_errors=True)

    def log(self):
        """What Netlify's code and the functions have printed."""
        return self._log.read_text()

    def set_latency(self, milliseconds):
        self._control(latencyMs=milliseconds)

    def set_environ(self, **variables):
        """Changes what the functions see."""
        self._control(env=variables)

    def set_edge(self, paths, instances, files):
        """Passes `paths` on to an app's instances, by method, and other pages to `files`."""
        self._control(newEdge={"paths": paths, "instances": instances, "files": files})

    def fault(
        self,
        kind,
        *,
        method=None,
        containing=None,
        applied=False,
        status=None,
        headers=None,
        times=1,
    ):
        """Answers matching requests with `status`, or drops the connection if there is none.

        With `applied`, the real server handles the request first, and its answer is lost.
        """
        rule = {"kind": kind, "method": method, "containing": containing, "applied": applied}
        self._control(fault={**rule, "status": status, "headers": headers or {}, "times": times})

    def clear_faults(self):
        self._control(clearFaults=True)

    def take_requests(self):
        """The requests since the last call, each with its kind, method and path."""
        return self._control(takeLog=True)["log"]

    def take_counts(self):
        return Counter(request["kind"] for request in self.take_requests())

    def now_ms(self):
        return self._control()["now"]

    def skip(self, seconds):
        """Moves Netlify's clock on. Python's is left alone."""
        self._control(skipMs=int(seconds * 1000))

    def settle(self, timeout=120):
        """Waits until no request is under way."""

        def quiet():
            return (
                not self._control()["open"] and not time.sleep(0.03) and not self._control()["open"]
            )

        wait_until(quiet, "Netlify's servers to go quiet", timeout)

    def tick(self):
        """Runs the scheduler once, and waits for all that it starts."""
        self.start_tick()
        self.settle()

    def start_tick(self):
        headers = {"authorization": f"Bearer {self.environ['AWL_API_KEY']}"}
        url = f"{self.url}/.netlify/functions/async-workloads-scheduler"
        self._http.post(url, headers=headers).raise_for_status()

    def step(self):
        """Skips to the next waiting event and ticks. False if none waits."""
        self.settle()
        waiting = [event for state in WAITING_STATES for event in self.events(state)]
        if waiting:
            due = min(event["delayUntilTime"] for event in waiting)
            self.skip(max(0, due - self.now_ms() + 5) / 1000)
            self.tick()
        return bool(waiting)

    def drain(self, max_ticks=100):
        for _ in range(max_ticks):
            if not self.step():
                return
        raise AssertionError(f"events still wait after {max_ticks} ticks:\n{self.log()[-3000:]}")

    def events(self, state):
        """The events in one of Netlify's state stores."""
        url = f"{self.blobs_url}/site-id/site:async-workloads-state-{state}"
        headers = {"authorization": "Bearer blobs-token"}
        keys = [blob["key"] for blob in self._http.get(url, headers=headers).json()["blobs"]]
        answers = [self._http.get(f"{url}/{key}", headers=headers) for key in keys]
        return [answer.json() for answer in answers if answer.status_code == 200]

    def forget_waiting_events(self):
        """As if Netlify's write of each had failed."""
        headers = {"authorization": "Bearer blobs-token"}
        for state in WAITING_STATES:
            url = f"{self.blobs_url}/site-id/site:async-workloads-state-{state}"
            for blob in self._http.get(url, headers=headers).json()["blobs"]:
                self._http.delete(f"{url}/{blob['key']}", headers=headers)

    def _control(self, **order):
        return self._http.post(f"{self.url}/control", json=order).json()
