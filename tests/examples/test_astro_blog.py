"""examples/astro-blog, under `dev`, and built, with real Fedify servers following it."""

import json
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urljoin

import httpx
import pytest

from fedify_netlify import Runtime, blocking
from fedify_netlify.apps.routes import Route
from tests.support.fedify import key_pair, start_script
from tests.support.function import AppLambda, Lambda, bundle_with_one_pack, shared_cache
from tests.support.netlify import NetlifyServers
from tests.support.node import CHECKOUT, PEERS, TOOLS, node, node_environ, npm_install
from tests.support.processes import free_port, stop, wait_until

HERE = Path(__file__).parent
EXAMPLE = CHECKOUT / "examples/astro-blog"
OLD_ACCOUNT = "https://old.example/users/me"
SCHEMES = ("rfc9421", "draft-cavage-http-signatures-12")


@pytest.fixture
def root():
    # A lasting folder keeps the packages: the bundler takes none from outside the project.
    root = TOOLS / "astro-blog"
    for path in root.glob("*"):
        if path.name != "node_modules":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    built = shutil.ignore_patterns("node_modules", "dist", ".fedify-netlify", ".astro")
    shutil.copytree(EXAMPLE, root, ignore=built, dirs_exist_ok=True)
    package = json.loads((root / "package.json").read_text())
    package["overrides"] = json.loads((PEERS / "netlify/package.json").read_text())["overrides"]
    (root / "package.json").write_text(json.dumps(package))
    npm_install(root)
    return root


def environ(**variables):
    options = f"--import={HERE / 'loopback_only.mjs'}"
    base = node_environ(ASTRO_TELEMETRY_DISABLED="1", NODE_OPTIONS=options, **variables)
    return base | {"PATH": f"{Path(sys.executable).parent}:{base['PATH']}"}


def secret():
    return {"ACTOR_KEY": json.dumps(key_pair().private_jwk)}


def get(url):
    headers = {"accept": "application/activity+json"}
    return httpx.get(url, headers=headers, trust_env=False, timeout=60)


def test_it_is_short_and_has_no_functions_of_its_own():
    assert not (EXAMPLE / "netlify").exists()
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.glob("*.py")) < 40


