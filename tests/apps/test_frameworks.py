"""One suite for FastAPI, Flask and Django: through Netlify's bundler and entry point, and in `dev`.

Deployed, the queue's function runs behind Netlify's own router.
"""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from standardwebhooks import Webhook

from fedify_netlify import blocking
from fedify_netlify.export.packing import PACK_FOLDER, PACKAGES_FOLDER, BuildError, checks
from fedify_netlify.federation import encode_task_data
from tests.support.function import AppLambda, Lambda, build, bundle_with_one_pack, prepare
from tests.support.messages import task_message
from tests.support.netlify import WORKER_SECRET, NetlifyServers
from tests.support.processes import stop, wait_until

APPS = ("fastapi", "flask", "django", "bare")


@dataclass
class Host:
    scheme: str
    urls: dict[str, str]
    gates: Path
    log: Callable[[], str]
    servers: NetlifyServers | None = None
    functions: dict = field(default_factory=dict)

    def __post_init__(self):
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

    def client(self, app):
        url = f"{self.urls[app]}/{app}"
        return httpx.Client(base_url=url, timeout=90, trust_env=False, transport=self._transport)

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"{text!r} in the log", 30)


def copy_site(folder):
    shutil.copytree(Path(__file__).with_name("site"), folder / "site")
    (folder / "gates").mkdir()
    (folder / "site/.env").write_text("GREETING=from .env\nGATES=overruled\n")
    # The smallest catalogue: a header, two tables of one entry, and the two texts.
    catalogue = struct.pack("<11I", 0x950412DE, 0, 1, 28, 36, 0, 0, 3, 44, 3, 48) + b"Tea\0Tee\0"
    (messages := folder / "site/translations/de/LC_MESSAGES").mkdir(parents=True)
    (messages / "django.mo").write_bytes(catalogue)
    return folder / "site", {"GATES": str(folder / "gates"), "WEBHOOK_SECRET": WORKER_SECRET}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    project, environ = copy_site(folder)
    assert sorted(build(prepare(project))["functions"]) == sorted([*APPS, "main"])
    functions = bundle_with_one_pack(project, folder / "functions", "main")
    project.rename(folder / "out-of-reach")
    with ExitStack() as stack:
        [consumer] = (folder / "functions/main").glob("**/functions/main.mjs")
        servers = stack.enter_context(NetlifyServers([consumer]))
        lambdas = {
            app: stack.enter_context(AppLambda(folder / "functions", app, servers, environ=environ))
            for app in APPS
        }
        urls = {app: function.url for app, function in lambdas.items()}

        def log():
            return "".join(function.log() for function in lambdas.values())

        yield Host("https", urls, folder / "gates", log, servers, functions)


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dev")
    (project, environ), log = copy_site(folder), folder / "log"
    with log.open("w") as stream:
        command = [sys.executable, "-m", "fedify_netlify", "dev"]
        process = subprocess.Popen(command, cwd=project, env=os.environ | environ, stderr=stream)
    try:
        wait_until(lambda: "Ctrl-C" in log.read_text() or process.poll(), "dev to start", 120)
        assert process.poll() is None, log.read_text()
        url = re.search(r"The app flask answers (\S+)/flask/\*", log.read_text())[1]
        yield Host("http", dict.fromkeys(APPS, url), folder / "gates", log.read_text)
    finally:
        stop(process)


@pytest.fixture(params=["deployed", "dev"])
def host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=APPS[:3])
def app(request, host):
    return host.client(request.param)


@pytest.fixture
def pack(deployed):
    return deployed.gates.parent / "functions/flask" / PACK_FOLDER


@pytest.fixture
def gate(host):
    path = host.gates / uuid.uuid4().hex
    yield path
    path.touch()


def wait_until_finished(app, gate):
    wait_until(lambda: gate.name in app.get("/describe/x").json()["finished"], "its end", 30)


def test_a_request_arrives_exactly(host, app):
    headers = [
        *(("x-tag", "a"), ("x-tag", "b"), ("x_tag", "posing")),
        *(("cookie", "one=1"), ("cookie", "two=2")),
        *(("host", "shop.example"), ("x-nf-client-connection-ip", "192.0.2.1")),
    ]
    answer = app.patch("/describe/caf%C3%A9/a%20b%2Fc%2541?q=1%262&q=%C3%A9+x", headers=headers)
    assert answer.json() | {"finished": None} == {
        "method": "PATCH",
        "rest": "café/a b/c%41",
        "query": ["1&2", "é x"],
        "tags": "a, b",
        "cookies": {"one": "1", "two": "2"},
        "client": "127.0.0.1",
        "origin": f"{host.scheme}://shop.example",
        "finished": None,
    }


