"""Counts what deliveries cost on Netlify's own servers. The tests and the benchmark share it."""

import os
import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.scenarios.stage import NetlifyStage, remote_stage
from tests.support.federation import activity, sender_keys
from tests.support.fedify import InboxSink
from tests.support.function import build, deploy, prepare
from tests.support.netlify import NetlifyServers

CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    ordering: {store: main}
    delivery: {allow_private_address: true, circuit_breaker: true}
    consumer: {type: remote, handler: "app:federation", url: "${WORKER_URL}/main"}
"""
# The worker's clock follows Netlify's when the stage skips time.
APP = """\
import time
from pathlib import Path

from fedify_netlify import load
from fedify_netlify.core.runtime import SystemClock

skipped = Path(__file__).with_name("skipped")
SystemClock.now = lambda self: time.time() + float(skipped.read_text())
federation = load().federation("main")
"""


@dataclass
class PostCost:
    invocations: int
    blobs_requests: int
    lasting_blobs: int


@dataclass
class OutageCost:
    first_requests: int
    """Until the circuit is open."""
    probes: int
    dead_letters: int
    sent: list
    arrived: list


@contextmanager
def delivery_stage(project):
    (project / "fedify-netlify.yaml").write_text(CONFIG)
    (project / "app.py").write_text(APP)
    (project / "skipped").write_text("0")
    with remote_stage(project) as stage:
        yield stage


def bundled_function(project, elsewhere):
    """Builds the same queue with a `python` consumer, and returns its function's main file."""
    project.mkdir()
    config = CONFIG.replace("remote", "python").replace(', url: "${WORKER_URL}/main"', "")
    (project / "fedify-netlify.yaml").write_text(config)
    (project / "app.py").write_text(
        'from fedify_netlify import load\n\nfederation = load().federation("main")\n'
    )
    build(prepare(project))
    return deploy(project, elsewhere)["main"]


@contextmanager
def cold_stage(project, main_file, scratch):
    """Each invocation starts a Python of its own, so none gains from what another has read."""
    bundle = next(folder for folder in main_file.parents if folder.name == "main")
    function = shutil.copy(Path(__file__).with_name("always-cold.mjs"), scratch / "main.mjs")
    environ = {"COLD_BUNDLE": str(bundle), "COLD_MAIN": str(main_file.relative_to(bundle))}
    with (
        NetlifyServers([function], environ=environ) as servers,
        NetlifyStage(project, servers) as stage,
    ):
        yield stage


def post_to_healthy_servers(stage, count):
    """Sending included. Each server must get it exactly once."""
    servers, before = stage.servers, blobs_in(stage)
    with InboxSink(count) as sink:
        servers.take_requests()
        stage.site.federation("main").send_activity(
            activity(), keys=sender_keys(), inboxes=sink.inboxes(count), ordering_key="post/1"
        )
        stage.settle()
        stage.drain()
        requests = servers.take_requests()
        assert sink.take_counts() == dict.fromkeys(sink.inboxes(count), 1)
    kinds = [request["kind"] for request in requests]
    lasting = blobs_in(stage) - before
    return PostCost(kinds.count("function"), kinds.count("blobs"), lasting)


def posts_to_a_failing_server(stage, fedify, hours):
    """Five posts, each with a key of its own, while real Fedify is behind a proxy's 502."""
    fedify.answer_with(502)
    sent = [fedify.activity() for _ in range(5)]
    for post in sent:
        stage.site.federation("main").send_activity(
            post, keys=fedify.keys, inboxes=[fedify.inbox()], ordering_key=post["id"]
        )
        stage.settle()
    for seconds in (10, 30, 90, 270):
        advance(stage, seconds)
    first_requests = len(fedify.take_requests())
    for _ in range(4 * hours):
        advance(stage, 15 * 60)
    probes = len(fedify.take_requests())
    fedify.answer_with(None)
    advance(stage, 30 * 60)
    arrived = [received["id"] for received in fedify.take_received()]
    dead_letters = len(stage.events("dead-lettered"))
    return OutageCost(first_requests, probes, dead_letters, [post["id"] for post in sent], arrived)


def advance(stage, seconds):
    seconds += 1
    draft = stage.project / "skipped.draft"
    draft.write_text(str(stage.servers.now_ms() / 1000 + seconds - time.time()))
    os.replace(draft, stage.project / "skipped")
    stage.advance(seconds)


def blobs_in(stage):
    return len(list(stage.site.queues["main"].ordering_kv.list_keys()))
