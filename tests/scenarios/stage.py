"""What the scenarios run on: one project, deployed on some platform.

To run them on another deployment, subclass `Scenarios` (suite.py) beside a module-scoped fixture
named `stage`. test_netlify.py is the pattern:

    project = write_project(folder, consumer="python")      # or ordering_store={"type": ...}
    with NetlifyServers(function_files) as servers, NetlifyStage(project, servers) as stage:
        yield stage

`remote_stage(project)` does all of that for a worker process.
"""

import logging
import shutil
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from io import StringIO
from pathlib import Path

import yaml

import fedify_netlify
from fedify_netlify import Runtime, blocking
from fedify_netlify.core.runtime import SystemClock
from fedify_netlify.testing import LocalPlatform
from tests.support.netlify import WAITING_STATES, NetlifyServers, link_node_modules
from tests.support.worker import WorkerProcess, export_remote_functions

APP = "scenario_app"


def write_project(folder, *, consumer="remote", ordering_store=None):
    """The functions are `main`, `raw-background` and `preview`."""

    def queue(name, handler, **settings):
        reach = {"url": f"${{WORKER_URL}}/{name}"} if consumer == "remote" else {}
        code = {"handler": f"{APP}:{handler}", "context_data": f"{APP}:context"}
        return {
            "event": f"scenario:{name}",
            "retries": {"max": 3, "backoff": ["30s", "2m", "10m"]},
            "ordering": {"store": "state", "gap_timeout": False},
            "jobs": False,
            "consumer": {"type": consumer, **code, **reach},
            **settings,
        }

    config = {
        "version": 1,
        "stores": {
            "state": ordering_store or {"type": "netlify-blobs"},
            "journal": {"type": "netlify-blobs"},
        },
        "queues": {
            "main": queue(
                "main",
                "federation",
                deduplication={"store": "state"},
                delivery={"allow_private_address": True, "circuit_breaker": False},
            ),
            "raw": queue("raw", "Recorder", background=True),
            "preview": queue("preview", "Recorder", contexts=["deploy-preview"]),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(Path(__file__).with_name(f"{APP}.py"), folder)
    return folder


class Stage:
    """A subclass gives `settle`, `advance`, `drain`, `events` and `log`, and sets `site`."""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.site.close()

    def ran(self, case):
        """What the app has noted for one scenario, in order."""
        return self.site.stores["journal"].get(("ran", case), [])

    def waiting(self):
        return [event for state in WAITING_STATES for event in self.events(state)]


class NetlifyStage(Stage):
    """`environ` has variables that the project needs beside Netlify's."""

    def __init__(self, project, servers, *, environ=None, worker=None):
        self.project = project
        self.servers = servers
        self.worker = worker
        self._clock = _SkippedClock()
        environ = {**servers.environ, **(environ or {})}
        self.site = blocking.load(project, runtime=Runtime(environ=environ, clock=self._clock))
        self.events = servers.events
        self.settle = servers.settle

    def advance(self, seconds):
        self.servers.skip(seconds)
        # A long wait takes two runs of the scheduler: one makes it pending, and one starts it.
        self.servers.tick()
        self.servers.tick()
        self._follow_netlify()

    def drain(self):
        self.servers.drain()
        self._follow_netlify()

    def log(self):
        return self.servers.log() + (self.worker.log() if self.worker else "")

    def _follow_netlify(self):
        self._clock.skipped = self.servers.now_ms() / 1000 - time.time()


class _SkippedClock(SystemClock):
    """A producer's delay must count from Netlify's time, which tests move on."""

    skipped = 0

    def now(self):
        return time.time() + self.skipped


@contextmanager
def remote_stage(project, environ=None):
    """Netlify's own servers, the exported functions, and a worker process."""
    link_node_modules(project)
    worker = WorkerProcess(project)
    functions = export_remote_functions(project)
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start({**servers.environ, **(environ or {})}),
        NetlifyStage(project, servers, environ=environ, worker=worker) as stage,
    ):
        yield stage


class LocalStage(Stage):
    """`fedify_netlify.testing`, with the handlers in this process."""

    def __init__(self, project):
        self.project = project
        self.site = blocking.load(project)
        self._output = StringIO()
        with ExitStack() as stack:
            handler = logging.StreamHandler(self._output)
            logging.getLogger().addHandler(handler)
            stack.callback(logging.getLogger().removeHandler, handler)
            stack.callback(sys.modules.pop, APP, None)
            self._platform = stack.enter_context(LocalPlatform(fedify_netlify.load(project)))
            self._undo = stack.pop_all()
        # As on Netlify's servers. The platform sets no context while a queue leaves `dev` out.
        self._platform.environ["CONTEXT"] = "production"
        self.events = self._platform.events
        self.settle = self._platform.settle_blocking
        self.drain = self._platform.drain_blocking

    def __exit__(self, *exception):
        with self._undo:
            self.site.close()

    def advance(self, seconds):
        self._platform.clock.advance(timedelta(seconds=seconds))
        self.settle()

    def log(self):
        return self._output.getvalue()