def test_binary_bodies_pass_both_ways(app):
    body = random.Random(1).randbytes(3_000_000)
    assert app.post("/echo", content=body).content == body
    assert app.post("/echo", content=iter([b"\0\xff", b"\r\n"])).content == b"\0\xff\r\n"
    assert app.post("/echo").content == b""


@pytest.mark.parametrize(("status", "size"), [(201, 5), (204, 0), (304, 0), (404, 0)])
def test_a_response_keeps_its_status_and_each_cookie(app, status, size):
    answer = app.get("/respond", params={"status": status, "size": size})
    assert (answer.status_code, answer.content) == (status, bytes(size))
    assert (b"x-name", b"caf\xe9") in answer.headers.raw
    cookies = answer.headers.get_list("set-cookie")
    assert [cookie.partition(";")[0] for cookie in cookies] == ["first=1", "second=2"]
    assert all(re.search(r"(?i)expires=\w+, \d", cookie) for cookie in cookies)


def test_head_has_the_headers_and_no_body(app):
    head, get = app.head("/describe/x"), app.get("/describe/x")
    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["content-type"] == "application/json"
    if length := get.headers.get("content-length"):
        assert int(head.headers["content-length"]) == int(length) + len("HEAD") - len("GET")


def test_a_stream_arrives_as_it_is_made(app, gate):
    with app.stream("GET", "/stream", params={"kind": "plain", "gate": gate.name}) as answer:
        lines = answer.iter_lines()
        assert next(lines) == "first"
        gate.touch()
        assert list(lines) == ["second"]


@pytest.mark.fault("D17")
def test_a_stream_goes_on_when_the_visitor_leaves(host, app, gate):
    with app.stream("GET", "/stream", params={"kind": "long", "gate": gate.name}) as answer:
        assert next(answer.iter_lines()) == "first"
    gate.touch()
    wait_until(gate.with_suffix(".whole").exists, "the stream's last part", 30)


@pytest.mark.parametrize("kind", ["failing", "huge"])
def test_a_stream_that_cannot_go_on_is_broken_off(host, app, gate, kind):
    with app.stream("GET", "/stream", params={"kind": kind, "gate": gate.name}) as answer:
        chunks = answer.iter_raw()
        assert next(chunks) == b"first\n"
        gate.touch()
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)
    too_large = f"{app.base_url.path}stream: The response is over Netlify's limit of 20 MB."
    host.wait_for_log(too_large if kind == "huge" else f"the stream failed at {gate.name}")
    assert app.get("/describe/x").status_code == 200


def test_work_after_the_response_finishes(host, app, gate):
    assert app.get("/after", params={"gate": gate.name}).json() == "answered"
    if host.servers:
        # Without waitUntil, the invocation would be over and the process frozen.
        with pytest.raises(httpx.ReadTimeout):
            app.get("/describe/x", timeout=0.2)
        assert app.get(app.base_url.join("/busy")).json() is True
    gate.touch()
    wait_until_finished(app, gate)


def test_an_exception_is_a_500_and_a_log_line(host, app):
    word = uuid.uuid4().hex
    answer = app.get("/fail", params={"word": word})
    assert answer.status_code == 500
    assert not re.search(f"{word[::-1]}|Traceback|RuntimeError", answer.text)
    host.wait_for_log(f"RuntimeError: {word[::-1]}")


def test_a_response_over_the_limit_is_refused(app):
    answer = app.get("/respond", params={"status": 200, "size": 20_000_001})
    assert answer.status_code == 502
    assert answer.text == "The response is over Netlify's limit of 20 MB.\n"
    assert len(app.get("/respond", params={"status": 200, "size": 7_000_000}).content) == 7_000_000


def test_a_signed_webhook_enqueues_an_ordered_task(host, app):
    customer, now = uuid.uuid4().hex, datetime.now(UTC)

    def deliver(number, suffix=""):
        body = json.dumps({"customer": customer, "number": number, "note": "é"}, ensure_ascii=False)
        headers = {
            "webhook-id": str(number),
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(WORKER_SECRET).sign(str(number), now, body),
        }
        return app.post("/webhook", content=body + suffix, headers=headers).status_code

    def recorded():
        return app.get("/recorded", params={"customer": customer}).json()

    assert [deliver(1), deliver(9, " "), deliver(2), deliver(3)] == [202, 401, 202, 202]
    if host.servers:
        host.servers.drain()
        assert host.servers.take_counts()["router"] >= 3
    wait_until(lambda: len(recorded()) >= 3, "the tasks to run", 60)
    assert recorded() == [1, 2, 3]


def test_lifespan_runs_once(host):
    app = host.client("fastapi")
    assert [app.get("/lifespan").json() for _ in range(2)] == [[1, "hello"]] * 2


