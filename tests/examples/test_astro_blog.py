"""examples/astro-blog, followed by a second Fedify server."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from fedify_netlify import NetlifyBlobsKvStore, get_store
from fedify_netlify.federation import generate_key_pair
from tests.support.function import deploy, shared_cache
from tests.support.netlify import NetlifyServers
from tests.support.node import CHECKOUT, PEERS, TOOLS, node, node_environ, npm_install, peer
from tests.support.processes import free_port, stop, wait_until

HERE = Path(__file__).parent


class Blog:
    """A copy of the example, and the processes that a test starts in it."""

    def __init__(self, root, logs, stack):
        self.root, self._logs, self._stack = root, logs, stack
        self.port = free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.posts = root / "src/content/posts"
        self.environ = node_environ(
            ASTRO_TELEMETRY_DISABLED="1", NODE_OPTIONS=f"--import={HERE / 'loopback_only.mjs'}"
        )
        self.environ["PATH"] += f":{Path(sys.executable).parent}"
        self._started = {}

    def start(self, name, *command, **variables):
        out, errors = (self._logs / f"{name}.{kind}" for kind in ("out", "err"))
        with out.open("w") as stdout, errors.open("w") as stderr:
            self._started[name] = process = subprocess.Popen(
                command,
                cwd=self.root,
                env={**self.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
            )
        self._stack.callback(stop, process)
        return process

    def lines(self, name, count):
        """Waits until a process has printed that many."""

        def printed():
            assert self._started[name].poll() is None, f"{name} has exited"
            lines = (self._logs / f"{name}.out").read_text().split("\n")[:-1]
            return len(lines) >= count and lines

        return wait_until(printed, f"line {count} of {name}", 120)

    def follow(self):
        script = shutil.copy(HERE / "follower.mjs", self.root)
        return self.start("follower", node(), script, f"blog@127.0.0.1:{self.port}")

    def received(self, count):
        return [json.loads(line) for line in self.lines("follower", count)]

    def get(self, path):
        headers = {"accept": "application/activity+json"}
        return httpx.get(self.origin + path, headers=headers, trust_env=False, timeout=60)


@pytest.fixture
def blog(tmp_path):
    # A lasting folder keeps the packages: the bundler takes none from outside the project.
    root = TOOLS / "astro-blog"
    for path in root.glob("*"):
        if path.name != "node_modules":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    built = shutil.ignore_patterns("node_modules", "dist", ".fedify-netlify", ".astro")
    shutil.copytree(CHECKOUT / "examples/astro-blog", root, ignore=built, dirs_exist_ok=True)
    package = json.loads((root / "package.json").read_text())
    package["overrides"] = json.loads((PEERS / "netlify/package.json").read_text())["overrides"]
    (root / "package.json").write_text(json.dumps(package))
    npm_install(root)
    with ExitStack() as stack:
        yield Blog(root, tmp_path, stack)
    for log in sorted(tmp_path.glob("*.err")):
        print(log.name, log.read_text()[-4000:])


def test_one_command_runs_it_and_deploys_again_when_the_posts_change(blog):
    blog.start("blog", sys.executable, "local/run.py", str(blog.port))
    blog.lines("blog", 1)
    assert "<strong>no database</strong>" in blog.get("/posts/hello/").text
    wait_until(lambda: blog.get("/ap/posts/hello").is_success, "the first post")
    blog.follow()
    blog.received(1)

    (blog.posts / "hello.md").rename(blog.posts / "news.md")
    accept, *changes = blog.received(3)
    assert (accept["type"], accept["object"]["type"]) == ("Accept", "Follow")
    assert {a["type"]: a["object"]["id"] for a in changes} == {
        "Delete": f"{blog.origin}/ap/posts/hello",
        "Create": f"{blog.origin}/ap/posts/news",
    }


async def test_built_and_bundled_it_federates_on_netlifys_router(blog, tmp_path):
    config = blog.root / "fedify-netlify.yaml"
    config.write_text(config.read_text().replace("address: false", "address: true"))
    with shared_cache():
        subprocess.run(["npm", "run", "build"], cwd=blog.root, env=blog.environ, check=True)
    check_types(blog.root)
    functions = deploy(blog.root, tmp_path)
    shutil.rmtree(blog.root / ".fedify-netlify")
    secret = {"ACTOR_KEY": json.dumps(generate_key_pair().private_jwk)}

    # Astro takes seconds, so later deploys change its output and run no build.
    (tmp_path / "npx").symlink_to(shutil.which("true"))
    blog.environ["PATH"] = f"{tmp_path}:{blog.environ['PATH']}"
    listing = blog.root / "dist/posts.json"
    posts = json.loads(listing.read_text())

    def deploy_with(**news):
        draft = listing.with_suffix(".draft")
        draft.write_text(json.dumps({**posts, **news}))
        draft.replace(listing)
        (blog.posts / "hello.md").touch()

    with NetlifyServers([functions["main"]], environ=secret) as netlify:
        serve = (node(), "local/serve.mjs", functions["activitypub"], functions["deploy-succeeded"])
        variables = {**netlify.environ, **secret, "LOCAL_ORIGIN": blog.origin}

        preview = blog.start("preview", *serve, **variables, CONTEXT="deploy-preview")
        blog.lines("preview", 1)
        assert blog.get("/posts/hello/").is_success
        assert blog.get("/ap/actors/blog").status_code == 404
        assert netlify.take_requests() == []
        stop(preview)

        blog.start("blog", *serve, **variables, CONTEXT="production")
        blog.lines("blog", 1)
        wait_until(lambda: blog.get("/ap/posts/hello").is_success, "the first post")
        follower = blog.follow()
        blog.received(1)
        for count, title in ((2, "News"), (3, "Better news")):
            deploy_with(news={**posts["hello"], "name": title})
            blog.received(count)
            assert blog.get("/ap/posts/news").json()["name"] == title
        deploy_with()
        accept, *changes = blog.received(4)
        assert accept["type"] == "Accept"
        assert [(a["type"], a["object"]["type"], a["object"].get("name")) for a in changes] == [
            ("Create", "Article", "News"),
            ("Update", "Article", "Better news"),
            ("Delete", "Tombstone", None),
        ]
        assert "<strong>no database</strong>" in changes[0]["object"]["content"]
        assert {a["object"]["id"] for a in changes} == {f"{blog.origin}/ap/posts/news"}
        assert blog.get("/ap/posts/news").status_code == 404

        async with NetlifyBlobsKvStore(get_store("blog", runtime=netlify.runtime)) as kv:
            assert len([entry async for entry in kv.list(("followers",))]) == 1
            netlify.settle()
            netlify.take_counts()
            follower.stdin.write(b"unfollow\n")
            follower.stdin.flush()
            wait_until(lambda: netlify.take_counts()["function"], "the Undo")
            netlify.drain()
            assert [entry async for entry in kv.list(("followers",))] == []
        assert netlify.events("dead-lettered") == []


def check_types(root):
    """After a build, which writes the types of Astro's collections."""
    tools = peer("typescript") / "node_modules"
    options = "--strict --noEmit --skipLibCheck --allowImportingTsExtensions"
    options += " --module preserve --target esnext --types node"
    files = [".astro/types.d.ts", *root.glob("netlify/*/*.mts"), *root.glob("src/**/*.ts")]
    tsc = [node(), tools / "typescript/bin/tsc", "--typeRoots", tools / "@types"]
    subprocess.run([*tsc, *options.split(), *files], cwd=root, check=True)
