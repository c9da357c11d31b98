"""A whole project, served by `dev` or by the zips of Netlify's own build."""

import os
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.dev import Dev
from tests.support.function import AppLambda, unpack
from tests.support.netlify import NetlifyServers
from tests.support.processes import wait_until

HOSTS = ("dev", "built")


@dataclass
class Host:
    url: str
    origin: str
    """As a browser would send it."""
    static: Callable[[str], bytes]
    log: Callable[[], str]

    def visitor(self):
        headers = {"origin": self.origin, "connection": "close"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def wait_for(self, what, condition):
        try:
            wait_until(lambda: condition() or time.sleep(0.1), what, 120)
        except BaseException as error:
            error.add_note(self.log())
            raise


def copy_project(name, folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(__file__).with_name(name), folder / name, ignore=ignored)


def run_python(project, *arguments, environ):
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=project,
        env=os.environ | environ,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@contextmanager
def under_dev(project, environ):
    """Its variables come from .env."""
    with Dev(project, {".env": "".join(f"{n}={v}\n" for n, v in environ.items())}) as dev:

        def static(path):
            return httpx.get(dev.url + path, trust_env=False).raise_for_status().content

        yield Host(dev.url, dev.url, static, lambda: dev.log)


@contextmanager
def as_built(project, elsewhere, environ):
    functions = unpack(project / ".netlify/functions", elsewhere)
    with (
        NetlifyServers([functions["main"]], environ=environ) as servers,
        AppLambda(elsewhere, "web", servers, environ=environ) as app,
    ):
        yield Host(
            app.url,
            app.url.replace("http:", "https:"),
            lambda path: (project / "public" / path.lstrip("/")).read_bytes(),
            lambda: app.log() + servers.log(),
        )


def bundle_of(project, function):
    """Its zipped megabytes, and the names of its packages."""
    file = project / f".netlify/functions/{function}.zip"
    with zipfile.ZipFile(file) as bundle:
        folders = {Path(name).parent.name for name in bundle.namelist()}
    packages = {name.partition("-")[0].lower() for name in folders if name.endswith(".dist-info")}
    return file.stat().st_size / 1e6, packages


@pytest.fixture(params=HOSTS)
def host(request):
    return request.getfixturevalue(request.param)