def test_templates_need_no_listing(host):
    assert host.client("flask").get("/page?name=<b>").text == "<p>Hello, &lt;b&gt;</p>"


def test_repeated_response_headers_are_joined(host):
    assert host.client("bare").get("/repeat").headers.get_list("link") == ["<a>, <b>"]


@pytest.mark.fault("H4")
@pytest.mark.parametrize(
    ("action", "logged"),
    [
        ("exit", "SystemExit: 3"),
        ("silent", "RuntimeError: The app returned without finishing its response."),
        ("split", "ValueError: The header 'x-name' holds a character"),
        ("short", "RuntimeError: The body has"),
    ],
)
def test_a_mistake_that_no_framework_catches_is_a_500(host, action, logged):
    app = host.client("bare")
    instance = app.get("/ok").text
    answer = app.get(f"/{action}")
    assert (answer.status_code, answer.text) == (500, "Internal Server Error\n")
    host.wait_for_log(f"bare GET /bare/{action} failed: {logged}")
    assert app.get("/ok").text == instance


def test_an_overrun_is_a_504_and_the_next_request_gets_a_new_instance(host):
    app = host.client("bare")
    instance, answer = app.get("/ok").text, app.get("/block")
    assert (answer.status_code, answer.text) == (504, "The app did not finish within 3 s.\n")
    host.wait_for_log("bare GET /bare/block: The app did not finish within 3 s.")
    assert app.get("/ok").raise_for_status().text != instance


def test_a_dead_child_is_a_502_and_the_next_request_works(host):
    app = host.client("bare")
    answer = app.get("/die")
    assert (answer.status_code, answer.text) == (
        502,
        "The app's process ended before it answered.\n",
    )
    host.wait_for_log("bare GET /bare/die: Python exited with status 3.")
    assert app.get("/ok").status_code == 200


def test_an_app_does_not_run_in_a_preview(deployed):
    answer = deployed.client("bare").get("/die", headers={"x-nf-deploy-context": "deploy-preview"})
    assert answer.status_code == 403
    assert "does not run in deploy-preview" in answer.text


def test_an_app_starts_without_the_libraries_of_queues(deployed):
    folder = deployed.gates.parent / "functions"
    with AppLambda(folder, "flask", deployed.servers) as function:
        modules = httpx.get(f"{function.url}/flask/modules", trust_env=False, timeout=90).json()
    assert "fedify_netlify.apps.instance" in modules
    assert not {"pydantic", "pydantic_core", "httpx", "fedify_netlify.generated"} & set(modules)


def test_an_app_that_cannot_be_imported_is_a_500(deployed):
    folder, environ = deployed.gates.parent / "functions", {"UNIMPORTABLE": "1"}
    with AppLambda(folder, "bare", deployed.servers, environ=environ) as function:
        answer = httpx.get(f"{function.url}/bare/ok", trust_env=False, timeout=90)
        assert (answer.status_code, answer.text) == (500, "Internal Server Error\n")
        wait_until(lambda: "LookupError: a variable is missing" in function.log(), "the log", 30)


def test_build_tells_what_would_go_wrong_once_deployed(pack):
    assert checks.import_app(pack, "bare:app").warnings == []
    [debug] = checks.import_app(pack, "careless:with_flask").warnings
    assert "is in debug mode" in debug
    [debug] = checks.import_app(pack, "careless:with_django").warnings
    assert "has Django's DEBUG on" in debug
    with pytest.raises(BuildError, match="The app cannot be imported in the pack.\n.* is no ASGI"):
        checks.import_app(pack, "bare:starts")


def test_netlifys_bundler_reads_every_option(deployed):
    function = deployed.functions["fastapi"]
    [route] = function["routes"]
    assert (route["pattern"], route["prefer_static"]) == ("/fastapi/*", True)
    assert [route["pattern"] for route in function["excludedRoutes"]] == ["/fastapi/private/*"]
    assert (function["memory"], function["region"]) == (2048, "fra")
    assert function["invocationMode"] == "stream"
    assert function["trafficRules"]["action"]["config"] == {
        "rateLimitConfig": {"windowLimit": 1000, "windowSize": 120, "algorithm": "sliding_window"},
        "aggregate": {"keys": [{"type": "ip"}, {"type": "domain"}]},
    }


@pytest.mark.fault("D8")
def test_django_has_its_translations_and_its_manifest(host):
    assert host.client("django").get("/data").json() == ["Tee", "/static/a.0123.css"]


@pytest.mark.fault("D8")
def test_a_manifest_that_was_never_collected_stops_the_build(pack, monkeypatch):
    monkeypatch.setenv("STATIC_ROOT", "empty")
    with pytest.raises(BuildError, match="need staticfiles.json.*collectstatic"):
        checks.import_app(pack, "on_django:application")