def test_dev_serves_it_and_deploys_again_when_the_posts_change(root):
    port, script = (
        str(free_port()),
        json.loads((root / "package.json").read_text())["scripts"]["dev"],
    )
    origin, variables = f"http://127.0.0.1:{port}", environ(**secret())
    command = script.replace("4321", port).split()
    process = subprocess.Popen(command, cwd=root, env=variables, stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline().startswith(f"Deployed at {origin}")
        assert "<strong>no database</strong>" in get(f"{origin}/posts/hello/").text
        wait_until(lambda: get(f"{origin}/ap/posts/hello").is_success, "the first post")
        assert f'href="{origin}/ap/posts/hello"' in get(f"{origin}/posts/hello/").text
        (root / "src/content/posts/hello.md").rename(root / "src/content/posts/news.md")
        wait_until(lambda: get(f"{origin}/ap/posts/hello").status_code == 404, "its hiding", 120)
        assert get(f"{origin}/ap/posts/news").json()["url"] == f"{origin}/posts/news/"
    finally:
        stop(process)


@contextmanager
def static_files(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_built_it_keeps_its_followers_and_real_fedify_follows_it(root, tmp_path):
    config = root / "fedify-netlify.yaml"
    more = f"    quotes: true\n    aliases: [{OLD_ACCOUNT}]\n"
    config.write_text(config.read_text().replace("address: false", "address: true") + more)
    with shared_cache() as cache:
        subprocess.run(["npm", "run", "build"], cwd=root, env=environ(**cache), check=True)
    manifest = bundle_with_one_pack(root, tmp_path, "fediverse")
    [consumer] = (tmp_path / "main").glob("**/functions/main.mjs")
    shutil.rmtree(root / ".fedify-netlify")
    paths = [route["pattern"] for route in manifest["fediverse"]["routes"]]
    assert not any(Route(paths, ()).takes(page) for page in ("/", "/posts/hello/", "/feed.json"))

    with ExitStack() as stack:
        netlify = stack.enter_context(NetlifyServers([consumer], environ=secret()))
        stack.callback(lambda: print(netlify.log()[-4000:]))
        origin, actor = netlify.url, f"{netlify.url}/ap/actors/blog"
        # Two instances, since a server that checks our signed fetch asks us for the key meanwhile.
        reading, posting = (
            stack.enter_context(AppLambda(tmp_path, "fediverse", netlify, environ=secret()))
            for _ in range(2)
        )
        stack.callback(lambda: print(reading.log()[-2000:], posting.log()[-2000:]))
        triggers = stack.enter_context(Lambda(tmp_path, "deploy-succeeded", netlify))
        files = stack.enter_context(static_files(root / "dist"))
        netlify.set_edge(paths, {"GET": reading.url, "POST": posting.url}, files)
        fedify = start_script("followers.mjs")
        stack.callback(stop, fedify)

        def order(name, reader=None, **details):
            print(json.dumps({"order": name, **(reader or {}), **details}), file=fedify.stdin)
            fedify.stdin.flush()
            return json.loads(fedify.stdout.readline())

        feed = json.loads((root / "dist/feed.json").read_text())
        [hello] = feed["items"]

        def deploy(*titles, context="production"):
            """Astro takes seconds, so this changes its output and runs no build."""
            news = [{**hello, "id": "news", "url": "/posts/news/", "title": t} for t in titles]
            items = [*news, {**hello, "url": "/posts/hello/"}]
            (root / "dist/feed.json").write_text(json.dumps({**feed, "items": items}))
            deployed = {"id": uuid.uuid4().hex, "state": "ready"}
            deployed |= {"created_at": "2026-01-01T00:00:00Z"}
            deployed |= {"branch": "main", "context": context}
            triggers.notify("deploy_succeeded", {"payload": deployed, "site": {"id": "site-id"}})
            netlify.drain()

        deploy(context="deploy-preview")
        assert get(f"{origin}/ap/posts/hello").status_code == 404
        preview = {"x-nf-deploy-context": "deploy-preview"}
        assert httpx.get(actor, headers=preview, trust_env=False, timeout=60).status_code == 403
        deploy()
        document = get(actor).json()
        assert (document["id"], document["inbox"]) == (actor, f"{actor}/inbox")
        assert document["endpoints"] == {"sharedInbox": f"{origin}/ap/inbox"}
        key = {"id": f"{actor}#main-key", "owner": actor, "publicKeyPem": key_pair().public_pem}
        assert document["publicKey"] == key

        kinds = [{"scheme": s, "secure": secure} for s in SCHEMES for secure in (False, True)]
        readers = [order("start", **kind) | kind for kind in kinds]
        handle = f"acct:blog@{origin.removeprefix('http://')}"
        for reader in readers:
            assert order("follow", reader, handle=handle) == [[reader["scheme"], 202]]
        netlify.drain()
        assert get(f"{actor}/followers").json()["totalItems"] == 4

        deploy("News")
        deploy("Better news")
        posts = {f"{origin}/ap/posts/{slug}" for slug in ("hello", "news")}
        assert set(order("outbox", readers[0])) == posts
        deploy()
        for reader in readers:
            report = order("report", reader)
            assert (report["signedFetches"] > 0) == reader.get("secure", False)
            *earlier, create, update, delete = report["received"]
            assert [a["type"] for a in earlier] == ["Accept"]
            changes = [a | {"name": a["object"].get("name")} for a in (create, update, delete)]
            assert [(a["type"], a["object"]["id"], a["name"]) for a in changes] == [
                (kind, f"{origin}/ap/posts/news", name)
                for kind, name in (("Create", "News"), ("Update", "Better news"), ("Delete", None))
            ]
            assert "<strong>no database</strong>" in create["object"]["content"]
        # Only Netlify's clock has skipped the Delete's day, after which this would be 410.
        assert get(f"{origin}/ap/posts/news").status_code == 404

        for reader in readers:
            html = "<p>Nice<script>alert(1)</script></p>"
            answers = order("react", reader, post=f"{origin}/ap/posts/hello", html=html)
            assert answers + order("unfollow", reader) == [[reader["scheme"], 202]] * 3
        netlify.drain()
        assert get(f"{actor}/followers").json()["totalItems"] == 0
        heading, *replies = shown_reactions(f"{origin}/posts/hello/")
        assert heading == {"textContent": "Likes: 4 · Boosts: 0 · Replies: 4"}
        assert [r["innerHTML"] for r in replies if "innerHTML" in r] == ["<p>Nice</p>"] * 4
        assert replies[1]["textContent"].startswith("A <b>reader</b> @reader@127.0.0.1")
        assert "fediverse-comments" in get(f"{origin}/ap/comments.js").text

        first, second, third, _ = readers
        post, parent = f"{origin}/ap/posts/hello", urljoin(first["id"], "/notes/1")
        order("answer", second, parent=parent, html="Indeed")
        assert order("quote", second, post=post) == ["https://www.w3.org/ns/activitystreams#Public"]
        order("follow", third, handle=handle)
        netlify.drain()
        thread = f"{origin}/ap/reactions/hello"
        assert get(thread).json()["reactions"][-1]["inReplyTo"] == parent
        stamp = order("stamp", second, url=order("report", second)["received"][-1]["result"])
        assert stamp == [urljoin(second["id"], "/notes/3"), post]

        runtime = Runtime(environ=netlify.environ | secret())
        with blocking.load(root, runtime=runtime) as site:
            site.actors["blog"].block(second["id"])
            site.actors["blog"].move_to(first["id"])
        order("answer", second, parent=parent, html="Again")
        netlify.drain()
        assert second["id"] not in get(thread).text
        move = order("report", third)["received"][-1]
        assert (move["type"], move["target"]) == ("Move", first["id"])
        # A new server, as the others have cached the actor.
        moves = order("moves", order("start", **kinds[0]), actor=actor)
        assert moves == {"from": [OLD_ACCOUNT], "to": first["id"]}
        assert netlify.events("dead-lettered") == []


def shown_reactions(page):
    command = [node(), HERE / "show_reactions.mjs", page]
    return json.loads(subprocess.run(command, env=environ(), capture_output=True).stdout)
