"""The worker's ASGI and WSGI apps, alone and mounted, called in-process."""

import asyncio
import base64
import io
import json
import re
import sys
import threading
import types
from datetime import UTC, datetime, timedelta
from wsgiref.util import setup_testing_defaults

import httpx
import pytest
from standardwebhooks import Webhook

from fedify_netlify import ConfigError, Runtime, blocking, load
from fedify_netlify.errors import MissingCredentialsError
from fedify_netlify.hosts.worker import service
from fedify_netlify.worker import create_asgi_app, create_wsgi_app, mount_asgi, mount_wsgi
from tests.support.messages import task_message
from tests.support.netlify import WORKER_SECRET

YAML = """
version: 1
queues:
  main: {jobs: false, consumer: {type: remote, handler: "worker_app:federation"}}
  packed: {event: other, jobs: false, consumer: {type: python, handler: "worker_app:federation"}}
"""
OTHER_SECRET = "whsec_" + base64.b64encode(b"another secret, also long enough").decode()


@pytest.fixture
def seen():
    return []


@pytest.fixture
def site(tmp_path, monkeypatch, seen):
    """Its handler is a blocking Federation."""
    (tmp_path / "fedify-netlify.yaml").write_text(YAML)
    site = blocking.load(
        tmp_path, runtime=Runtime(environ={"FEDIFY_NETLIFY_WORKER_SECRET": WORKER_SECRET})
    )
    federation = site.federation("main")
    monkeypatch.setitem(sys.modules, "worker_app", types.SimpleNamespace(federation=federation))
    monkeypatch.setattr(sys, "path", [*sys.path])

    @federation.task("job")
    def job(ctx, payload):
        seen.append("job")

    @federation.task("slow")
    async def slow(ctx, payload):
        try:
            await asyncio.sleep(payload)
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise
        seen.append("slept")

    return site


def call(name="job", data="[null]", **members):
    event = {"eventName": "fedify:queue", "eventId": "1", "attempt": 0}
    message = task_message(name, data=data)
    return json.dumps({**event, "eventData": {"message": message}, **members})


def signed(body, *, secret=WORKER_SECRET, age=0):
    """By the standard's own library."""
    sent = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(secret).sign("msg_1", sent, body),
    }


def asgi_client(app):
    def request(method, path, **options):
        async def send():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
                return await client.request(method, f"http://localhost{path}", **options)

        return asyncio.run(send())

    return request


def wsgi_client(app):
    return httpx.Client(transport=httpx.WSGITransport(app), base_url="http://localhost").request


@pytest.fixture(params=["asgi", "wsgi"])
def ask(request, site):
    if request.param == "asgi":
        return asgi_client(create_asgi_app(site))
    return wsgi_client(create_wsgi_app(site))


def post(ask, body, path="/main", **signing):
    return ask("POST", path, content=body, headers=signed(body, **signing))


@pytest.mark.parametrize("path", ["/main", "/main/", "/"])
def test_a_signed_call_gets_its_verdict(ask, seen, path):
    assert post(ask, call(data='["한"]'), path).json() == {"verdict": "done"}
    assert seen == ["job"]


def test_one_good_signature_among_several_is_enough(ask):
    body = call()
    headers = signed(body)
    others = f"v1a,AAAA {signed(body, secret=OTHER_SECRET)['webhook-signature']} "
    headers["webhook-signature"] = others + headers["webhook-signature"]
    assert ask("POST", "/main", content=body, headers=headers).status_code == 200