@pytest.mark.fault("D9")
def test_only_a_queues_function_carries_its_packages(deployed):
    functions = deployed.gates.parent / "functions"
    carriers = functions.glob(f"main/{PACKAGES_FOLDER}/*/*/markdown_it")
    assert [path.parent.name for path in carriers] == ["main"]
    assert not list(functions.glob(f"flask/{PACK_FOLDER}/python/lib/*/site-packages/md*"))
    deployed.client("fastapi").get("/render?text=*a*").raise_for_status()
    deployed.servers.drain()
    with blocking.load(functions.with_name("out-of-reach"), runtime=deployed.servers.runtime) as s:
        assert s.stores["main"].get(("rendered",)) == "<p><em>a</em></p>\n"


@pytest.mark.fault("D11", "D16")
def test_a_preview_has_a_store_of_its_own_until_it_is_published(deployed):
    app = deployed.client("fastapi")
    preview = {"x-nf-deploy-context": "deploy-preview", "x-nf-deploy-id": "a" * 24}
    assert app.get("/note?value=live").json() == ["live", "production"]
    assert app.get("/note", headers=preview).json() == [None, "deploy-preview"]
    assert app.get("/note?value=draft", headers=preview).json() == ["draft", "deploy-preview"]
    assert app.get("/note", headers=preview | {"x-nf-deploy-id": "b" * 24}).json()[0] is None
    published = preview | {"x-nf-deploy-published": "1"}
    assert app.get("/note", headers=published).json() == ["live", "production"]
    assert deployed.client("bare").get("/ok", headers=published).status_code == 200


@pytest.mark.fault("D12")
def test_a_view_shares_no_global_with_a_task_and_runs_on_the_loop_of_its_import(host):
    test_a_signed_webhook_enqueues_an_ordered_task(host, host.client("fastapi"))
    process = host.client("fastapi").get("/process").json()
    assert (process["seen"], process["same_loop"]) == ([], True)
    assert process["greeting"] == (None if host.servers else "from .env")


@pytest.mark.fault("D12", "D13")
def test_sentry_hears_of_each_failure_before_the_freeze(deployed, sentry):
    folder, environ = deployed.gates.parent / "functions", {"SENTRY_DSN": sentry.dsn}
    with Lambda(folder, "main", deployed.servers, environ=environ) as function:
        for count, user in enumerate(("ada", None), 1):
            message = task_message("fail", data=encode_task_data(user))
            function.invoke("fedify:queue", {"message": message})
            assert len(sentry.events) == count, function.log()
    assert [event.get("user") for event in sentry.events] == [{"id": "ada"}, None]
    assert sentry.events[0]["exception"]["values"][-1]["type"] == "LookupError"
    assert sentry.events[0]["tags"]["task"] == "fail"


@pytest.mark.fault("D15")
def test_identitys_token_reaches_no_app_and_no_event(deployed):
    headers = {"x-nf-identity-info": "e30=", "x-tag": "a"}
    seen = deployed.client("fastapi").get("/process", headers=headers).json()["headers"]
    assert headers.keys() & seen == {"x-tag"}
    with Lambda(deployed.gates.parent / "functions", "main", deployed.servers) as function:
        message = task_message("render", data=encode_task_data(""))
        function.invoke("fedify:queue", {"message": message}, headers=headers)
        assert "'x-tag'" in function.log()
        assert "identity" not in function.log()


@pytest.mark.fault("D16")
def test_a_variable_that_only_functions_have_does_not_stop_the_build(pack):
    warnings = checks.import_app(pack, "careless:with_a_key").warnings
    assert "needs MODEL_API_KEY, which this build does not have" in warnings[-1]
    for name, cause in (("a_key_and_a_missing_package", "unlisted1"), ("a_mistake", "KeyError")):
        with pytest.raises(BuildError, match=cause):
            checks.import_app(pack, f"careless:with_{name}")


def test_django_keeps_and_serves_its_media(host):
    app, folder = host.client("django"), uuid.uuid4().hex

    def upload(name, data):
        answer = app.post("/upload", params={"to": folder}, files={"file": (name, data)}).json()
        return answer["listed"], app.get(app.base_url.join(answer["url"]))

    (_, first), (listed, second) = upload("é #1.png", b"one"), upload("é #1.png", b"two")
    assert (first.content, second.content, len(listed)) == (b"one", b"two", 2)
    assert first.headers["content-type"] == "image/png"
    assert first.headers["content-disposition"].startswith("inline")
    assert app.get(first.url, headers={"if-none-match": first.headers["etag"]}).status_code == 304
    for name in ("a.html", "a.svg"):
        assert upload(name, b"<script>")[1].headers["content-disposition"].startswith("attachment")
    assert app.get(f"/media/{folder}/missing").status_code == 404
