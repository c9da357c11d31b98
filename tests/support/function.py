"""Builds `python` consumers, bundles them as Netlify does, and unzips them elsewhere."""

import base64
import json
import os
import shutil
import subprocess
import sys
import uuid
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from fedify_netlify.export.packing import PACK_FOLDER, PACKAGES_FOLDER
from tests.support.node import TOOLS, exclusively, node, node_environ, peer
from tests.support.processes import stop

CACHE = TOOLS / "packs"
_SDK_PACKAGES = ("@netlify/async-workloads", "@netlify/blobs", "@lukeed/ms")


def prepare(project):
    """Gives a project what `npm install` would."""
    # The bundler leaves out whatever lies outside the project, so these cannot be links.
    for name in _SDK_PACKAGES:
        shutil.copytree(peer("netlify") / "node_modules" / name, project / "node_modules" / name)
    return project


@contextmanager
def shared_cache():
    """In a fresh clone, keeps parallel builds from each fetching and compiling the same code."""
    with ExitStack() as turn:
        turn.enter_context(exclusively("first-build"))
        if (CACHE / "packages").exists():
            turn.close()
        yield {"FEDIFY_NETLIFY_CACHE": str(CACHE)}


def run_build(project, *options, environ=None):
    return _run([sys.executable, "-m", "fedify_netlify", "build", *options], project, environ)


def build(project, *, environ=None):
    """What `build --json` says of the pack."""
    result = run_build(project, "--json", environ=environ)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["pack"]


def netlify_build(project, *, environ=None):
    """Netlify's own build, which needs no network. Its zips land in .netlify/functions/."""
    settings = {
        "NETLIFY_TELEMETRY_DISABLED": "1",
        "NO_UPDATE_NOTIFIER": "1",
        "XDG_CONFIG_HOME": str(project.parent / "netlify-settings"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{node_environ()['PATH']}",
    }
    # Or the build would look for the project's root above it.
    (project / ".git").mkdir(exist_ok=True)
    program = peer("function") / "node_modules/netlify-cli/bin/run.js"
    result = _run([node(), program, "build", "--offline"], project, settings | (environ or {}))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def deploy(project, elsewhere):
    """Bundles the functions, and unpacks them."""
    bundle(project, elsewhere / "zips")
    return unpack(elsewhere / "zips", elsewhere)


def bundle(project, destination, archive="zip"):
    """What the bundler says of each function, by its name. The archive "none" is a folder."""
    result = _run([node(), peer("function") / "bundle.mjs", project, destination, archive], project)
    assert result.returncode == 0, result.stderr
    manifest = json.loads((destination / "manifest.json").read_bytes())
    return {function["name"]: function for function in manifest["functions"]}


def bundle_with_one_pack(project, destination, carrier):
    """Into folders. Only `carrier` gets the pack's many files, and the rest link to them."""
    made, functions = (project / PACK_FOLDER).parent, project / "netlify/functions"
    aside = made.rename(made.with_name("aside"))
    bundled = bundle(project, destination, "none")
    aside.rename(made)
    for name in bundled.keys() - {carrier}:
        (functions / f"{name}.mts").unlink()
        (destination / name / made.name).symlink_to(destination / carrier / made.name)
    bundled |= bundle(project, destination, "none")
    if (project / PACKAGES_FOLDER).exists():
        shared = destination / carrier / PACKAGES_FOLDER
        shutil.copytree(project / PACKAGES_FOLDER, shared, dirs_exist_ok=True)
    return bundled


def unpack(zips, elsewhere):
    """Each function's main file, by its name: read-only, with nothing of the project near it."""
    files = {}
    for archive in zips.glob("*.zip"):
        with zipfile.ZipFile(archive) as contents:
            for member in contents.infolist():
                path = Path(contents.extract(member, elsewhere / archive.stem))
                path.chmod((member.external_attr >> 16 or 0o444) & 0o555)
                if member.filename.endswith(f"functions/{archive.stem}.mjs"):
                    files[archive.stem] = path
    return files


def _run(command, project, environ=None):
    with shared_cache() as cache:
        return subprocess.run(
            command,
            cwd=project,
            env=node_environ(**cache | (environ or {})),
            capture_output=True,
            text=True,
        )


class Lambda:
    """One process of a deployed function, run through Netlify's own entry point.

    As on Netlify, the Blobs context and the deploy context come with each invocation.
    """

    _program = "lambda.mjs"

    def __init__(self, elsewhere, name, servers, *, environ=None):
        self._servers = servers
        self._url = f"{servers.url}/.netlify/functions/{name}"
        self._log = elsewhere / f"{name}-{uuid.uuid4()}.log"
        environ = {name: servers.environ[name] for name in ("URL", "AWL_API_KEY")} | (environ or {})
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [node(), peer("function") / self._program, elsewhere / name],
                cwd=elsewhere / name,
                env=environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        stop(self._process)

    def log(self):
        return self._log.read_text()

    def invoke(self, event_name, data, *, context="production", headers=None):
        event = {"eventName": event_name, "eventId": str(uuid.uuid4()), "data": data}
        invocation = {
            "httpMethod": "POST",
            "rawUrl": self._url,
            "headers": {
                "authorization": f"Bearer {self._servers.environ['AWL_API_KEY']}",
                "x-nf-site-id": "site-id",
                "x-nf-deploy-context": context,
                **(headers or {}),
            },
            "body": json.dumps([{**event, "eventChain": [event_name], "fnContext": "production"}]),
        }
        assert self._ask(invocation)["status"] == 200, self.log()

    def visit(self, path):
        invocation = {"httpMethod": "GET", "rawUrl": self._servers.url + path, "headers": {}}
        assert self._ask(invocation)["status"] == 200, self.log()

    def notify(self, event, body):
        headers = {"x-netlify-event": event, "x-nf-site-id": "site-id"}
        headers["x-nf-deploy-context"] = body["payload"]["context"]
        invocation = {"httpMethod": "POST", "rawUrl": self._url, "body": json.dumps(body)}
        assert self._ask({**invocation, "headers": headers})["status"] < 300, self.log()

    def _ask(self, invocation):
        url = self._servers.blobs_url
        blobs = json.dumps(
            {"url": url, "url_uncached": url, "token": "blobs-token", "primary_region": "us-east-2"}
        )
        invocation = {**invocation, "blobs": base64.b64encode(blobs.encode()).decode()}
        print(json.dumps(invocation), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, self.log()
        return json.loads(answer)

    def processes(self):
        """Node, and its children."""
        process = psutil.Process(self._process.pid)
        return [process, *process.children(recursive=True)]


class AppLambda(Lambda):
    """An app's function, behind a stand-in for Netlify's edge at `url`."""

    _program = "edge.mjs"

    def __enter__(self):
        self.url = self._ask({})["url"]
        return self