BODY = call()
REFUSED = {
    "unsigned": (401, BODY, dict),
    "stale": (401, BODY, lambda: signed(BODY, age=310)),
    "from the future": (401, BODY, lambda: signed(BODY, age=-310)),
    "another secret": (401, BODY, lambda: signed(BODY, secret=OTHER_SECRET)),
    "altered body": (401, BODY.replace('"attempt": 0', '"attempt": 1'), lambda: signed(BODY)),
    "altered id": (401, BODY, lambda: {**signed(BODY), "webhook-id": "msg_2"}),
    "altered time": (401, BODY, lambda: signed(BODY) | dict([*signed(BODY, age=9).items()][:2])),
    "odd time": (401, BODY, lambda: {**signed(BODY), "webhook-timestamp": "1e9"}),
    "odd signature": (401, BODY, lambda: {**signed(BODY), "webhook-signature": "v1 , ="}),
    "oversized": (413, BODY + " " * 1_000_000, lambda: signed(BODY + " " * 1_000_000)),
    "odd length": (413, BODY, lambda: {**signed(BODY), "content-length": "0" * 30 + "9" * 5000}),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_bad_call_is_refused_before_it_is_parsed(ask, seen, monkeypatch, kind):
    status, body, headers = REFUSED[kind]
    monkeypatch.setattr(service, "parse", seen.append)
    assert ask("POST", "/main", content=body, headers=headers()).status_code == status
    assert seen == []


def test_an_endless_asgi_body_is_not_read_to_its_end(site):
    async def endless():
        while True:
            yield b" " * 65536

    ask = asgi_client(create_asgi_app(site))
    assert ask("POST", "/main", content=endless(), headers=signed("")).status_code == 413


@pytest.mark.parametrize(
    ("body", "terminated", "status"),
    [(BODY, True, "200"), (BODY, False, "411"), (" " * 2_000_000, True, "413")],
    ids=["chunked", "no length", "too long"],
)
def test_a_wsgi_body_without_a_length(site, body, terminated, status):
    environ = {f"HTTP_{n.upper().replace('-', '_')}": v for n, v in signed(body).items()}
    environ |= {"REQUEST_METHOD": "POST", "wsgi.input": io.BytesIO(body.encode())}
    setup_testing_defaults(environ)
    statuses = []
    app = create_wsgi_app(site)
    list(app({**environ, "wsgi.input_terminated": terminated}, lambda s, _: statuses.append(s)))
    assert statuses[0].startswith(status)
    assert environ["wsgi.input"].tell() <= service.MAX_BODY_BYTES + 1


@pytest.mark.parametrize("body", ["", "[]", "{", call(attempt="x"), call(timeoutMs=10**30)])
def test_a_signed_body_that_is_no_call_is_a_bad_request(ask, body):
    assert post(ask, body).status_code == 400


def test_only_remote_queues_are_served(ask):
    answer = post(ask, call(eventName="other"), "/packed")
    assert (answer.status_code, "['main']" in answer.text) == (404, True)


def test_queues_that_share_a_url_each_get_their_own_events(site, seen):
    site.path.write_text(
        YAML.replace('python, handler: "worker_app:', 'remote, handler: "worker_app:no_')
    )
    sys.modules["worker_app"].no_federation = types.SimpleNamespace(
        process_queued_task=lambda data, message: seen.append("the other queue")
    )
    ask = asgi_client(create_asgi_app(load(site.root), secret=WORKER_SECRET))
    for name in ("Other", "fedify:queue"):
        assert post(ask, call(eventName=name), "/main").json() == {"verdict": "done"}
    assert seen == ["the other queue", "job"]


def test_the_root_answers_health_checks(ask):
    assert ask("GET", "/").status_code == 200
    answer = ask("GET", "/main")
    assert (answer.status_code, answer.headers["allow"]) == (405, "POST")


def test_an_async_task_is_cancelled_before_the_functions_deadline(ask, seen):
    verdict = post(ask, call("slow", "[600]", timeoutMs=1600)).json()
    assert (verdict["verdict"], seen) == ("retry", ["cancelled"])
    assert re.search(r"cancelled after 0(\.\d+)? s", verdict["reason"])


def test_a_plain_task_past_the_deadline_does_not_hold_the_answer(site, ask):
    answered = threading.Event()
    site.federation("main").task("stuck")(lambda ctx, payload: answered.wait(60))
    # asyncio.run, in the ASGI client, waits for the thread.
    threading.Timer(1, answered.set).start()
    verdict = post(ask, call("stuck", timeoutMs=200)).json()
    assert (verdict["verdict"], "still running" in verdict["reason"]) == ("retry", True)


def test_a_slow_answer_starts_with_heartbeats(ask, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.01)
    answer = post(ask, call("slow", "[0.5]"))
    assert (answer.text[0], answer.json()) == (" ", {"verdict": "done"})


@pytest.mark.parametrize("client", [(asgi_client, create_asgi_app), (wsgi_client, create_wsgi_app)])
def test_a_fault_of_the_handler_itself_is_no_verdict(site, monkeypatch, caplog, client):
    async def broken(event):
        raise OSError("no more files")

    monkeypatch.setattr(site.asynchronous, "handler", lambda queue: broken)
    assert post(client[0](client[1](site)), call()).status_code == 500
    assert "no more files" in caplog.text


async def test_neither_a_dropped_connection_nor_a_shutdown_cuts_a_message_short(site, seen):
    body = call("slow", "[0.2]")
    headers = [(name.encode(), value.encode()) for name, value in signed(body).items()]
    scope = {"type": "http", "method": "POST", "path": "/main", "headers": headers}

    async def receive():
        asyncio.get_running_loop().call_soon(serving.cancel)
        return {"type": "http.request", "body": body.encode()}

    app, lifespan = create_asgi_app(site), asyncio.Queue()
    serving = asyncio.create_task(app(scope, receive, None))
    await asyncio.wait([serving])
    for phase in ("startup", "shutdown"):
        lifespan.put_nowait({"type": f"lifespan.{phase}"})
    await app({"type": "lifespan"}, lifespan.get, asyncio.Queue().put)
    assert (serving.cancelled(), seen) == (True, ["slept"])


@pytest.mark.parametrize("create", [create_asgi_app, create_wsgi_app])
@pytest.mark.parametrize("secret", [None, "", "  ", "whsec_", "short"])
def test_no_secret_no_start(site, create, secret):
    environ = {} if secret is None else {"FEDIFY_NETLIFY_WORKER_SECRET": secret}
    with pytest.raises(MissingCredentialsError, match="FEDIFY_NETLIFY_WORKER_SECRET.*openssl"):
        create(load(site.root, runtime=Runtime(environ=environ)))


def test_a_site_with_no_remote_consumer_is_refused(site):
    site.path.write_text(YAML.replace("remote", "python"))
    with pytest.raises(ConfigError, match="remote"):
        create_asgi_app(load(site.root), secret=WORKER_SECRET)


def in_fastapi(site):
    from fastapi import FastAPI

    app = FastAPI()
    app.get("/workers")(lambda: "mine")
    app.mount("/worker", create_asgi_app(site))
    return asgi_client(app)


def in_flask(site):
    from flask import Flask

    app = Flask(__name__)
    app.get("/workers")(lambda: "mine")
    app.wsgi_app = mount_wsgi(app.wsgi_app, "/worker", site)
    return wsgi_client(app)


def configure_django():
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import path

    if not settings.configured:
        settings.configure(
            ROOT_URLCONF=(path("workers", lambda request: HttpResponse("mine")),),
            ALLOWED_HOSTS=["localhost"],
            MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
            SECRET_KEY="for tests",
            LOGGING_CONFIG=None,
        )


def in_django_wsgi(site):
    from django.core.wsgi import get_wsgi_application

    configure_django()
    return wsgi_client(mount_wsgi(get_wsgi_application(), "worker/", site))


def in_django_asgi(site):
    from django.core.asgi import get_asgi_application

    configure_django()
    return asgi_client(mount_asgi(get_asgi_application(), "/worker", site))


@pytest.mark.parametrize("mounted", [in_fastapi, in_flask, in_django_wsgi, in_django_asgi])
def test_it_mounts_beside_the_users_own_routes(site, seen, mounted):
    ask = mounted(site)
    assert post(ask, call(), "/worker/main").json() == {"verdict": "done"}
    assert ask("POST", "/worker/main", content=call()).status_code == 401
    assert ask("GET", "/worker/").status_code == 200
    assert "mine" in ask("GET", "/workers").text
    assert seen == ["job"]


@pytest.mark.fault("H4")
def test_an_exit_in_a_subtask_does_not_stop_the_server_that_mounts_the_worker(ask, site):
    async def leave():
        sys.exit(3)

    @site.federation("main").task("exit")
    async def exit_in_a_subtask(ctx, payload):
        await asyncio.gather(leave())

    assert post(ask, call("exit")).json()["verdict"] == "retry"
    assert post(ask, call()).json() == {"verdict": "done"}
