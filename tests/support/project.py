"""A user's project in a scratch folder, and the command line run in this process."""

import io
import json
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from fedify_netlify.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    def json(self):
        return json.loads(self.out)


@dataclass
class Project:
    root: Path

    def write(self, name, content):
        """Text is dedented, bytes stay as they are, and anything else becomes JSON."""
        if not isinstance(content, (str, bytes)):
            content = json.dumps(content)
        if isinstance(content, str):
            content = textwrap.dedent(content).encode()
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def configure(self, text="", **sections):
        """Writes the YAML: `version` on line 1, then the text or the sections."""
        body = textwrap.dedent(text).lstrip("\n")
        body += "".join(f"{name}: {json.dumps(value)}\n" for name, value in sections.items())
        return self.write("fedify-netlify.yaml", f"version: 1\n{body}".encode())

    def read(self, name):
        return (self.root / name).read_text("utf-8")

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}

    def run(self, *arguments, stdin=b""):
        out, err = io.StringIO(), io.StringIO()
        with (
            pytest.MonkeyPatch.context() as patch,
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            patch.chdir(self.root)
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as exit:
                status = exit.code
        return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def write_stray_task(project):
    """billing.py defines a task, and only the web app imports it."""
    project.configure(
        apps={"web": {"app": "web:app", "paths": ["/*"]}},
        queues={"main": {"consumer": {"type": "python", "handler": "app:federation"}}},
    )
    project.write("app.py", "import fedify_netlify as f\nfederation = f.load().federation('main')")
    project.write("billing.py", "import app\n@app.federation.task('bill')\ndef bill(ctx): ...")
    project.write("web.py", "import billing\nasync def app(scope, receive, send): ...")
