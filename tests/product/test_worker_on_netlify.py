"""The exported function on Netlify's own router, with a worker that is away or is no worker."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from tests.scenarios.stage import NetlifyStage, write_project
from tests.scenarios.suite import Case
from tests.support.messages import task_message
from tests.support.netlify import WORKER_SECRET, NetlifyServers, link_node_modules
from tests.support.processes import free_port, stop, wait_for_port, wait_until
from tests.support.worker import WorkerProcess, export_remote_functions


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    project = write_project(tmp_path_factory.mktemp("project"))
    link_node_modules(project)
    with (
        NetlifyServers(export_remote_functions(project)) as servers,
        NetlifyStage(project, servers) as stage,
    ):
        yield stage


@contextmanager
def stand_in(stage, status, answer):
    """A server in the worker's place. Gives the calls that it got."""
    calls = []

    class Requests(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Requests) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stage.servers.set_environ(WORKER_URL=f"http://127.0.0.1:{server.server_port}")
        try:
            yield calls
        finally:
            server.shutdown()


def test_the_standards_library_accepts_the_functions_signature(stage):
    case = Case(stage)
    message = {**case.step("a"), "note": "한글 \ud800"}
    with stand_in(stage, 200, b'  {"verdict":"done"}') as calls:
        case.queue.enqueue(message)
        stage.settle()
    [(body, headers)] = calls
    assert Webhook(WORKER_SECRET).verify(body, headers)["eventData"] == {"message": message}
    assert stage.servers.environ["AWL_API_KEY"].encode() not in body
    assert stage.waiting() == []


@pytest.mark.parametrize(("status", "page"), [(200, b"<html>"), (200, b"{}"), (502, b"")])
def test_an_answer_that_is_no_verdict_is_never_taken_for_success(stage, status, page):
    case = Case(stage)
    with stand_in(stage, status, page) as calls:
        case.queue.enqueue(case.step("a"))
        stage.drain()
    assert [json.loads(body)["attempt"] for body, _ in calls] == [0, 1, 2, 3]
    assert len(case.dead_letters()) == 1


@pytest.mark.parametrize("secret", [WORKER_SECRET, ""])
def test_a_wrong_or_missing_secret_costs_no_attempt(stage, secret):
    case = Case(stage)
    stage.servers.set_environ(FEDIFY_NETLIFY_WORKER_SECRET=secret)
    try:
        with stand_in(stage, 401, b"wrong signature"):
            case.queue.enqueue(case.step("a"))
            stage.settle()
    finally:
        stage.servers.set_environ(FEDIFY_NETLIFY_WORKER_SECRET=WORKER_SECRET)
    with stand_in(stage, 200, b'{"verdict":"done"}') as calls:
        stage.drain()
    assert [json.loads(body)["attempt"] for body, _ in calls] == [0]


def test_an_unreachable_worker_costs_no_attempt(stage):
    case, worker = Case(stage), WorkerProcess(stage.project)
    stage.servers.set_environ(WORKER_URL=worker.url)
    case.queue.enqueue_many([case.step("first"), case.step("second")], ordering_key=case.id)
    for _ in range(12):
        assert stage.servers.step()
    case.queue.enqueue(case.step("unordered"))
    stage.settle()
    assert sorted(event["attemptNumber"] for event in stage.waiting()) == [0, 0, 0]
    with worker.start(stage.servers.environ):
        stage.drain()
    assert [entry for entry in case.ran() if entry != "unordered@0"] == ["first@0", "second@0"]
    assert (len(case.ran()), case.dead_letters()) == (3, [])


def test_a_hung_task_is_cancelled_before_netlify_gives_up_on_the_function(stage):
    case, worker = Case(stage), WorkerProcess(stage.project)
    # The shortest limit that Netlify's SDK takes.
    stage.servers.set_environ(WORKER_URL=worker.url, AWL_SERVERLESS_TIMEOUT="11")
    try:
        with worker.start(stage.servers.environ):
            payload = {"case": case.id, "seconds": 600}
            case.federation.enqueue_task("slow", payload, ordering_key=case.id)
            case.queue.enqueue(case.step("next"), ordering_key=case.id)
            stage.drain()
    finally:
        stage.servers.set_environ(AWL_SERVERLESS_TIMEOUT="")
    assert case.ran() == ["began@0", "cancelled", "began@1", "ended", "next@0"]
    assert "Async workload fn timed out" not in stage.log()


