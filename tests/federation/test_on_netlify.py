"""A federation behind Netlify's own router, its exported function and a worker process."""

import json
import shutil
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from fedify_netlify.invocation.dead_letters import reason_key
from tests.scenarios.stage import remote_stage
from tests.support.federation import activity, sender_keys
from tests.support.fedify import InboxSink

CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    ordering: {store: main}
    delivery: {allow_private_address: true}
    consumer: {type: remote, handler: "router_app:federation", url: "${WORKER_URL}/main"}
"""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "fedify-netlify.yaml").write_text(CONFIG)
    shutil.copy(Path(__file__).with_name("router_app.py"), project)
    with remote_stage(project) as stage:
        yield stage


@pytest.fixture
def federation(stage):
    return stage.site.federation("main")


@pytest.fixture
def reasons(stage):
    """Gives the reasons of the dead letters that this test made."""

    def dead():
        return {event["eventId"] for event in stage.events("dead-lettered")}

    earlier, store = dead(), stage.site.stores["main"]
    return lambda: [store.get(reason_key(event_id))["reason"] for event_id in dead() - earlier]


@pytest.mark.fault("Q1")
@pytest.mark.parametrize("key", [None, "post/1"], ids=["unordered", "ordered"])
def test_a_fanout_to_50_inboxes_from_inside_a_workload(stage, federation, reasons, key):
    with InboxSink(servers=25) as sink:
        send = {"activity": activity(), "keys": sender_keys(), "inboxes": sink.inboxes(50)}
        federation.enqueue_task("publish", send | {"ordering_key": key})
        stage.drain()
        assert sink.take_counts() == dict.fromkeys(sink.inboxes(50), 1)
    assert reasons() == []


@pytest.mark.parametrize(
    ("task", "key"), [("again", None), ("again", "loop"), ("again, plainly", None)]
)
def test_a_task_that_enqueues_itself_for_ever_is_stopped(stage, federation, reasons, task, key):
    case = uuid.uuid4().hex
    federation.enqueue_task(task, {"case": case, "key": key}, ordering_key=key)
    stage.drain()
    [reason] = reasons()
    assert "endless loop. If it is meant to recur, enqueue it with a delay" in reason
    assert stage.site.stores["main"].get(["runs", case]) == 19


def test_real_fedify_gets_a_posts_activities_in_order(stage, federation, fedify):
    kinds = ["Create", "Update", "Delete"]
    for kind in kinds:
        federation.send_activity(
            fedify.activity(kind), keys=fedify.keys, inboxes=[fedify.inbox()], ordering_key="p"
        )
    stage.drain()
    assert [received["type"] for received in fedify.take_received()] == kinds


def test_retry_after_keeps_the_messages_place_in_its_key(stage, federation):
    asked = []

    class BusyOnce(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["type"])
            self.send_response(429 if len(asked) == 1 else 202)
            self.send_header("retry-after", "3600")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), BusyOnce) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        send = {"keys": sender_keys(), "inboxes": [f"http://127.0.0.1:{server.server_port}/inbox"]}
        for kind in ("Create", "Delete"):
            federation.send_activity(activity(kind), ordering_key="busy", **send)
        stage.settle()
        stage.advance(3000)
        early = list(asked)
        stage.drain()
        server.shutdown()
    assert (early, asked) == (["Create"], ["Create", "Create", "Delete"])
