"""Apps and static files in the test kit: what Netlify's edge does, and the protocols' corners."""

import asyncio
import gc
import http.client
import os
import sys
import types
from contextlib import ExitStack
from unittest import mock

import flask
import httpx
import pytest

from fedify_netlify import ConfigError, load
from fedify_netlify.apps.routes import DASHBOARD_PREFIX
from fedify_netlify.testing import LocalPlatform


async def answer(send, body):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})


async def says_path(scope, receive, send):
    await answer(send, b"app " + scope["raw_path"])


@pytest.fixture
def serve(project, monkeypatch):
    """Opens a platform around an app, and gives it with a client."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    module = types.ModuleType("served")
    monkeypatch.setitem(sys.modules, "served", module)
    with ExitStack() as stack:

        def serve(app, **options):
            module.app = app
            project.configure(
                apps={"web": {"app": "served:app", "paths": ["/*"], **options}},
                stores={"blobs": {"type": "netlify-blobs"}, "memory": {"type": "memory"}},
                queues={"main": {}},
            )
            platform = stack.enter_context(LocalPlatform(load()))
            return platform, stack.enter_context(platform.client())

        yield serve


@pytest.fixture
def public(project):
    project.write("netlify.toml", '[build]\npublish = "public"\n')
    for name in ("index.html", "about.html", "docs/index.html", "é b.css", "404.html", ".env"):
        project.write(f"public/{name}", name)
    project.write("public/.well-known/x", "x")
    (project.root / "public/link").symlink_to(project.root / "netlify.toml")


def test_static_files_are_found_as_on_netlify(serve, public):
    _, visitor = serve(says_path, paths=["/api/*"])
    for path, text in {
        "/": "index.html",
        "/about": "about.html",
        "/docs/": "docs/index.html",
        "/é b.css?v=1": "é b.css",
        "/.well-known/x": "x",
    }.items():
        assert visitor.get(path).raise_for_status().text == text
    assert visitor.get("/é b.css").headers["content-type"] == "text/css; charset=UTF-8"
    assert visitor.get("/docs?a=1").headers["location"] == "/docs/?a=1"
    assert visitor.head("/about").content == b""
    assert visitor.post("/about").status_code == 405
    for path in (
        "/.env",
        "/link",
        "/%2e%2e/netlify.toml",
        "/..%2fnetlify.toml",
        "/%00",
        "/x" * 999,
    ):
        missing = visitor.get(path)
        assert (missing.status_code, missing.text) == (404, "404.html")


@pytest.mark.parametrize(("prefer_static", "text"), [(False, "app /about"), (True, "about.html")])
def test_which_of_an_app_and_a_file_answers(serve, public, prefer_static, text):
    _, visitor = serve(says_path, prefer_static=prefer_static, excluded_paths=["/docs/*"])
    assert visitor.get("/about").text == text
    assert visitor.get("/other").text == "app /other"
    assert visitor.get("/docs/").text == "docs/index.html"


def test_without_a_publish_folder_no_file_is_served(serve):
    _, visitor = serve(says_path, paths=["/api/*"])
    assert visitor.get("/fedify-netlify.yaml").status_code == 404


def test_a_broken_netlify_toml_costs_only_the_static_files(serve, project, caplog):
    project.write("netlify.toml", "[build")
    _, visitor = serve(says_path)
    assert visitor.get("/a").text == "app /a"
    assert "No static files are served" in caplog.text


async def test_an_app_on_every_path_leaves_the_platform_its_own(serve):
    platform, visitor = serve(says_path)
    await platform.site.stores["blobs"].set(("a",), 1)
    assert await platform.site.stores["blobs"].get(("a",)) == 1
    own = visitor.get("/api/v1/blobs/local?signature=1", headers={"authorization": "Bearer mine"})
    assert own.text == "app /api/v1/blobs/local"
    assert visitor.post("/.netlify/functions/async-workloads-router").status_code == 401
    assert visitor.get(f"{DASHBOARD_PREFIX}/x").status_code == 404
    async with httpx.AsyncClient(transport=platform.runtime.transport) as from_a_task:
        assert (await from_a_task.get(f"{platform.url}/page")).text == "app /page"


def test_a_path_is_normalised_as_in_a_function(serve):
    platform, _ = serve(says_path)
    connection = http.client.HTTPConnection(platform.url.removeprefix("http://"))
    connection.request("GET", '/a/../b/%2E/"c"%2f')
    assert connection.getresponse().read() == b"app /b/%22c%22%2f"
    connection.request("GET", "//a//b")
    assert connection.getresponse().read() == b"app //a//b"
    connection.request("OPTIONS", "*")
    assert connection.getresponse().read() == b"Not Found\n"
    connection.request("GET", "/", headers={"host": "a:b/c"})
    assert connection.getresponse().status == 400
    connection.close()


@pytest.mark.parametrize(
    ("kind", "most"), [("application/json", 6_000_000), ("image/png", 4_500_000)]
)
def test_a_request_over_netlifys_limit_is_refused(serve, kind, most):
    _, visitor = serve(says_path)
    fits, over = (
        visitor.post("/", content=bytes(size), headers={"content-type": kind})
        for size in (most, most + 1)
    )
    assert (fits.status_code, over.status_code) == (200, 413)
    assert f"limit of {most / 1e6:g} MB" in over.text


def test_the_rate_limit_goes_by_the_platforms_clock(serve):
    platform, visitor = serve(says_path, rate_limit={"requests": 2, "window": "10s"})
    assert [visitor.get("/").status_code for _ in range(3)] == [200, 200, 429]
    platform.clock.advance("11s")
    assert visitor.get("/").status_code == 200


async def test_draining_waits_for_work_after_a_response(serve):
    async def app(scope, receive, send):
        await answer(send, b"")
        await asyncio.sleep(0.2)
        await load().stores["memory"].set(("done",), True)

    platform, _ = serve(app)
    async with platform.async_client() as visitor:
        await visitor.get("/")
    await platform.settle()
    assert await platform.site.stores["memory"].get(("done",)) is True


def test_a_failed_startup_is_a_500_and_is_tried_again(serve, caplog):
    outcomes = ["complete", "failed"]

    async def app(scope, receive, send):
        if scope["type"] == "http":
            return await answer(send, b"ready")
        await receive()
        return await send({"type": f"lifespan.startup.{outcomes.pop()}", "message": "no database"})

    _, visitor = serve(app)
    texts = [visitor.get("/").text for _ in range(3)]
    assert texts == ["Internal Server Error\n", "ready", "ready"]
    assert "web GET / failed: the app did not start.\n    no database" in caplog.text


def test_an_overrun_does_not_leave_a_lifespan_to_the_garbage_collector(serve):
    ended = []

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            try:
                await receive()
                await send({"type": "lifespan.startup.complete"})
                await receive()
            finally:
                ended.append(scope)
        await asyncio.sleep(60 if scope["path"] == "/slow" else 0)
        await answer(send, b"")

    _, visitor = serve(app, timeout="1s")
    assert [visitor.get(path).status_code for path in ("/slow", "/")] == [504, 200]
    gc.collect()
    assert ended == []


def test_a_stream_that_overruns_is_broken_off(serve):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"a", "more_body": True})
        await asyncio.Event().wait()

    _, visitor = serve(app, timeout="1s")
    with pytest.raises(httpx.RemoteProtocolError):
        visitor.get("/")


def test_wsgis_corners(serve):
    def app(environ, start_response):
        write = start_response("200 OK", [])
        if environ["PATH_INFO"] == "/replace":
            start_response("503 Busy", [], (OSError, OSError(), None))
            return [b"replaced"]
        write(environ["PATH_INFO"].encode("latin-1"))
        return [b"", b" ", environ["RAW_URI"].encode()]

    _, visitor = serve(app)
    assert visitor.get("/%FF%2F?a").content == b"/\xff/ /%FF%2F?a"
    replaced = visitor.get("/replace")
    assert (replaced.status_code, replaced.text) == (503, "replaced")


def test_head_ends_an_endless_stream(serve):
    def app(environ, start_response):
        start_response("200 OK", [])
        return iter(lambda: b"x", None)

    platform, visitor = serve(app)
    assert visitor.head("/").status_code == 200
    asyncio.run(asyncio.wait_for(platform.settle(), 30))


def test_the_yaml_chooses_an_apps_django_settings(project, monkeypatch):
    project.configure(
        django={"settings": "live"}, apps={"web": {"app": "chooser:app", "paths": ["/*"]}}
    )
    project.write(
        "chooser.py",
        """
        import os
        chosen = os.environ.setdefault("DJANGO_SETTINGS_MODULE", "default")
        app = lambda environ, start: start("200 OK", []) and [chosen.encode()]
        """,
    )
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with mock.patch.dict(os.environ), LocalPlatform(load()) as platform, platform.client() as web:
        assert web.get("/").text == "live"


def test_a_plain_function_may_wrap_an_asgi_app(serve):
    _, visitor = serve(lambda scope, receive, send: says_path(scope, receive, send))
    assert visitor.get("/a").text == "app /a"


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ("text", "is no ASGI or WSGI app"),
        (dict, "is no ASGI or WSGI app"),
        (lambda request: None, "is no ASGI or WSGI app"),
        (lambda: None, "is no ASGI or WSGI app"),
        (lambda: 1 / 0, r"served:app\(\) failed: ZeroDivisionError"),
    ],
)
def test_what_is_no_app_is_refused_at_once(serve, app, cause):
    with pytest.raises(ConfigError, match=cause):
        serve(app)


@pytest.mark.fault("J11")
def test_a_view_that_enqueues_without_await_fails_and_names_its_line(serve, caplog):
    app, tasks = flask.Flask("forgetful"), []

    @app.post("/")
    def view():
        tasks[0].enqueue()
        return "sent"

    platform, client = serve(app)
    tasks.append(platform.site.federation("main").task("mail")(lambda ctx: None))
    assert client.post("/").status_code == 500
    line = view.__code__.co_firstlineno + 2
    assert f"enqueue() was never awaited at {__file__}, line {line}" in caplog.text