def test_a_worker_that_is_told_to_stop_finishes_its_message(stage):
    case, worker = Case(stage), WorkerProcess(stage.project)
    stage.servers.set_environ(WORKER_URL=worker.url)
    with worker.start(stage.servers.environ):
        case.federation.enqueue_task("slow", {"case": case.id, "seconds": 1})
        wait_until(case.ran, "the task to begin")
    stage.settle()
    assert (case.ran(), stage.waiting()) == (["began@0", "ended"], [])


def test_a_task_that_raises_keyboard_interrupt_does_not_stop_the_worker(stage):
    case, worker = Case(stage), WorkerProcess(stage.project)
    stage.servers.set_environ(WORKER_URL=worker.url)
    with worker.start(stage.servers.environ):
        case.federation.enqueue_task("interrupted", {"case": case.id})
        stage.drain()
    assert (case.ran(), stage.waiting()) == (["began@0", "began@1"], [])


def test_gunicorn_serves_it_and_a_wrong_secret_loses_nothing(stage):
    case, port, secret = Case(stage), free_port(), "a pass phrase, which is not base64"
    stage.servers.set_environ(WORKER_URL=f"http://127.0.0.1:{port}")
    options = f"--preload --workers 2 --threads 4 --bind 127.0.0.1:{port} --no-control-socket"
    app = "fedify_netlify.worker:create_wsgi_app()"
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options.split(), app],
        cwd=stage.project,
        env={**os.environ, **stage.servers.environ, "FEDIFY_NETLIFY_WORKER_SECRET": secret},
    )
    try:
        wait_for_port(port, server)
        case.queue.enqueue_many([case.step(name) for name in "abc"], ordering_key=case.id)
        stage.settle()
        assert case.ran() == []
        assert "both sides need the same FEDIFY_NETLIFY_WORKER_SECRET" in stage.log()
        stage.servers.set_environ(FEDIFY_NETLIFY_WORKER_SECRET=secret)
        stage.drain()
    finally:
        stage.servers.set_environ(FEDIFY_NETLIFY_WORKER_SECRET=WORKER_SECRET)
        stop(server)
    assert case.ran() == ["a@0", "b@0", "c@0"]


def test_the_command_does_not_start_without_a_secret(stage):
    result = subprocess.run(
        [sys.executable, "-m", "fedify_netlify", "worker", "--port", str(free_port())],
        cwd=stage.project,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: Set FEDIFY_NETLIFY_WORKER_SECRET")


@pytest.mark.fault("D11")
@pytest.mark.parametrize(
    ("queue", "variables", "sent"),
    [
        ("preview", {}, "postgres://branch"),
        ("preview", {"NETLIFY_DB_DRIVER": ""}, None),
        ("preview", {"NETLIFY_BRANCH": "production"}, None),
        ("main", {"CONTEXT": "production"}, None),
    ],
)
def test_a_worker_is_told_only_of_a_previews_own_database(stage, queue, variables, sent):
    """Last, and with no `settle`: in a preview the router starts a scheduler that lingers."""
    client = stage.site.queues[queue].client
    preview = {"CONTEXT": "deploy-preview", "NETLIFY_BRANCH": "topic"}
    preview |= {"NETLIFY_DB_URL": "postgres://branch", "NETLIFY_DB_DRIVER": "serverless"}
    stage.servers.set_environ(**preview | variables)
    try:
        with stand_in(stage, 200, b'{"verdict":"done"}') as calls:
            client.send(f"scenario:{queue}", {"message": task_message("t")})
            wait_until(lambda: calls, "the worker's call")
    finally:
        stage.servers.set_environ(**dict.fromkeys(preview, "") | {"CONTEXT": "production"})
    assert [json.loads(body).get("databaseUrl") for body, _ in calls] == [sent]
