"""Finds Node, and installs the JavaScript software in tests/peers/.

`python -m tests.support.node` installs all of it. Tests also install what they use, on demand.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from fedify_netlify.export.packing import BuildError, conda

CHECKOUT = Path(__file__).resolve().parents[2]
PEERS = CHECKOUT / "tests" / "peers"
TOOLS = CHECKOUT / ".tools"
IDLE_WORKLOAD = CHECKOUT / "tests" / "support" / "idle-workload.mjs"
OLDEST_NODE = (22, 19)


def unless_quick(program):
    """`make quick` leaves out each test that asks for another program."""
    if os.environ.get("QUICK"):
        pytest.skip(f"it needs {program}")


@contextmanager
def exclusively(name):
    """Keeps parallel test processes from installing the same thing at once."""
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda_install(name, package, program):
    """The bin folder of a conda-forge package in .tools/."""
    folder = TOOLS / name / "bin"
    with exclusively(name):
        if not (folder / program).exists():
            # On a thread, as the caller's may be running an event loop.
            with ThreadPoolExecutor() as thread:
                thread.submit(conda.install, [package], folder.parent).result()
    return folder


@cache
def node():
    """The path of a Node that is new enough."""
    unless_quick("Node")
    found = shutil.which("node")
    if found and shutil.which("npm") and _version(found) >= OLDEST_NODE:
        return Path(found)
    return conda_install("node", "nodejs >=22.19", "node") / "node"


def node_environ(**variables):
    path = f"{node().parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **variables}


def npm_install(folder):
    """Installs a folder's package.json, unless that is already done. Returns the folder."""
    manifest = hashlib.sha256((folder / "package.json").read_bytes()).hexdigest()
    stamp = folder / "node_modules" / ".installed"
    environ = node_environ()
    with exclusively(f"npm-{folder.name}"):
        if not stamp.exists() or stamp.read_text() != manifest:
            flags = "--no-package-lock --legacy-peer-deps --ignore-scripts --no-audit --no-fund"
            command = ["npm", "install", *flags.split(), "--loglevel=error"]
            subprocess.run(command, cwd=folder, env=environ, check=True)
            stamp.write_text(manifest)
    return folder


def peer(name):
    return npm_install(PEERS / name)


def run_node(peer_name, script, *, environ=None, stdin=None, timeout=120):
    """Runs ES module source where it can import a peer's packages, and returns its output."""
    result = subprocess.run(
        [node(), "--input-type=module", "-e", script],
        cwd=peer(peer_name),
        env=node_environ(**(environ or {})),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def _version(program):
    text = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return tuple(int(part) for part in text.strip().lstrip("v").split(".")[:2] if part.isdigit())


if __name__ == "__main__":
    try:
        for package in sorted(PEERS.glob("*/package.json")):
            npm_install(package.parent)
    except BuildError as error:
        sys.exit(str(error))


def pip_install(name, version, extras=""):
    """The folder of a package that must stay out of our environment."""
    unless_quick(name)
    folder = TOOLS / f"{name}-{version}-{sys.implementation.cache_tag}"
    with exclusively(name):
        if not (folder / ".installed").exists():
            options = ["--quiet", "--upgrade", "--no-warn-conflicts", "--target", folder]
            pip = [sys.executable, "-m", "pip", "install", *options]
            subprocess.run([*pip, f"{name}{extras}=={version}"], check=True)
            (folder / ".installed").touch()
    return str(folder)
